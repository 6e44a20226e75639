"""From a compressed scan and its mask to a cube for each lung."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torchio
from monai import transforms
from numpy.typing import NDArray

import tbpipe
from benchmarks.peers.timing import Row, Setup, time_interleaved
from benchmarks.scans import create_resampled_scan, write_nifti
from tbpipe.imaging.scan import LEFT, RIGHT
from tbpipe.views.crops import WINDOW_HU

CROP_SHAPE = (128, 128, 128)


def run_comparison(setup: Setup) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as scratch:
        paths = write_nifti(*create_resampled_scan(setup.scan_path, (512, 512, 130)), Path(scratch))
        ours, *peers = time_interleaved(
            lambda: _crop_with_tbpipe(*paths), lambda: _crop_with_monai(*paths), lambda: _crop_with_torchio(*paths)
        )
    for name, peer in zip(("MONAI", "TorchIO"), peers, strict=True):
        difference = np.abs(ours.result - peer.result).mean()
        workload = "512 x 512 x 130 .nii.gz and mask to two 128³ crops"
        yield Row(workload, name, peer.seconds, ours.seconds, f"mean difference {difference:.3f}", difference < 0.01)


def _crop_with_tbpipe(image_path: Path, mask_path: Path) -> NDArray:
    scan = tbpipe.read_scan(image_path)
    return tbpipe.lung_crops(scan, tbpipe.read_mask(mask_path, scan), CROP_SHAPE[0])


def _crop_with_monai(image_path: Path, mask_path: Path) -> NDArray:
    keys = ["image", "mask"]
    load_steps = [
        transforms.LoadImaged(keys, ensure_channel_first=True),
        transforms.Orientationd(keys, "RAS", labels=None),
    ]
    loaded = transforms.Compose(load_steps)({"image": image_path, "mask": mask_path})
    crops = []
    for side in (RIGHT, LEFT):
        steps = [
            transforms.CropForegroundd(keys, "mask"),
            transforms.ScaleIntensityRanged("image", *WINDOW_HU, 0, 1, clip=True),
            transforms.MaskIntensityd("image", mask_key="mask"),
            transforms.Resized("image", CROP_SHAPE, mode="trilinear"),
        ]
        crops.append(transforms.Compose(steps)(loaded | {"mask": loaded["mask"] == side})["image"][0].numpy())
    return np.stack([crops[0][::-1], crops[1]])


def _crop_with_torchio(image_path: Path, mask_path: Path) -> NDArray:
    subject = torchio.ToCanonical()(
        torchio.Subject(image=torchio.ScalarImage(image_path), mask=torchio.LabelMap(mask_path))
    )
    crops = []
    for side in (RIGHT, LEFT):
        lung = torchio.CropOrPad(mask_name="mask", labels=[side])(subject)
        steps = [
            torchio.RescaleIntensity((0, 1), in_min_max=WINDOW_HU),
            torchio.Clamp(0, 1),
            torchio.Mask("mask", labels=[side]),
        ]
        crops.append(torchio.Resize(CROP_SHAPE)(torchio.Compose(steps)(lung).image).numpy()[0])
    return np.stack([crops[0][::-1], crops[1]])
