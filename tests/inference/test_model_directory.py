"""What a model's directory holds, and what is refused."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tbpipe import InputError, load_model
from tbpipe.inference.directory import ModelDirectory
from tests.studies import edit_sheet, make_study, read_predictions, run_in_process

MODEL_DIRECTORY = ModelDirectory(Path("model"))


def edit_manifest(change):
    """As its author could: with checksums to match."""
    manifest = json.loads(MODEL_DIRECTORY.manifest_path.read_text())
    change(manifest)
    MODEL_DIRECTORY.manifest_path.write_text(json.dumps(manifest))
    MODEL_DIRECTORY.write_checksums()


def read_files(directory):
    return {path.relative_to(directory): path.read_bytes() for path in directory.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def borrowing_study(finished_study, tmp_path_factory):
    """Its settings name a scan, another study's autoencoder and a file of weights. It has no ensemble."""
    similar = {"filter": "similar", "references": [{"scan": "phantom_006", "slice": 30}]}
    methods = {
        "autoencoder": {"autoencoder": {"trained": str(finished_study / "results/model/autoencoders/autoencoder")}},
        "resnet50": {"slices": similar},
    }
    directory = tmp_path_factory.mktemp("borrowing") / "study"
    study = make_study(directory, train=7, test=2, methods=methods, targets={"caverns": {"column": "caverns"}})
    with edit_sheet(study) as sheet:
        sheet.loc[8, "set"] = "exclude"
    run_in_process(study)
    return study


def test_it_holds_no_ids_paths_or_pickles(finished_study, borrowing_study):
    for study in (finished_study, borrowing_study):
        private = (
            f"phantom_|patient_0|north|\\.nii|results/|backbone\\.safetensors|{re.escape(str(finished_study.parent))}"
        )
        for path, content in read_files(study / "results/model").items():
            assert not re.search(private.encode(), content), path
            assert path.suffix in (".json", ".onnx", ".safetensors", ".npz", ".md", "")


def test_borrowed_parts_travel_with_it(borrowing_study):
    model, phantoms = load_model(borrowing_study / "results/model"), borrowing_study / "results/phantoms"
    for method, table in read_predictions(borrowing_study).items():
        probabilities = model.predict(phantoms / "7.nii.gz", phantoms / "7_mask.nii.gz", method=method).probabilities
        assert probabilities["caverns"] == pytest.approx(table.loc["phantom_007", "caverns"], abs=1e-3)
    assert "Reference slices" in (model.directory / "README.md").read_text()


def test_a_new_test_scan_changes_no_byte(borrowing_study, tmp_path):
    study = Path(shutil.copytree(borrowing_study, tmp_path / "study"))
    with edit_sheet(study) as sheet:
        sheet.loc[8, "set"] = "test"
    assert "model" in [job.rule for job in run_in_process(study)]
    assert read_files(study / "results/model") == read_files(borrowing_study / "results/model")


def test_the_default_is_the_ensemble_else_the_best(model):
    assert model.select_method() == "ensemble"
    singles = {name: saved for name, saved in model.manifest.methods.items() if name != "ensemble"}
    aucs = {name: np.mean([column.auc or 0 for column in saved.validation.values()]) for name, saved in singles.items()}
    assert model.manifest.model_copy(update={"methods": singles}).default_method == max(aucs, key=aucs.get)


def test_scores_and_thresholds_are_those_of_cross_validation(model, finished_study):
    board = pd.read_csv(finished_study / "results/leaderboard.csv").set_index(["set", "method", "target"]).loc["cv"]
    card = (model.directory / "README.md").read_text()
    for method, saved in model.manifest.methods.items():
        row, stored = board.loc[method, "severity"], saved.validation["severity"]
        assert (stored.auc, stored.threshold) == pytest.approx((row["auc"], row["threshold"]))
        assert f"| {method} | {row['auc']:.2f} ({row['auc_low']:.2f}" in card
    assert "12 scans of 12 patients from 2 sites" in card
    assert "simulated findings" in card


def test_the_card_names_the_methods_that_keep_patients_rows(model):
    held = (model.directory / "README.md").read_text().split("\n- ")
    for classifier, title in (("svm", "**Support vectors**"), ("knn", "**Neighbours**")):
        indexes = model.directory.glob("methods/*/classifiers.json")
        expected = {path.parent.name for path in indexes if f'"classifier":"{classifier}"' in path.read_text()}
        assert expected == {name for item in held if item.startswith(title) for name in re.findall("`(.+)`", item)}


def flip_last_byte(path):
    content = path.read_bytes()
    path.write_bytes(content[:-1] + bytes([content[-1] ^ 1]))


