"""Nodules: blobs that are denser than their surroundings in every direction, whereas a vessel continues in two."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from tbpipe.imaging.measurements.lung import Lung
from tbpipe.imaging.measurements.sampling import DIRECTIONS, interpolate_points, smooth_gaussian
from tbpipe.imaging.morphology import FloatArray, Region, dilate_by_radius

RADII_MM = (3, 6, 12)
MIN_CONTRAST_HU = 250
"""A quarter of the range from air to tissue. Vessel bifurcations and bends seldom have more contrast."""


@dataclass(frozen=True, eq=False)
class Blobs:
    """The local maxima of density at one scale, by descending contrast."""

    radius_mm: float
    centers: NDArray[np.intp]
    """Voxel indices, with shape (blob, axis)."""
    contrast_hu: FloatArray
    """The density at each center minus the maximum on a spherical shell around it."""

    def compute_top_contrast_hu(self, count: int) -> float:
        """Return the mean of the `count` highest contrasts, which also ranks lungs in which no blob is a nodule."""
        return float(np.maximum(self.contrast_hu[:count], 0).sum()) / count


def detect_blobs(lung: Lung) -> list[Blobs]:
    """Detect blobs at each of `RADII_MM`."""
    # The chest wall is masked, so that a pleural nodule has contrast too. The hilum is not, because vessels would
    # appear to end there. Calcium and contrast agent are clipped to the density of soft tissue.
    excess_hu = np.where(lung.core | lung.near_hilum, np.minimum(lung.denoised_hu, 100) - lung.parenchyma_hu, 0)
    blobs_by_scale = []
    # Below the slice thickness, a nodule looks the same as a vessel that crosses the slice.
    for radius_mm in np.maximum(RADII_MM, lung.spacing_mm.max()):
        smooth_hu = smooth_gaussian(excess_hu, 0.4 * radius_mm, lung.spacing_mm)
        centers = _find_local_maxima(smooth_hu, lung.core & (smooth_hu > MIN_CONTRAST_HU / 2))
        # Thick slices elongate a nodule, so the shell is wider by a fraction of a voxel.
        shell = centers[:, None] + DIRECTIONS * np.hypot(1.7 * radius_mm / lung.spacing_mm, 0.7)
        contrast = smooth_hu[tuple(centers.T)] - interpolate_points(smooth_hu, shell).max(axis=1)
        order = np.argsort(-contrast, kind="stable")
        blobs_by_scale.append(Blobs(radius_mm, centers[order], contrast[order]))
    return blobs_by_scale


def find_nodules(lung: Lung, blobs_by_scale: list[Blobs]) -> tuple[Region, int]:
    """Return the region and the count of the blobs with `MIN_CONTRAST_HU`. Connected blobs count as one."""
    neighborhood = np.zeros_like(lung.inside)
    all_centers = np.zeros_like(lung.inside)
    for blobs in blobs_by_scale:
        centers = np.zeros_like(neighborhood)
        centers[tuple(blobs.centers[blobs.contrast_hu >= MIN_CONTRAST_HU].T)] = True
        if centers.any():
            neighborhood |= dilate_by_radius(centers, 1.7 * blobs.radius_mm, lung.spacing_mm)
            all_centers |= centers
    if not neighborhood.any():
        return neighborhood, 0
    candidates = all_centers | neighborhood & lung.core & (lung.hu > lung.parenchyma_hu + 1.5 * MIN_CONTRAST_HU)
    labels = ndimage.label(candidates.T, np.ones((3, 3, 3)))[0].T
    nodule_labels = np.unique(labels[all_centers])
    return neighborhood & np.isin(labels, nodule_labels), len(nodule_labels)


def _find_local_maxima(values: FloatArray, allowed: Region) -> NDArray[np.intp]:
    """Return the indices of the `allowed` voxels that are at least as high as their 26 neighbors."""
    padded = np.pad(values, 1, mode="edge")
    rows = np.maximum(np.maximum(padded[:-2], padded[1:-1]), padded[2:])
    planes = np.maximum(np.maximum(rows[:, :-2], rows[:, 1:-1]), rows[:, 2:])
    return np.argwhere(
        allowed & (values >= np.maximum(np.maximum(planes[..., :-2], planes[..., 1:-1]), planes[..., 2:]))
    )
