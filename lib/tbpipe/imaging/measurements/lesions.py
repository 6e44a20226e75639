"""Individual cavities, nodules and calcifications: the rows of `lesions.csv`."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from tbpipe.imaging.measurements.cavities import LUMEN_HU
from tbpipe.imaging.measurements.grid import Grid
from tbpipe.imaging.measurements.lung import ZONES
from tbpipe.imaging.measurements.sampling import DIRECTIONS, interpolate_points
from tbpipe.imaging.measurements.side import Side
from tbpipe.imaging.morphology import Region
from tbpipe.imaging.scan import Scan

type LesionType = Literal["cavity", "nodule", "calcification"]

LESION_TYPES: dict[str, LesionType] = {"cavity": "cavity", "nodular": "nodule", "calcified": "calcification"}
"""By the finding whose connected components they are."""
RAY_STEP_MM = 0.5
MAX_WALL_MM = 30


@dataclass(frozen=True)
class Lesion:
    """One connected cavity, nodule or calcification.

    Attributes
    ----------
    type : {"cavity", "nodule", "calcification"}
        A cavity's volume, diameter and density are those of its lumen.
    side : {"right", "left"}
        The patient's side.
    zone : {"lower", "middle", "upper"}
        The third of that lung's height that contains the centroid.
    voxel : tuple of int
        The index into `Scan.hu` of the centroid.
    position_mm : tuple of float
        The centroid in the scan's RAS coordinates.
    volume_ml, diameter_mm, mean_hu : float
        `diameter_mm` is the longest diameter in any direction.
    wall_thickness_mm : float
        The median thickness of a cavity's wall. NaN for the other types.
    """

    type: LesionType
    side: str
    zone: str
    voxel: tuple[int, int, int]
    position_mm: tuple[float, float, float]
    volume_ml: float
    diameter_mm: float
    mean_hu: float
    wall_thickness_mm: float


def list_lesions(scan: Scan, grid: Grid, side_name: str, side: Side, finding: str) -> Iterator[Lesion]:
    """Yield a `Lesion` for each connected component of one finding in one lung."""
    for voxels in _iterate_components(side.regions[finding]):
        centroid = voxels.mean(axis=0)
        scan_index = grid.convert_to_scan_index(centroid, scan)
        i, j, k = np.rint(scan_index).astype(int).tolist()
        x, y, z = (scan.affine[:3] @ [*scan_index, 1]).tolist()
        height_fraction = ((centroid[2] + 0.5) * grid.spacing_mm[2] - side.recess_mm) / side.values["height_mm"]
        # Between the outermost voxel centers, plus one in-plane voxel.
        diameter_mm = np.ptp(voxels * grid.spacing_mm @ DIRECTIONS.T, axis=0).max() + grid.spacing_mm[:2].min()
        yield Lesion(
            type=LESION_TYPES[finding],
            side=side_name,
            zone=ZONES[int(np.clip(len(ZONES) * height_fraction, 0, len(ZONES) - 1))],
            voxel=(i, j, k),
            position_mm=(x, y, z),
            volume_ml=float(len(voxels) * grid.voxel_ml),
            diameter_mm=float(diameter_mm),
            mean_hu=float(grid.hu[tuple(voxels.T)].mean()),
            wall_thickness_mm=_measure_wall_mm(grid, side, voxels, diameter_mm) if finding == "cavity" else np.nan,
        )


def _iterate_components(region: Region) -> Iterator[NDArray[np.intp]]:
    """Yield the indices, of shape (voxel_count, 3), of each 26-connected component of `region`."""
    if region.any():
        labels, _ = ndimage.label(region.T, np.ones((3, 3, 3)))
        for label, box in enumerate(ndimage.find_objects(labels), 1):
            yield (np.argwhere(labels[box] == label) + np.array([extent.start for extent in box]))[:, ::-1]


def _measure_wall_mm(grid: Grid, side: Side, voxels: NDArray[np.intp], diameter_mm: float) -> float:
    """Return the median length of the first run of tissue on rays from inside the lumen, as far as the pleura."""
    origin = voxels[np.linalg.norm((voxels - voxels.mean(axis=0)) * grid.spacing_mm, axis=1).argmin()]
    distances_mm = np.arange(0, diameter_mm + MAX_WALL_MM, RAY_STEP_MM)
    points = origin + DIRECTIONS[:, None] * distances_mm[:, None] / grid.spacing_mm
    hu = interpolate_points(grid.hu, points)
    past_lumen = np.logical_or.accumulate(
        interpolate_points(side.regions["cavity"].view(np.uint8), points) < 0.5, axis=1
    )
    past_lumen_mm = past_lumen.cumsum(axis=1) * RAY_STEP_MM
    # A wall that is thinner than a voxel never reaches the density of tissue, so its width is taken at half its peak.
    peak_hu = np.where(past_lumen & (past_lumen_mm < 6), hu, -1000).max(axis=1, keepdims=True)
    in_wall = past_lumen & (hu >= np.minimum((peak_hu - 900) / 2, LUMEN_HU))
    in_wall &= interpolate_points(side.inside.view(np.uint8), points) >= 0.5
    past_wall = np.logical_or.accumulate(np.logical_or.accumulate(in_wall, axis=1) & ~in_wall, axis=1)
    return float(min(np.median((in_wall & ~past_wall).sum(axis=1)) * RAY_STEP_MM, MAX_WALL_MM))
