"""Order the images of a DICOM series by position and validate their geometry."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tbpipe.io.dicom_headers import DicomImage, is_same_plane
from tbpipe.io.geometry import FROM_LPS, Affine

_MAX_OUTLIER_COUNT = 2
"""Scanners add one or two key images to a series, in another plane or size."""


class NotAVolumeError(Exception):
    """A series does not form a volume. The message gives the cause; the caller adds the series and the remedy."""


@dataclass(frozen=True, eq=False)
class Stack:
    slices: list[tuple[DicomImage, int]]
    """The image and frame index of each slice, ordered along the slice normal."""
    affine: Affine

    @property
    def shape(self) -> tuple[int, int, int]:
        column_count, row_count, _ = self.slices[0][0].size
        return column_count, row_count, len(self.slices)


def stack_images(images: Sequence[DicomImage], corrupt_files: Sequence[Path] = ()) -> Stack:
    """Sort the frames of `images` and compute their affine. Raise `NotAVolumeError` if they form no volume."""
    if corrupt_files:
        raise NotAVolumeError(f"these files are truncated or corrupt: {format_file_names(corrupt_files)}")
    images = _drop_outlier_images(images)
    first_image = images[0]
    if first_image.modality not in ("CT", ""):
        raise NotAVolumeError(f"it is {first_image.modality}, not CT")
    row_direction, column_direction = np.reshape(first_image.cosines, (2, 3))
    slices = [(image, frame_index) for image in images for frame_index in range(image.size[2])]
    if len(slices) < 2:
        raise NotAVolumeError("it is a single slice")
    positions = np.array([image.positions[frame_index] for image, frame_index in slices])
    order = np.argsort(positions @ np.cross(row_direction, column_direction), kind="stable")
    slices = [slices[index] for index in order]
    positions = positions[order]
    _check_slice_spacing(slices, positions)

    lps_affine = np.eye(4)
    # Use the step between slices, not the normal: a tilted gantry shears the stack.
    step = (positions[-1] - positions[0]) / (len(slices) - 1)
    lps_affine[:3] = np.column_stack(
        [
            row_direction * first_image.pixel_spacing_mm[1],
            column_direction * first_image.pixel_spacing_mm[0],
            step,
            positions[0],
        ]
    )
    return Stack(slices, FROM_LPS @ lps_affine)


def format_file_names(paths: Sequence[Path]) -> str:
    return ", ".join(path.name for path in paths[:3]) + (f" and {len(paths) - 3} more" if len(paths) > 3 else "")


def _drop_outlier_images(images: Sequence[DicomImage]) -> list[DicomImage]:
    """Drop scout views, color images and key images, and check that the remaining images share one grid."""
    images = [image for image in images if not image.is_scout]
    if not images:
        raise NotAVolumeError("it is a scout view")
    images = [image for image in images if not image.is_color]
    if not images:
        raise NotAVolumeError("it contains color images")
    for image in images:
        presence_by_tag = {
            "ImageOrientationPatient": len(image.cosines) == 6,
            "ImagePositionPatient": [len(position) for position in image.positions] == [3] * image.size[2],
            "PixelSpacing": len(image.pixel_spacing_mm) == 2,
        }
        if missing_tags := [tag for tag, is_present in presence_by_tag.items() if not is_present]:
            raise NotAVolumeError(f"{image.path.name} has no usable {' or '.join(missing_tags)}")

    grids: list[list[DicomImage]] = []
    for image in images:
        if grid := next((grid for grid in grids if _is_same_grid(grid[0], image)), None):
            grid.append(image)
        else:
            grids.append([image])
    main_grid = max(grids, key=lambda grid: sum(image.size[2] for image in grid))
    outliers = [image for grid in grids if grid is not main_grid for image in grid]
    # A parallel slice of another size or spacing is not a key image: dropping it would truncate the volume.
    if len(outliers) > _MAX_OUTLIER_COUNT or any(
        is_same_plane(image.cosines, main_grid[0].cosines) for image in outliers
    ):
        names = format_file_names([image.path for image in outliers])
        raise NotAVolumeError(f"these images differ from the rest in plane, size or spacing: {names}")
    return main_grid


def _is_same_grid(first: DicomImage, second: DicomImage) -> bool:
    same_spacing = all(
        abs(a - b) <= 0.001 * a for a, b in zip(first.pixel_spacing_mm, second.pixel_spacing_mm, strict=True)
    )
    return first.size[:2] == second.size[:2] and same_spacing and is_same_plane(first.cosines, second.cosines)


def _check_slice_spacing(slices: Sequence[tuple[DicomImage, int]], positions: NDArray) -> None:
    def describe_pair(index: int) -> str:
        return " and ".join(
            image.path.name + (f" frame {frame_index + 1}" if image.size[2] > 1 else "")
            for image, frame_index in slices[index : index + 2]
        )

    steps_mm = np.linalg.norm(np.diff(positions, axis=0), axis=1)
    if (duplicate_indices := np.flatnonzero(steps_mm < 0.01)).size:
        raise NotAVolumeError(
            f"slices are duplicated: {describe_pair(int(duplicate_indices[0]))} have the same position "
            f"({duplicate_indices.size} in all)"
        )
    median_step_mm = np.quantile(steps_mm, 0.5, method="lower")
    # Some scanners round positions to 0.1 mm.
    if (uneven_indices := np.flatnonzero(np.abs(steps_mm - median_step_mm) > max(0.1 * median_step_mm, 0.11))).size:
        gap_mm = steps_mm[uneven_indices[0]]
        cause = "a slice is missing" if gap_mm > 1.5 * median_step_mm else "the slices are unevenly spaced"
        raise NotAVolumeError(
            f"{cause}: {describe_pair(int(uneven_indices[0]))} are {gap_mm:.4g} mm apart, "
            f"the others {median_step_mm:.4g} mm"
        )
    deviations_mm = np.linalg.norm(positions - np.linspace(positions[0], positions[-1], len(positions)), axis=1)
    if not deviations_mm.max() <= 0.5 * median_step_mm:
        raise NotAVolumeError(f"the slices are up to {deviations_mm.max():.3g} mm off an even, straight stack")
