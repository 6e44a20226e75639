"""The coarse sample of a scan that the QC checks work on. Arrays are indexed right, anterior, superior."""

from dataclasses import dataclass
from functools import cached_property, reduce

import numpy as np
from numpy.typing import NDArray

from tbpipe.imaging.body import SAMPLE_MM, TISSUE_HU, compute_body_mask
from tbpipe.imaging.qc.regions import Region, compute_bounds, erode_region
from tbpipe.imaging.scan import SIDES, Mask, Scan

AERATED_HU = -500
"""Voxels below it are mostly air."""
_DENOISING_OFFSET_MM = 1.1
"""Four pixels at about this distance are averaged, so that the noise of a sharp kernel is not taken for bone or fat."""
_MARGIN = 3
"""In samples around the trunk."""
_MAX_SAMPLE_COUNT = 128
"""Per axis. It bounds the run time when a wrong voxel size gives the scan an extent of meters."""


@dataclass(frozen=True, eq=False)
class QcSample:
    """Voxels about 5 mm apart, with their lung labels."""

    hu: NDArray[np.float32]
    mask: Mask
    spacing_mm: NDArray[np.float64]

    @property
    def voxel_ml(self) -> float:
        return float(self.spacing_mm.prod()) / 1000

    @cached_property
    def lungs(self) -> NDArray[np.bool_]:
        return self.mask > 0

    @cached_property
    def body(self) -> NDArray[np.bool_]:
        return compute_body_mask(self.hu)

    def get_lung(self, side: str) -> NDArray[np.bool_]:
        return self.mask == SIDES.index(side) + 1

    def flip_axis(self, axis: int) -> QcSample:
        return QcSample(np.flip(self.hu, axis), np.flip(self.mask, axis), self.spacing_mm)

    def compute_volume_ml(self, region: NDArray[np.bool_]) -> float:
        return np.count_nonzero(region) * self.voxel_ml


def take_sample(scan: Scan, mask: Mask) -> QcSample:
    """Sample a scan and its mask symmetrically, so that a mirrored scan gives the mirrored sample.

    It is cropped to the patient. Slices without tissue at either end are padding, and would hide where the scan stops.
    """
    indices = [_select_indices(size, spacing) for size, spacing in zip(scan.hu.shape, scan.spacing_mm, strict=True)]
    steps = [np.ptp(index) / (len(index) - 1) if len(index) > 1 else 1 for index in indices]
    hu = _sample_denoised(scan, indices)
    labels = _gather_voxels(mask, *indices)
    box = _find_patient_box(hu > TISSUE_HU, labels > 0)
    return QcSample(hu[box].copy(order="F"), labels[box].copy(order="F"), scan.spacing_mm * steps)


def _find_patient_box(tissue: Region, lungs: Region) -> tuple[slice, ...]:
    trunk = erode_region(tissue, axes=(0, 1))
    if not trunk.any():
        return (slice(None),) * 3
    x_bounds, y_bounds = (compute_bounds(trunk | lungs, axis, trimmed_fraction=0) for axis in (0, 1))
    first_slice, last_slice = compute_bounds(tissue, axis=2, trimmed_fraction=0)
    in_plane = (slice(max(first - _MARGIN, 0), last + _MARGIN + 1) for first, last in (x_bounds, y_bounds))
    return (*in_plane, slice(first_slice, last_slice + 1))


def _select_indices(size: int, spacing_mm: float) -> NDArray[np.intp]:
    """Return evenly spaced indices that include both ends and are symmetric about the middle."""
    half_count = min(round((size - 1) * spacing_mm / SAMPLE_MM / 2) + 1, _MAX_SAMPLE_COUNT // 2)
    if 2 * half_count >= size:
        return np.arange(size)
    lower_half = np.rint(np.linspace(0, size - 1, 2 * half_count)[:half_count]).astype(np.intp)
    return np.concatenate([lower_half, size - 1 - lower_half[::-1]])


def _sample_denoised(scan: Scan, indices: list[NDArray[np.intp]]) -> NDArray[np.float32]:
    offsets = np.rint(_DENOISING_OFFSET_MM / scan.spacing_mm[:2]).astype(int)
    x_indices, y_indices = (
        [np.clip(indices[axis] + shift, 0, scan.hu.shape[axis] - 1) for shift in {-offsets[axis], offsets[axis]}]
        for axis in (0, 1)
    )
    total = np.zeros([len(index) for index in indices], np.float32, order="F")
    for y in y_indices:
        total += reduce(np.add, (_gather_voxels(scan.hu, x, y, indices[2]) for x in x_indices))
    return total / (len(x_indices) * len(y_indices))


def _gather_voxels(values: NDArray, x: NDArray[np.intp], y: NDArray[np.intp], z: NDArray[np.intp]) -> NDArray:
    return np.stack([values.T[slice_index].take(y, axis=0).take(x, axis=1) for slice_index in z]).T
