import datetime
import stat

import numpy as np
import openpyxl
import pandas as pd
import pytest

from tbpipe.errors import InputError
from tbpipe.io.tables import read_table, update_table, write_table
from tbpipe.study.ids import match_rows

PLAIN_CSV = "id,caverns,note\n007,1,a b\n1E5,0,\nNA,,c\n"
EXPECTED = [["007", "1", "a b"], ["1E5", "0", ""], ["NA", "", "c"]]


def write_csv(tmp_path, text):
    path = tmp_path / "table.csv"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


def write_workbook(tmp_path, rows, edit_sheet=lambda sheet: None):
    workbook = openpyxl.Workbook()
    for row in rows:
        workbook.active.append(row)
    edit_sheet(workbook.active)
    workbook.save(tmp_path / "table.xlsx")
    return tmp_path / "table.xlsx"


def read_cells(path, columns=("id", "caverns", "note")):
    return [[row[column] for column in columns] for row in read_table(path, columns).rows]


@pytest.mark.parametrize(
    "text",
    [
        PLAIN_CSV,
        PLAIN_CSV.replace(",", ";"),
        PLAIN_CSV.replace(",", "\t"),
        "\ufeff" + PLAIN_CSV.replace("\n", "\r\n"),
        PLAIN_CSV.replace("\n", "\r"),
        "sep=;\n" + PLAIN_CSV.replace(",", ";"),
        "Cohort, caverns, by site, 2024, draft\n\n" + PLAIN_CSV,
        PLAIN_CSV.replace("\n", "\n\n,,\n"),
        PLAIN_CSV.replace(",", " ,\xa0"),
        PLAIN_CSV.replace("id,caverns", "ID,Caverns"),
        PLAIN_CSV.replace("\n", ",\n").replace("note,", "note"),
        PLAIN_CSV.replace("0,\n", "0\nid,caverns,note\n"),
    ],
)
def test_table_is_read_identically_across_csv_dialects(tmp_path, text):
    assert read_cells(write_csv(tmp_path, text)) == EXPECTED


def test_single_column_is_not_split_and_numbers_stay_text(tmp_path):
    assert read_cells(write_csv(tmp_path, "scans\ncase1\n1.10\n1.1\n"), ["scans"]) == [["case1"], ["1.10"], ["1.1"]]


def test_decimal_commas_are_not_detected_as_delimiter(tmp_path):
    assert read_cells(write_csv(tmp_path, "id;a;b\nx;1,5;2,5,3\n"), ["id", "a"]) == [["x", "1,5"]]


