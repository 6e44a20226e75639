"""Supplied lung masks: alignment to the scan's grid, validation against its anatomy, and assignment of sides."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tbpipe.errors import InputError
from tbpipe.imaging.body import SAMPLE_MM, TISSUE_HU, compute_body_mask, find_midline
from tbpipe.imaging.reading import DEFAULT_READING, read_volume
from tbpipe.imaging.reading_settings import ReadingSettings
from tbpipe.imaging.scan import LEFT, RIGHT, Mask, Scan
from tbpipe.io.geometry import (
    compute_ras_affine,
    compute_sampling_index,
    compute_spacing_mm,
    get_axis_codes,
    get_ras_view,
    override_orientation,
)
from tbpipe.io.volume import Volume

_MAX_LUNG_LABEL_COUNT = 6
"""Five lobes and a lesion. A mask with more labels may be of the whole body."""


def read_mask(path: str | Path, scan: Scan, settings: ReadingSettings = DEFAULT_READING) -> Mask:
    """Read a lung mask onto the grid of `scan`.

    The file's labels only separate lung from background. The sides are derived from position.

    Parameters
    ----------
    path : str or Path
        A mask in any format that `read_scan` accepts, on any grid.
    scan : Scan
        The scan that the mask belongs to.
    settings : ReadingSettings
        Its `mask_labels` and `max_voxels` apply.

    Returns
    -------
    ndarray of uint8, with the shape and axis order of ``scan.hu``
        1 in the patient's right lung, 2 in the left, and 0 elsewhere.

    Raises
    ------
    InputError
        If the file is unreadable, is empty, has values that are not labels, or does not overlap the lungs of `scan`.
    """
    path = Path(path)
    volume = read_volume(path, settings.max_voxels)
    labels, label_values = _extract_lung_labels(path, volume, settings.mask_labels)

    strides = compute_sampling_index(scan.spacing_mm, SAMPLE_MM)
    hu = scan.hu[strides]
    air = compute_body_mask(hu) & (hu <= TISSUE_HU)
    # On a tie `max` returns the first candidate, which is the alignment given by the header.
    aligned = max(
        _generate_alignments(labels, volume, scan), key=lambda candidate: _compute_iou(candidate[strides] > 0, air)
    )
    sample = aligned[strides]
    if not settings.mask_labels:
        _check_label_count(path, sample, air, label_values)
    _check_lung_overlap(path, sample > 0, air)

    sides = _assign_label_sides(sample, hu, scan.spacing_mm[0] * strides[0].step)
    if sides is None:
        from tbpipe.imaging.sides import split_sides  # Most masks have sides, and their jobs need no scipy.

        return split_sides(aligned > 0, scan)
    return _apply_lookup_table(sides, aligned)


def _extract_lung_labels(
    path: Path, volume: Volume, selected_labels: tuple[int, ...]
) -> tuple[NDArray[np.uint8], NDArray]:
    """Return the mask with lung labels in 1-255, and a lookup table from each label to its value in the file."""
    values = volume.values
    if volume.slope != 1 or volume.intercept != 0:
        values = values * np.float32(volume.slope) + np.float32(volume.intercept)
    if values.dtype.kind == "f":
        rounded = np.rint(values)
        # The tolerance is for writers that rescale 0, 1 and 2 to the full range of an integer type.
        if not np.abs(rounded - values).max() < 0.02:
            raise InputError(f"{path}: it holds fractions or NaN, not labels. Threshold it and save it as integers.")
        values = rounded
    if values.min() < 0:
        raise InputError(f"{path}: it holds negative values, as a scan does and a mask does not. Give the lung mask.")
    if selected_labels:
        values = values * np.isin(values, selected_labels)
    max_value = values.max()
    if max_value == 0:
        cause = (
            f"it has none of the labels {list(selected_labels)} of reading.mask_labels"
            if selected_labels
            else "the mask is empty"
        )
        raise InputError(f"{path}: {cause}. Correct that, or leave the mask out to have the lungs segmented.")
    if max_value < 256:
        return values.astype(np.uint8, copy=False), np.arange(256)
    label_values = np.union1d(values, 0)
    if len(label_values) > 256:
        raise InputError(f"{path}: it has {len(label_values)} values. Name those that are lung in reading.mask_labels.")
    return np.searchsorted(label_values, values).astype(np.uint8), label_values.astype(int)


def _generate_alignments(labels: NDArray[np.uint8], volume: Volume, scan: Scan) -> Iterator[NDArray[np.uint8]]:
    """Yield `labels` on the grid of `scan`, once for each plausible alignment."""
    shape = scan.hu.shape
    affine = volume.affine
    if scan.header_axes:
        affine = override_orientation(affine, scan.header_axes, scan.stored_axes)
    axes = get_axis_codes(affine)
    ras_labels = get_ras_view(labels, axes)
    affine = compute_ras_affine(affine, labels.shape, axes)
    has_same_spacing = np.allclose(compute_spacing_mm(affine), scan.spacing_mm, rtol=0.01)
    to_mask = np.linalg.solve(affine, scan.affine)
    max_offsets = np.abs(to_mask - np.eye(4))[:3] @ (*shape, 1)
    if volume.oriented and ras_labels.shape == shape and max_offsets.max() < 0.25:
        yield ras_labels
        if not volume.orientation_issue:
            return
    elif volume.oriented:
        yield _resample_labels(ras_labels, to_mask, shape)
        if ras_labels.shape == shape and has_same_spacing:
            yield ras_labels  # The mask may have lost the scan's origin.

    # A tool that saves a bare array also loses the axis directions, but keeps the voxel order of the scan's file.
    # That order is also the only link between a mask with a correct header and a scan whose header was overridden.
    stored_order_labels = get_ras_view(labels, scan.stored_axes)
    if stored_order_labels.shape == shape and (
        volume.orientation_issue or scan.header_axes or not volume.affine[:3, 3].any()
    ):
        yield stored_order_labels
    elif not volume.oriented:
        yield np.zeros(shape, np.uint8)


def _resample_labels(labels: NDArray[np.uint8], to_mask: NDArray, shape: tuple[int, ...]) -> NDArray[np.uint8]:
    """Resample `labels` to `shape` by nearest neighbor. The affine `to_mask` maps scan indices to mask indices."""
    padded = np.pad(labels, 1)
    i = np.arange(shape[0])[:, None]
    j = np.arange(shape[1])
    in_plane = [row[0] * i + row[1] * j + row[3] + 1.5 for row in to_mask[:3]]
    aligned = np.empty(shape, np.uint8, order="F")
    for k in range(shape[2]):
        index = (
            (in_plane[axis] + to_mask[axis, 2] * k).clip(0, padded.shape[axis] - 1).astype(np.intp) for axis in range(3)
        )
        aligned[:, :, k] = padded[tuple(index)]
    return aligned


def _compute_iou(lungs: NDArray[np.bool_], air: NDArray[np.bool_]) -> float:
    return float((lungs & air).sum() / ((lungs | air).sum() or 1))


def _check_label_count(path: Path, sample: NDArray[np.uint8], air: NDArray[np.bool_], label_values: NDArray) -> None:
    sizes = np.bincount(sample.ravel(), minlength=256)
    present_labels = np.flatnonzero(sizes[1:]) + 1
    aerated_labels = present_labels[2 * np.bincount(sample[air], minlength=256)[present_labels] > sizes[present_labels]]
    if len(present_labels) > _MAX_LUNG_LABEL_COUNT and len(aerated_labels) < len(present_labels):
        raise InputError(
            f"{path}: it has {len(present_labels)} labels, of which only {label_values[aerated_labels].tolist()} "
            "lie on air in the body. Name those that are lung in reading.mask_labels."
        )


def _check_lung_overlap(path: Path, lungs: NDArray[np.bool_], air: NDArray[np.bool_]) -> None:
    """Raise `InputError` for a misaligned mask: one that both covers much non-aerated tissue and omits much air.

    Either alone is valid, since a mask may include dense lung or omit part of a lung.
    """
    overlap_count = np.count_nonzero(lungs & air)
    air_fraction = overlap_count / (np.count_nonzero(lungs) or 1)
    if air_fraction >= 0.8:
        return
    if air_fraction >= 0.35:
        box = tuple(slice(index.min(), index.max() + 1) for index in np.nonzero(lungs))
        if overlap_count >= 0.8 * np.count_nonzero(air[box]):
            return
    raise InputError(
        f"{path}: the mask does not lie on the lungs of its scan: {air_fraction:.0%} of it is on aerated tissue. "
        "Check that it belongs to this scan and has its geometry; name the lungs in reading.mask_labels if it "
        "shows other organs too; or leave the mask out to have the lungs segmented."
    )


def _assign_label_sides(sample: NDArray[np.uint8], hu: NDArray, step_mm: float) -> NDArray[np.uint8] | None:
    """Return a lookup table from label to side, or None unless each label is unilateral and both sides occur."""
    right_mm = (np.arange(len(sample)) - find_midline(hu, sample)) * step_mm
    counts = np.array([np.bincount(plane.ravel(), minlength=256) for plane in sample])
    sides = np.zeros(256, np.uint8)
    for label in np.flatnonzero(counts[:, 1:].any(axis=0)) + 1:
        fractions = counts[:, label] / counts[:, label].sum()
        is_right = fractions @ right_mm > 0
        lateral_mm = right_mm if is_right else -right_mm
        if fractions[lateral_mm < 0].sum() > 0.3 or fractions[lateral_mm < -60].sum() > 0.01:
            return None
        sides[label] = RIGHT if is_right else LEFT
    return sides if RIGHT in sides and LEFT in sides else None


def _apply_lookup_table(sides: NDArray[np.uint8], labels: NDArray[np.uint8]) -> Mask:
    """Return `sides[labels]`. A few comparisons within the CPU cache are several times faster than fancy indexing."""
    mask = np.zeros(labels.shape, np.uint8, order="F")
    lung_labels = np.flatnonzero(sides).tolist()
    for plane, label_plane in zip(mask.T, map(np.ascontiguousarray, labels.T), strict=True):
        for label in lung_labels:
            plane |= (label_plane == label).view(np.uint8) * sides[label]
    return mask
