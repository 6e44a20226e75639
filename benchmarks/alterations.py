"""Known changes to a real scan, whose effect on the measurements can be checked."""

import numpy as np
from scipy import ndimage

from tbpipe.imaging.morphology import erode_by_radius, extend_along_axis
from tbpipe.imaging.scan import AIR_HU, Mask, Scan


def consolidate_lung(scan: Scan, mask: Mask, label: int, height_fraction: float) -> tuple[Scan, np.ndarray]:
    """Set the top `height_fraction` of one lung to 40 HU. Returns the new scan and the changed voxels."""
    levels = np.flatnonzero((mask == label).any(axis=(0, 1)))
    region = (mask == label) & (np.arange(mask.shape[2]) >= levels[-1] + 1 - height_fraction * len(levels))
    return Scan(np.where(region, np.float32(40), scan.hu), scan.affine), region


def add_colon_gas(scan: Scan, mask: Mask, volume_ml: float = 1500) -> tuple[Scan, np.ndarray]:
    """Extend the abdomen by 120 mm and fill its center with gas. Returns the new scan and the gas."""
    padding = ((0, 0), (0, 0), (round(120 / scan.spacing_mm[2]), 0))
    hu = np.pad(scan.hu, padding, mode="edge")
    lungs = np.pad(mask > 0, padding)
    abdomen = erode_by_radius(extend_along_axis(lungs, 2, -1) & ~extend_along_axis(lungs, 2, 1), 6, scan.spacing_mm)
    indices = np.argwhere(abdomen)
    top = np.percentile(np.nonzero(lungs)[2], 10)
    indices = indices[indices[:, 2] < top]
    center = [*indices[:, :2].mean(axis=0), top - 60 / scan.spacing_mm[2]]
    nearest = np.linalg.norm((indices - center) * scan.spacing_mm, axis=1).argsort()[: int(volume_ml / scan.voxel_ml)]
    gas = np.zeros_like(lungs)
    gas[tuple(indices[nearest].T)] = True
    return Scan(np.where(gas, np.float32(-1000), hu), scan.affine), gas


def sharpen_scan(scan: Scan, gain: float, noise_hu: float) -> Scan:
    """Imitate a sharp kernel by in-plane unsharp masking with this `gain`, and add white noise."""
    detail_hu = scan.hu - ndimage.gaussian_filter(scan.hu, (*1.5 / scan.spacing_mm[:2], 0))
    noise = np.random.default_rng(0).standard_normal(scan.hu.shape, dtype=np.float32)
    return Scan(np.maximum(scan.hu + gain * detail_hu + noise_hu * noise, AIR_HU), scan.affine)
