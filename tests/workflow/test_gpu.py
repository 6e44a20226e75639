"""A whole study on a real GPU."""

import os
import subprocess
import sys

import pandas as pd
import pytest

from tbpipe.methods.registry import DEFAULT_METHODS
from tests.studies import SHEET, edit_config, make_study, read_predictions, run_snakemake

PREDICT_WITH_EVERY_METHOD = """
import sys, tbpipe
model, scans = tbpipe.load_model("results/model"), ["results/phantoms/12.nii.gz", "results/phantoms/13.nii.gz"]
for method in sys.argv[2:]:
    tbpipe.predict_scans(model, scans, method, masks="results/phantoms", metadata=sys.argv[1], method=method)
"""


def test_a_model_trained_on_a_gpu_gives_the_studys_predictions_without_one(gpu, tmp_path):
    study = make_study(tmp_path / "study", gpu=True)
    with edit_config(study) as config:  # so that one backbone is frozen, and one is not
        config["methods"] = DEFAULT_METHODS | {"attention": {"kind": "attention", "backbone": {"frozen": False}}}
    run_snakemake(study, "--cores", 12)

    command = [sys.executable, "-c", PREDICT_WITH_EVERY_METHOD, SHEET, *DEFAULT_METHODS]
    subprocess.run(command, cwd=study, env=os.environ | {"CUDA_VISIBLE_DEVICES": ""}, check=True)
    for method in DEFAULT_METHODS:
        expected = read_predictions(study)[method].query("set == 'test'").drop(columns=["set", "fold"])
        on_cpu = pd.read_csv(study / method / "predictions.csv", index_col="scan")
        assert on_cpu.to_numpy() == pytest.approx(expected.to_numpy(), abs=1e-3), method
