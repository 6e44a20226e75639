from pathlib import Path

import pytest

from tbpipe.errors import InputError
from tbpipe.io.tables import write_table
from tbpipe.study.config import load_config
from tbpipe.study.targets import UNKNOWN, Target

INIT_COMMAND = "init s --scans ct --labels t.csv --targets"
IDS = [f"{i:03d}" for i in range(1, 7)]


def write_labels(**columns):
    write_table(Path("t.csv"), [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)])


@pytest.fixture
def flat_scan_directory(touch_files):
    touch_files(*(f"ct/{name}.nii.gz" for name in IDS))


@pytest.mark.usefixtures("flat_scan_directory")
class TestTargets:
    @pytest.mark.parametrize(
        ("values", "option", "expected"),
        [
            ("0 1 1.0 yes FALSE NA", "y", {}),
            ("LOW HIGH low high LOW LOW", "y", {"classes": ("LOW", "HIGH")}),
            ("1 2 1 2 1 2", "y=1", {"classes": ("2", "1")}),
            ("DS MDR DS MDR DS DS", "y=mdr", {"classes": ("DS", "MDR")}),
            ("1 3 4 5 5 4", "y=1,2,3", {"kind": "ordinal", "classes": tuple("12345"), "positive": tuple("123")}),
            ("1 2 3 4 5 1", "y", {"kind": "multiclass", "classes": tuple("12345")}),
            ("no yes ? no yes 9", "y --unknown ? 9", {"classes": ("no", "yes")}),
            ("no yes old no yes old", "y --multiclass y", {"kind": "multiclass", "classes": ("no", "old", "yes")}),
        ],
    )
    def test_target_is_inferred_from_column_values(self, run_cli, values, option, expected):
        write_labels(id=IDS, y=values.split())
        run_cli(f"{INIT_COMMAND} {option}")
        assert load_config(Path("s")).targets == {"y": Target(column="y", **expected)}

    @pytest.mark.parametrize(
        ("values", "option", "message"),
        [
            ("1 2 1 2 1 2", "y", "does not say what is positive.*y=2"),
            ("0 1 ? 0 1 1", "y", r"row 4, column 'y'.*'\?'"),
            ("no yes no suspected no no", "y", "row 5, column 'y'.*'suspected'"),
            ("no yes no suspected no no", "y=yes", "'suspected'"),
            ("no yes no yse no no", "y", "'yse'"),
            ("0 1 0 1 0 99", "y", "row 7, column 'y'.*'99'"),
            ("0 1 0 1 0 -1", "y=1", "'-1'"),
            ("a b a b a b", "y=c", "contains 'a', 'b'"),
            ("0 1 0 1 0 1", "y --metadata Y", "a model must not see it"),
        ],
    )
    def test_ambiguous_label_encoding_raises(self, run_cli, values, option, message):
        write_labels(id=IDS, y=values.split())
        with pytest.raises(InputError, match=message):
            run_cli(f"{INIT_COMMAND} {option}")
        assert not Path("s").exists()

    def test_side_and_finding_are_inferred_from_imageclef_2020_columns(self, run_cli):
        columns = [
            "LeftLungAffected",
            "RightLungAffected",
            "CavernsLeft",
            "CavernsRight",
            "Brightness",
            "left or right",
        ]
        write_labels(Filename=[f"{name}.nii.gz" for name in IDS], **dict.fromkeys(columns, "010011"))
        output = run_cli(f"{INIT_COMMAND} {' '.join(map(repr, columns)).lower()}")
        assert {name: (target.side, target.finding) for name, target in load_config(Path("s")).targets.items()} == {
            "LeftLungAffected": ("left", "affected"),
            "RightLungAffected": ("right", "affected"),
            "CavernsLeft": ("left", "caverns"),
            "CavernsRight": ("right", "caverns"),
            "Brightness": (None, None),
            "left_or_right": (None, None),
        }
        assert "CavernsLeft binary 1 left 0: 3, 1: 3" in " ".join(output.split())

    def test_metadata_is_numeric_categorical_or_missing(self, run_cli, load_samples):
        write_labels(
            id=IDS, y=["", *"10011"], kg=["61,5", "", "NA", 1, 2, 3], sex="MFfmMF", ward="123123", other="abcdef"
        )
        run_cli(f"{INIT_COMMAND} y --metadata kg sex ward=categorical")
        assert load_samples()["001"].metadata == {"kg": 61.5, "sex": "m", "ward": "1"}
        assert load_samples()["003"].metadata == {"kg": None, "sex": "f", "ward": "3"}
        assert (load_samples()["001"].labels, load_samples()["001"].cells["other"]) == ({"y": UNKNOWN}, "a")

    def test_single_text_cell_in_numeric_column_raises(self, run_cli):
        write_labels(id=IDS, y="010011", age=[30, 40, "about 50", 60, 70, 80])
        with pytest.raises(InputError, match="row 4, column 'age': 'about 50'"):
            run_cli(f"{INIT_COMMAND} y --metadata age")


