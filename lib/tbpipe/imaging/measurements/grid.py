"""The measurement grid: the scan cropped to the chest and downsampled to at least `MIN_SPACING_MM`."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from tbpipe.imaging.morphology import FloatArray, Region, Spacing, require_bounding_box
from tbpipe.imaging.resize import Box, resample_axes
from tbpipe.imaging.scan import LEFT, RIGHT, Mask, Scan

MIN_SPACING_MM = (1.5, 1.5, 2.5)
"""Finer scans are averaged down to it. That bounds the run time, and harmonizes noise, kernels and slice thickness."""
MARGIN_MM = (35, 70, 60)
"""Around the lungs. It contains the ribs, and a large effusion behind or under the lung."""


@dataclass(frozen=True, eq=False)
class Grid:
    hu: FloatArray
    mask: Mask
    spacing_mm: Spacing
    voxel_ml: float
    box: Box
    """The part of the scan that the grid covers."""

    @classmethod
    def from_scan(cls, scan: Scan, mask: Mask) -> Self:
        margins = np.ceil(MARGIN_MM / scan.spacing_mm).astype(int).tolist()
        box = require_bounding_box(mask, margins) if mask.any() else (slice(0, 1),) * 3
        fine_shape = np.array(mask[box].shape)
        coarse_shape = np.clip(np.rint(fine_shape * scan.spacing_mm / MIN_SPACING_MM).astype(int), 1, fine_shape)
        # Voxels that are exactly half lung are common. Counting all or none of them would bias the volume.
        threshold = 0.5 + 1e-3 * (-1) ** np.arange(coarse_shape[1], dtype=np.float32)[:, None]
        labels = np.zeros(coarse_shape, dtype=np.uint8, order="F")
        for label in (RIGHT, LEFT):
            labels[_downsample_by_area(mask[box] == label, coarse_shape) > threshold] = label
        factors = fine_shape / coarse_shape
        return cls(
            _downsample_by_area(scan.hu[box], coarse_shape),
            labels,
            scan.spacing_mm * factors,
            scan.voxel_ml * factors.prod(),
            box,
        )

    def convert_to_scan_index(self, index: NDArray[np.float64], scan: Scan) -> NDArray[np.float64]:
        """Convert a fractional index of this grid to one of `scan`."""
        return (index + 0.5) * self.spacing_mm / scan.spacing_mm - 0.5 + [extent.start for extent in self.box]

    def resample_to_scan(self, region: Region, shape: tuple[int, ...]) -> Region:
        """Resample `region` from this grid to the scan's grid, which has `shape`, by nearest neighbor."""
        result = np.zeros(shape, dtype=bool, order="F")
        x, y, z = (
            ((np.arange(fine_size) + 0.5) * coarse_size / fine_size).astype(int)
            for fine_size, coarse_size in zip(result[self.box].shape, region.shape, strict=True)
        )
        for output, slice_index in zip(result[self.box].T, z, strict=True):
            if (plane := region.T[slice_index]).any():
                output[:] = plane.take(y, 0).take(x, 1)
        return result


def _downsample_by_area(values: NDArray, shape: NDArray[np.int_]) -> FloatArray:
    """Downsample `values` to `shape` by area averaging, as an acquisition with larger voxels would."""
    return resample_axes(values.T, shape[::-1].tolist(), _compute_overlap_weights).T


def _compute_overlap_weights(fine_size: int, coarse_size: int) -> FloatArray:
    edges = np.linspace(0, fine_size, coarse_size + 1)
    return (np.diff(np.clip(edges - np.arange(fine_size)[:, None], 0, 1)) * coarse_size / fine_size).astype(np.float32)
