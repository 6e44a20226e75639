from pathlib import Path

import numpy as np
import pytest

from tbpipe.errors import InputError
from tbpipe.importers.dates import parse_date
from tbpipe.io.dicom import MIN_FULL_SERIES_SLICES
from tbpipe.io.tables import read_table
from tests.imaging.dicom_writer import write_series

VISITS = [("A", "20240102", "11"), ("A", "20240201", "12"), ("B", "20240315", "13"), ("C", "20240420", "14")]


@pytest.fixture(scope="module")
def export_directory(tmp_path_factory):
    """Four visits of three patients. The first also has a thick series, and a fifth visit only a scout."""
    root = tmp_path_factory.mktemp("export")

    def write_visit_series(visit_index, name, slice_count, step_mm, patient, date, accession):
        tags = {"PatientID": patient, "StudyDate": date, "AccessionNumber": accession}
        tags |= {"StudyInstanceUID": f"1.2.{visit_index}", "SeriesInstanceUID": f"1.2.{visit_index}.{step_mm}"}
        write_series(
            root / f"ST{visit_index}" / name, np.zeros((4, 4, slice_count)), np.diag([1, 1, step_mm, 1]), **tags
        )

    for visit_index, visit in enumerate(VISITS):
        write_visit_series(visit_index, "thin", 2 * MIN_FULL_SERIES_SLICES, 5, *visit)
    write_visit_series(0, "thick", MIN_FULL_SERIES_SLICES, 10, *VISITS[0])
    write_visit_series(4, "scout", 1, 1, "D", "20240501", "15")
    (root / "README.txt").write_text("exported")
    return root


@pytest.fixture
def run_init(run_cli, export_directory):
    def run_with_table(table):
        Path("t.csv").write_text(table)
        return run_cli(f"init s --scans {export_directory} --labels t.csv --targets y")

    return run_with_table


@pytest.mark.parametrize(
    "table",
    [
        "acc,y\n11,1\n12,0\n13,0\n14,1\n",
        "directory,y\nST0,1\nST1,0\nST2,0\nST3,1\n",
        "mrn,born,day,y\nA,1980-01-01,2024-01-02,1\nA,1980-01-01,2024-02-01,0\nB,,2024-03-15,0\nC,,2024-04-20,1\n",
        "mrn,day,y\nA,02.01.2024,1\nA,01.02.2024,0\nB,15.03.2024,0\nC,20.04.2024,1\n",
        "mrn,day,y\nA,1/2/24,1\nA,2/1/24,0\nB,3/15/24,0\nC,4/20/24,1\n",
    ],
)
def test_labels_join_on_accession_directory_or_patient_and_date(run_init, load_samples, table):
    run_init(table)
    actual = [
        (sample.series, sample.patient, sample.labels["y"])
        for sample in load_samples().values()
        if sample.set == "train"
    ]
    assert actual == [("1.2.0.5", "A", 1), ("1.2.1.5", "A", 0), ("1.2.2.5", "B", 0), ("1.2.3.5", "C", 1)]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("mrn,y\nA,1\nB,0\nC,1\n", "row 2, column 'mrn': 'A' could be any of the scans 'A_20240102', 'A_20240201'"),
        ("mrn,day,y\nA,01/02/2024,1\nB,2024-03-15,0\nC,2024-04-20,1\n", "Write the date '01/02/2024' as YYYY-MM-DD"),
        ("acc,y\n11,1\n11,0\n13,0\n14,1\n", "rows 2 and 3 are both for"),
        ("name,y\nx,1\n", "names none of the scans"),
    ],
)
def test_ambiguous_join_raises(run_init, table, message):
    with pytest.raises(InputError, match=message):
        run_init(table)


def test_every_series_is_listed_and_selection_can_be_overridden(run_init, load_samples, export_directory):
    run_init("acc,y\n11,1\n12,0\n13,0\n14,1\n15,0\n")
    rows_by_series = {row["series"]: row for row in read_table(Path("s/config/series.csv"), ["series"]).rows}
    assert [uid for uid, row in rows_by_series.items() if row["chosen"] == "no"] == ["1.2.0.10", "1.2.4.1"]
    assert "thicker" in rows_by_series["1.2.0.10"]["reason"]
    assert load_samples()["15"].set == "exclude" and "no usable series" in load_samples()["15"].cells["reason"]
    assert load_samples()["11"].image == export_directory / "ST0/thin"

    sheet_path = Path("s/config/samples.csv")
    sheet_path.write_text(sheet_path.read_text().replace("1.2.0.5", "1.2.0.10"))
    assert (load_samples()["11"].image, load_samples()["11"].series) == (export_directory / "ST0/thick", "1.2.0.10")


@pytest.mark.parametrize(
    "text", ["20240315", "2024/3/15", "2024-03-15T10:00:00Z", "March 15, 2024", "15-Mar-24", "45366"]
)
def test_parse_date_accepts_unambiguous_formats(text):
    assert parse_date(text, day_first=True) == parse_date(text, day_first=False) == "20240315"