@pytest.mark.usefixtures("flat_scan_directory")
class TestSets:
    def test_patients_sites_and_the_test_set_come_from_columns(self, run_cli, load_samples):
        write_labels(id=IDS, y="010011", who="aabcde", clinic="xxxyyy", set=["", "", "", "", "dev", "Held"])
        run_cli(f"{INIT_COMMAND} y --patient who --site clinic --test set=held")
        samples = list(load_samples().values())
        assert [f"{sample.patient}{sample.site}" for sample in samples] == ["ax", "ax", "bx", "cy", "dy", "ey"]
        assert [sample.set for sample in samples] == ["train"] * 5 + ["test"]
        assert samples[0].fold == samples[1].fold
        assert samples[4].cells["table_set"] == "dev"

    def test_patient_in_both_sets_raises(self, run_cli):
        write_labels(id=IDS, y="010011", who="abcdea", part="000001")
        with pytest.raises(InputError, match=r"t\.csv: patient 'a' is in both train \(row 2\) and test \(row 7\)"):
            run_cli(f"{INIT_COMMAND} y --patient who --test part=1")

    def test_test_fraction_is_stratified_by_class(self, run_cli, load_samples):
        write_labels(id=IDS, y="010011")
        run_cli(f"{INIT_COMMAND} y --test-fraction 0.33")
        assert sorted(sample.labels["y"] for sample in load_samples().values() if sample.set == "test") == [0, 1]


class TestJoin:
    def test_unmatched_scans_and_rows_are_reported(self, run_cli, load_samples, flat_scan_directory):
        Path("t.csv").write_text("id,y,z\n001,0,1\n002.NII.GZ,1,1\n003,0\n004,1,1\n5,0,1\nTotal,2,4\n")
        output = run_cli(f"{INIT_COMMAND} y")
        assert [scan for scan, sample in load_samples().items() if sample.set == "exclude"] == ["005", "006"]
        for expected in ("excluded: '005', '006'", "left out: '5', 'Total'", "'5' does not match '005'", "'row 4'"):
            assert expected in output
        assert "each scan was taken to be a different person" in output

    def test_conflicting_id_columns_require_id_option(self, run_cli, load_samples, flat_scan_directory):
        write_labels(number=IDS, case=IDS[::-1], y="000111")
        with pytest.raises(InputError, match="--id"):
            run_cli(f"{INIT_COMMAND} y")
        run_cli(f"{INIT_COMMAND} y --id case")
        assert load_samples()["001"].labels == {"y": 1}

    def test_two_files_with_one_name_are_ambiguous(self, run_cli, touch_files, flat_scan_directory):
        touch_files("ct/old/001.nrrd")
        write_labels(id=IDS, y="010011")
        with pytest.raises(InputError, match="row 2, column 'id': '001' could be any of"):
            run_cli(f"{INIT_COMMAND} y")

    def test_directory_per_scan_may_contain_its_mask(self, run_cli, touch_files, load_samples):
        touch_files(*(f"ct/{name}/{file}.nii.gz" for name in IDS for file in ("ct", "lung_mask")))
        write_labels(id=IDS, y="010011")
        run_cli(f"{INIT_COMMAND} y --masks ct")
        actual = {scan: (sample.image.parts[-2:], sample.mask.parts[-2:]) for scan, sample in load_samples().items()}
        assert actual == {name: ((name, "ct.nii.gz"), (name, "lung_mask.nii.gz")) for name in IDS}

    def test_masks_are_found_by_name(self, run_cli, touch_files, load_samples, flat_scan_directory):
        touch_files("ct/m/001.nii.gz", "ct/m/002_mask.nrrd", "ct/m/seg-003.mha", "ct/m/0040.nii")
        write_labels(id=IDS, y="010011")
        output = run_cli(f"{INIT_COMMAND} y --masks ct/m")
        masks = [sample.mask and sample.mask.name for sample in load_samples().values()]
        assert masks == ["001.nii.gz", "002_mask.nrrd", "seg-003.mha", None, None, None]
        assert "0040.nii" in output

    def test_visits_in_dated_directories_join_on_patient_and_date(self, run_cli, touch_files, load_samples):
        touch_files(*(f"ct/{patient}/{date}/ct.nii" for patient in "ABC" for date in ("20240131", "20240601")))
        write_labels(who="AABBCC", when=["1 Jun 2024", "2024-01-31"] * 3, y="101010")
        run_cli(f"{INIT_COMMAND} y --patient who")
        assert [scan for scan, sample in load_samples().items() if sample.labels["y"]] == [
            f"{p}/20240601" for p in "ABC"
        ]

    def test_nfd_file_names_match_nfc_ids_and_keep_their_path(self, run_cli, touch_files, load_samples):
        touch_files(*(f"ct/Mu\N{COMBINING DIAERESIS}ller{i}.nii" for i in range(3)))
        write_labels(id=[f"Müller{i}" for i in range(3)], y="010")
        run_cli(f"{INIT_COMMAND} y")
        assert load_samples()["Müller1"].labels == {"y": 1}
        assert load_samples()["Müller1"].image.is_file()

    def test_ids_with_special_characters_are_preserved(self, run_cli, touch_files, load_samples):
        ids = ["=1+1", "a {b}", 'it\'s "x"', "снимок", "[red]x", "e\x1b[2J"]
        touch_files(*(f"ct/{name}.nii" for name in ids))
        write_labels(id=ids[:4], y="0101")
        output = run_cli(f"{INIT_COMMAND} y")
        assert set(load_samples()) == set(ids)
        assert all(sample.image.is_file() for sample in load_samples().values())
        assert "\n=" not in Path("s/config/samples.csv").read_text(encoding="utf-8")
        assert "'[red]x'" in output and "\x1b" not in output