def test_row_numbers_match_spreadsheet_numbering(tmp_path):
    table = read_table(write_csv(tmp_path, 'Title\n\nid,a\nx,"two\nlines"\n\ny,1\n'), ["id"])
    assert [row.number for row in table.rows] == [4, 6]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,cavern,note\n1,1,a\n", "unknown column 'caverns'. Did you mean 'cavern'"),
        ("id,caverns,note,Caverns\n1,1,a,0\n", "columns 2 and 4 are both named 'caverns'"),
        ("id,caverns,note\n1,1,a\n2,0,b,c\n", "row 3 has 4 cells"),
        ('id,caverns,note\n1,1,"a\n2,0,b\n', "row 2: a quote"),
        ("id,caverns,note\n1,1,Müller\n".encode("cp1252"), "not UTF-8"),
        (PLAIN_CSV.encode("utf-16"), "not UTF-8"),
        ("\n\n", "is empty"),
    ],
)
def test_malformed_table_raises(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read_cells(write_csv(tmp_path, text))


def test_workbook_cells_are_read_as_displayed(tmp_path):
    def edit_sheet(sheet):
        sheet.merge_cells("A1:C1")
        sheet["A3"].number_format = "000"
        sheet.merge_cells("B3:B4")

    rows = [["Caverns"], ["id", "caverns", "note"], [7, 1.0, datetime.date(2024, 2, 1)], [8, None, 2.5]]
    assert read_cells(write_workbook(tmp_path, rows, edit_sheet)) == [["007", "1", "2024-02-01"], ["8", "1", "2.5"]]


def test_formula_without_cached_result_raises(tmp_path):
    with pytest.raises(InputError, match="row 2, column 'caverns': the formula"):
        read_cells(write_workbook(tmp_path, [["id", "caverns", "note"], ["a", "=1-0", "x"]]))


def test_the_table_is_found_on_a_later_sheet(tmp_path):
    def edit_sheet(sheet):
        second_sheet = sheet.parent.create_sheet("Data")
        second_sheet.append(["id", "caverns", "note"])
        second_sheet.append(["a", 1, "x"])

    assert read_cells(write_workbook(tmp_path, [["Read me"]], edit_sheet)) == [["a", "1", "x"]]
    with pytest.raises(InputError, match="'Sheet' and 'Data' could each be the table"):
        read_cells(write_workbook(tmp_path, [["id", "caverns", "note"], ["b", 0, "y"]], edit_sheet))


def test_formulas_are_escaped_and_round_trip(tmp_path):
    ids = ["=1+1", "+a", "-2+3", "@x", "'=quoted", "'plain", 'a "b", c', "007", "-5", "снимок {1}"]
    write_table(tmp_path / "output.csv", [{"id": name} for name in ids])
    assert read_cells(tmp_path / "output.csv", ["id"]) == [[name] for name in ids]
    lines = (tmp_path / "output.csv").read_text(encoding="utf-8").splitlines()
    assert [line for line in lines if line[0] in "=+-@"] == ["-5"]


def test_data_frame_numbers_keep_their_format(tmp_path):
    frame = pd.DataFrame({"scan": ["=a", "b"], "fold": pd.array([1, None], "Int64"), "p": np.float32([-0.1, np.nan])})
    write_table(tmp_path / "output.csv", frame)
    assert (tmp_path / "output.csv").read_text() == "scan,fold,p\n'=a,1,-0.1\nb,,\n"


def test_update_changes_only_the_given_cells(tmp_path):
    path = write_csv(tmp_path, '\ufeffMy cohort\r\nID;Fold;;x\r\n007;0;memo;=A1\r\n\r\nb;1;;"1;5"\r\n')
    path.chmod(0o600)
    update_table(read_table(path, ["id", "fold"]), {3: {"fold": "2"}, 5: {"reason": "=bad"}})
    expected = '\ufeffMy cohort\r\nID;Fold;;x;reason\r\n007;2;memo;=A1;\r\n\r\nb;1;;"1;5";\'=bad\r\n'
    assert path.read_bytes().decode() == expected
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


def test_workbook_update_keeps_xlsx_format(tmp_path):
    path = write_workbook(tmp_path, [["id", "caverns"], ["007", 1]])
    update_table(read_table(path, ["id"]), {2: {"note": "new"}})
    assert read_cells(path) == [["007", "1", "new"]]


def test_ids_match_ignoring_suffix_directory_and_case(tmp_path):
    table = read_table(write_csv(tmp_path, "y,file\n1,A.nii.gz\n0,D:\\ct\\b.NRRD\n1,7\n0,1.2.3\n"), ["y"])
    matches = match_rows(table, ["a", "b", "007", "1.2.3"])
    assert {scan: row.number for scan, row in matches.rows.items()} == {"a": 2, "b": 3, "1.2.3": 5}
    assert matches.scans_without_row == ["007"]
    assert [row["file"] for row in matches.rows_without_scan] == ["7"]


def test_conflicting_rows_for_one_scan_raise(tmp_path):
    with pytest.raises(InputError, match="rows 2 and 3 are both for 'a'"):
        match_rows(read_table(write_csv(tmp_path, "id,y\na,1\na.nii,0\n"), ["y"]), ["a"])
