"""Encode the lungs of a shard of scans, and reconstruct a few for the report."""

from pathlib import Path

import numpy as np

from tbpipe.features.autoencoder.encoder import LungEncoder
from tbpipe.imaging.resize import quantize_to_uint8
from tbpipe.io.arrays import save_arrays
from tbpipe.io.files import create_directory_atomically
from tbpipe.stages.job import Job
from tbpipe.stages.storage import RECONSTRUCTIONS_FILE, list_value_loaders, save_value

RECONSTRUCTED_SCAN_COUNT = 3


def run(keys: list[str], gpu: bool, crops: list[Path], autoencoder: Path, output: Path, job: Job) -> None:
    encoder = LungEncoder(autoencoder, job.select_device(gpu))
    loaders = list_value_loaders(crops, keys)
    with create_directory_atomically(output) as directory:
        for key, load_crops in zip(keys, loaders, strict=True):
            save_value(directory, key, encoder.extract_features(load_crops()))
        examples = [load_crops() for load_crops in loaders[:RECONSTRUCTED_SCAN_COUNT]]
        volumes = {
            "original": np.stack([example["voxels"] for example in examples]),
            "reconstructed": quantize_to_uint8(np.stack([encoder.reconstruct_crops(example) for example in examples])),
        }
        # The middle coronal slice, as (scan, side, row, column).
        slices = {name: np.rot90(v[:, :, :, v.shape[3] // 2], axes=(2, 3)) for name, v in volumes.items()}
        save_arrays(directory / RECONSTRUCTIONS_FILE, **slices)
