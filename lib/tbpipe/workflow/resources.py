"""The memory, time and GPUs that jobs ask for."""

import math
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

from tbpipe.io.formats import list_scan_files
from tbpipe.study.config import read_yaml
from tbpipe.workflow.study import Study

PROFILE = Path("slurm/config.yaml")
BASE_SCAN_MEMORY_MB = 2000
"""The network behind masks and measurements takes 1.2 GB for a small scan."""
MAX_SCAN_MEMORY_MB = 6000


def scale_by_attempt(amount: float | Callable[[Any], float]) -> Callable[..., int]:
    """Return a resource that starts at `amount`, a number or a function of the wildcards, and doubles on each retry."""

    def compute_amount(wildcards: Any, attempt: int) -> int:
        return math.ceil(amount(wildcards) if callable(amount) else amount) * 2 ** (attempt - 1)

    return compute_amount


def get_gpu_resources(study: Study) -> dict[str, object]:
    """Return the resources of a rule that runs a network: a GPU if the study uses them, in `gpu_partition`."""
    if not study.config.uses_gpu:
        return {"gpu": 0}
    # Snakemake offers a rule no public access to the profile's default resources.
    defaults = ((read_yaml(PROFILE) or {}) if PROFILE.exists() else {}).get("default-resources") or {}
    if isinstance(defaults, list):
        defaults = dict(entry.split("=", 1) for entry in defaults)
    partition = defaults.get("gpu_partition")
    return {"gpu": 1} if partition is None else {"gpu": 1, "slurm_partition": str(partition).strip("'\"")}


@cache
def estimate_scan_memory_mb(study: Study, shard: str) -> float:
    """Estimate from the shard's largest scan. The most demanding stage takes ten times its compressed size."""
    sizes = (
        sum(file.stat().st_size for file in list_scan_files(sample.image) if file.exists())
        for sample in study.get_samples(shard)
    )
    # A DICOM directory may hold many series, of which one is read.
    return min(BASE_SCAN_MEMORY_MB + 16 * max(sizes) / 1e6, MAX_SCAN_MEMORY_MB)


def estimate_network_memory_mb(study: Study) -> float:
    """Small networks and frozen backbones take 1.2 GB. Training ResNet-50 itself takes 4.6 GB on a CPU."""
    is_large = study.config.preset == "full" or study.config.uses_gpu
    for name in study.network_names:
        method = study.methods[name]
        is_large |= method.get_initial_weights() is not None or method.has_user_code
    return (8000 if is_large else 2500) + len(study.included) / 2
