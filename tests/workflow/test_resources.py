"""What jobs ask a cluster for."""

import pytest

from tbpipe.workflow.resources import estimate_network_memory_mb, get_gpu_resources
from tests.studies import edit_config, make_study, read_study


def test_training_a_backbone_asks_for_more_memory_under_any_preset(tmp_path):
    study = make_study(tmp_path / "study")
    assert estimate_network_memory_mb(read_study(study)) < 3000
    with edit_config(study) as config:
        config["methods"] = {"resnet50": {"kind": "resnet50", "backbone": {"frozen": False}}}
    assert estimate_network_memory_mb(read_study(study)) > 4600


@pytest.mark.parametrize("defaults", ["{gpu_partition: 2080}", "['gpu_partition=2080']"])
def test_gpu_jobs_go_to_the_profiles_gpu_partition(defaults, tmp_path, monkeypatch):
    study = read_study(make_study(tmp_path, gpu=True))
    monkeypatch.chdir(tmp_path)
    assert get_gpu_resources(study) == {"gpu": 1}
    (tmp_path / "slurm").mkdir()
    (tmp_path / "slurm/config.yaml").write_text(f"default-resources: {defaults}")
    assert get_gpu_resources(study) == {"gpu": 1, "slurm_partition": "2080"}
