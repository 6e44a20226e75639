"""Write the source volumes into which training paints disease.

    python -m training.prepare LCTSC_DIRECTORY sources.npz

LCTSC_DIRECTORY has scans/ and masks/ with the NIfTI files named in `TUMORS`, at 1.5 x 1.5 x 3 mm.
"""

import argparse
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

import tbpipe
from tbpipe.datasets.phantom import Chest, render_chest
from tbpipe.imaging.morphology import (
    Region,
    Spacing,
    close_by_radius,
    compute_convex_hull,
    dilate_by_radius,
    erode_by_radius,
    extend_along_axis,
    fill_holes_by_slice,
    require_bounding_box,
)
from tbpipe.imaging.scan import LEFT, RIGHT, Mask, Scan
from training.sources import CHANNELS, SOLID_HU, SOURCE_SPACING_MM

type Sphere = tuple[tuple[int, int, int], float]

TUMORS: dict[str, list[Sphere]] = {
    "LCTSC-Test-S1-101": [((183, 77, 34), 26)],
    "LCTSC-Test-S1-102": [((97, 93, 70), 26)],
    "LCTSC-Test-S1-201": [((171, 108, 65), 24)],
    "LCTSC-Test-S1-202": [((74, 74, 34), 32)],
}
"""Model-labelled spheres (RAS voxel index, radius in mm) around each patient's tumor. They are left out of the loss."""
RECESS_DEPTH_MM = 70
"""How far below the aerated lung the pleural space is extended."""


def prepare_source(scan: Scan, mask: Mask, tumors: list[Sphere]) -> NDArray[np.float16]:
    """Return the `CHANNELS` of one chest, with shape (channel, z, y, x), cropped to the lungs' surroundings."""
    hu = scan.hu
    spacing_mm = scan.spacing_mm
    # The reference masks have holes at vessels and ragged edges.
    sides = [close_by_radius(mask == label, 3.2, spacing_mm) for label in (RIGHT, LEFT)]
    sides = [side | fill_holes_by_slice(side) & extend_along_axis(side, 2, 1) for side in sides]
    lung = sides[0] | sides[1]
    pleural_space = np.logical_or(*(extend_to_recess(side, spacing_mm) for side in sides))
    cage = extend_along_axis(compute_convex_hull(lung), 2, -1)
    right_mm, left_mm = (ndimage.distance_transform_edt(~side, spacing_mm) for side in sides)
    excluded = np.zeros_like(lung)
    for center, radius_mm in tumors:
        excluded |= radius_mm > np.linalg.norm((np.indices(hu.shape).T - center) * spacing_mm, axis=-1).T
    parenchyma = erode_by_radius(lung, 3, spacing_mm) & (hu < -450)
    under_lung = cage & ~extend_along_axis(lung, 2, 1) & extend_along_axis(lung, 2, -1)
    under_lung[..., int(np.percentile(np.nonzero(lung)[2], 25)) :] = False  # Above this level it is the heart.
    channels = {
        "hu": hu,
        "solid_hu": fill_lungs(hu, lung, spacing_mm),
        "parenchyma_hu": average_within(hu, parenchyma, 9, spacing_mm),
        "lung": ndimage.gaussian_filter(lung.astype(np.float32), (0.5, 0.5, 0.3)),
        "pleural_space": ndimage.gaussian_filter(pleural_space.astype(np.float32), (0.8, 0.8, 0.5)),
        "inside_wall": ndimage.gaussian_filter(np.float32(extend_along_axis(pleural_space, 1, 1)), (0.8, 0.8, 0.5)),
        "depth_mm": ndimage.distance_transform_edt(close_by_radius(lung, 12, spacing_mm), spacing_mm),
        "outside_mm": ndimage.distance_transform_edt(~cage, spacing_mm),
        "abdomen": erode_by_radius(under_lung, 4.5, spacing_mm),
        "right": right_mm < left_mm,
        "excluded": excluded,
    }
    box = require_bounding_box(lung, (np.array([70, 70, 90]) / spacing_mm).astype(int))
    # Rounding halves the compressed size.
    steps = {name: 2 if name.endswith("hu") else 0.5 if name.endswith("_mm") else 1 / 32 for name in CHANNELS}
    return np.float16([np.rint(channels[name][box].T / step) * step for name, step in steps.items()])


def average_within(hu: NDArray, region: Region, sigma_mm: float, spacing_mm: Spacing) -> NDArray[np.float32]:
    """Return the local mean of `hu` over `region`, which tends to its global mean far from `region`."""
    total, weight = (
        ndimage.gaussian_filter(values, sigma_mm / spacing_mm) for values in (hu * region, np.float32(region))
    )
    return (total + 1e-3 * hu[region].mean()) / (weight + 1e-3)


def fill_lungs(hu: NDArray, lung: Region, spacing_mm: Spacing) -> NDArray[np.float32]:
    """Return `hu` with airless lungs. The partial-volume rim takes the density of the tissue next to it."""
    near_lung = dilate_by_radius(lung, 6.1, spacing_mm)
    neighbor_hu = average_within(
        hu.clip(max=60), ~dilate_by_radius(lung, 3.1, spacing_mm) & (hu > -150), 2.5, spacing_mm
    )
    other_gas = dilate_by_radius((hu < -600) & ~dilate_by_radius(lung, 4.6, spacing_mm), 4.6, spacing_mm)
    rim = near_lung & ~other_gas & (dilate_by_radius(lung, 3.1, spacing_mm) | (hu < -130))
    return np.where(lung, SOLID_HU, np.where(rim, np.maximum(hu, neighbor_hu), hu))


def extend_to_recess(lung: Region, spacing_mm: Spacing) -> Region:
    """Return one lung with the space under it, down to `RECESS_DEPTH_MM` below its posterior recess."""
    extended = lung.copy()
    # Each sagittal plane's lowest 15 mm are swept downwards, so the result follows the ribs and not the widest level.
    for plane, source in zip(extended, lung, strict=True):
        posterior = source[: int(np.nonzero(lung.any(axis=(0, 2)))[0].mean())]
        if posterior.any():
            lowest = int(posterior.any(axis=0).argmax())
            back = int(source[:, lowest : lowest + round(15 / spacing_mm[2])].any(axis=1).argmax())
            plane[back:] |= extend_along_axis(source[None, back:], 2, -1)[0]
            plane[:, : max(lowest - round(RECESS_DEPTH_MM / spacing_mm[2]), 0)] = False
    return lung | (ndimage.gaussian_filter(np.float32(extended), 3 / spacing_mm) > 0.5) & ~extend_along_axis(lung, 2, 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lctsc_directory", type=Path)
    parser.add_argument("output_path", type=Path)
    arguments = parser.parse_args()
    sources = {"phantom": prepare_source(*render_chest(Chest(), SOURCE_SPACING_MM), [])}
    for name, tumors in TUMORS.items():
        scan = tbpipe.read_scan(arguments.lctsc_directory / "scans" / f"{name}.nii.gz")
        mask = tbpipe.read_mask(arguments.lctsc_directory / "masks" / f"{name}.nii.gz", scan)
        np.testing.assert_allclose(scan.spacing_mm, SOURCE_SPACING_MM)
        sources[name] = prepare_source(scan, mask, tumors)
    np.savez_compressed(arguments.output_path, **sources)


if __name__ == "__main__":
    main()