@pytest.mark.parametrize(
    ("name", "corrupt", "cause"),
    [
        ("methods/lungnet/network.safetensors", flip_last_byte, "does not match its checksum"),
        ("autoencoders/autoencoder/left.safetensors", Path.unlink, "is missing"),
        ("manifest.json", lambda path: path.write_text(path.read_text()[:99]), "is not valid JSON"),
        ("manifest.json", lambda path: path.write_text(path.read_text().replace("0.5", "0.6")), "does not match"),
        ("manifest.json", Path.unlink, "cannot be read"),
        ("SHA256SUMS", Path.unlink, "cannot be read"),
        ("SHA256SUMS", lambda path: path.write_text(""), "does not list"),
        ("methods/metadata/column9-choice0.onnx", Path.touch, "is not listed"),
    ],
)
def test_damage_is_named(working_directory, name, corrupt, cause):
    corrupt(Path("model", name))
    with pytest.raises(InputError, match=f"corrupt: model/{name} {cause}.*Copy the whole directory again"):
        load_model("model")


def test_notes_and_file_managers_do_no_harm(working_directory):
    for name in ("README.md", "notes.json", "methods/Thumbs.db", "methods/lstm/._network.json"):
        Path("model", name).write_text("mine")
    assert "ensemble" in load_model("model").methods


def test_a_newer_format_asks_for_an_upgrade_and_a_wrong_folder_for_the_right_one(working_directory):
    MODEL_DIRECTORY.manifest_path.write_text('{"format": 99}')
    with pytest.raises(InputError, match=r"format 99, from a newer tbpipe.*Upgrade"):
        load_model("model")
    with pytest.raises(InputError, match="scans is not a tbpipe model"):
        load_model("scans")


@pytest.mark.parametrize(
    ("keys", "value", "cause"),
    [
        (["resnet50", "backbone"], "../../scans/a", "should match pattern"),
        (["autoencoder", "autoencoder"], "/scans", "should match pattern"),
        (["autoencoder", "autoencoder"], None, "`autoencoder` is not given"),
        (["resnet50", "settings", "backbone", "name"], "local-dir:scans", "not the plain name"),
        (["resnet50", "settings", "backbone", "weights"], "scans/a.nii.gz", "outside the model"),
        (["lungnet", "settings", "kind"], "base.x", "no method of kind"),
        (["lungnet", "settings", "kind"], "future", "no method of kind 'future'"),
        (["lstm", "settings", "network"], "lstm", "needs the method 'lstm' before it"),
    ],
)
def test_a_manifest_cannot_point_elsewhere(working_directory, keys, value, cause):
    def change(manifest):
        section = manifest["methods"]
        for key in keys[:-1]:
            section = section[key]
        section[keys[-1]] = value

    edit_manifest(change)
    with pytest.raises(InputError, match=cause):
        load_model("model")


def test_a_methods_name_a_link_and_the_checksums_stay_inside(working_directory):
    sums = MODEL_DIRECTORY.checksums_path.read_text()
    MODEL_DIRECTORY.checksums_path.write_text(f"{sums}{'0' * 64}  ../scans/a.nii.gz\n")
    with pytest.raises(InputError, match="is missing"):
        load_model("model")
    edit_manifest(lambda manifest: manifest["methods"].update({"../x": manifest["methods"]["metadata"]}))
    with pytest.raises(InputError, match="should match pattern"):
        load_model("model")
    Path("model/methods/other").symlink_to(working_directory / "scans")
    with pytest.raises(InputError, match="leads out of the model's directory"):
        load_model("model")


def test_a_pickle_among_the_references_is_not_loaded(borrowing_study, working_directory):
    directory = ModelDirectory(Path(shutil.copytree(borrowing_study / "results/model", "other")))
    np.savez(directory.get_artifact_path("references", "resnet50"), pictures=np.array([{}]), weights=np.ones(1))
    directory.write_checksums()
    with pytest.raises(InputError, match="allow_pickle=False"):
        load_model("other").predict("scans/a.nii.gz", "masks/a.nii.gz", method="resnet50")


def test_weights_that_do_not_fit_stop_the_whole_batch(tbpipe):
    edit_manifest(lambda manifest: manifest["methods"]["lungnet"]["settings"].update(dense=99))
    with pytest.raises(InputError, match="methods/lungnet cannot be loaded"):
        tbpipe("predict model scans --masks masks --method lungnet --out out")


def test_a_studys_correction_of_headers_is_never_applied_unasked(tbpipe):
    command = "predict model scans/a.nii.gz --masks masks --method metadata --out out"
    edit_manifest(lambda manifest: manifest["reading"].update(orientation="LAS"))
    with pytest.raises(InputError, match=r"--reading orientation=LAS if so, or --reading orientation=null"):
        tbpipe(command)
    for override, axes in (("LAS", "LAS"), ("null", "RAS")):
        tbpipe(f"{command} --reading orientation={override}")
        assert f"stored as {axes}" in Path("out/a.html").read_text()
