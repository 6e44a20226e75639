"""Conversion of stored values to Hounsfield units, and detection of values in other units."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tbpipe.errors import InputError
from tbpipe.imaging.reading_settings import ReadingSettings
from tbpipe.imaging.scan import AIR_HU

_SAMPLE_VOXEL_COUNT = 200_000


def convert_to_hu(path: Path, values: NDArray, slope: float, intercept: float, settings: ReadingSettings) -> NDArray:
    """Return `values` in HU as a new float32 array in Fortran order, with padding raised to `AIR_HU`."""
    offset = intercept + settings.hu_offset
    step = max(1, int((values.size / _SAMPLE_VOXEL_COUNT) ** (1 / 3)))
    sample = values[::step, ::step, ::step].astype(np.float64) * slope + offset

    hu = np.empty(values.shape, np.float32, order="F")
    non_finite_count = 0
    # One slice at a time, so that every operation after the first reads from the CPU cache.
    for k in range(values.shape[2]):
        plane = hu[:, :, k]
        plane[...] = values[:, :, k] if slope == 1 else values[:, :, k] * np.float64(slope)
        if offset:
            plane += offset
        if values.dtype.kind == "f":
            if settings.nan_is_air:
                plane[np.isnan(plane)] = AIR_HU
            non_finite_count += plane.size - int(np.count_nonzero(np.isfinite(plane)))
        np.maximum(plane, AIR_HU, out=plane)
    if non_finite_count:
        raise InputError(
            f"{path}: {non_finite_count:,} of its voxels are NaN or infinite. Convert the original CT again, "
            "or set reading.nan_is_air: true if NaN only pads the field of view."
        )
    if message := _diagnose_units(sample[np.isfinite(sample)], settings.hu_offset):
        raise InputError(f"{path}: {message}")
    return hu


def _diagnose_units(sample: NDArray, hu_offset: float) -> str | None:
    """Return an error message if `sample`, which includes `hu_offset`, is not in HU, or else None."""

    def compute_fraction(low: float, high: float) -> float:
        return np.count_nonzero((sample > low) & (sample < high)) / sample.size

    def format_shift_message(shift_hu: int) -> str:
        return (
            f"its values are not Hounsfield units: soft tissue lies near {shift_hu} instead of 0, "
            f"as if shifted by {shift_hu}. "
            f"Set reading.hu_offset: {hu_offset - shift_hu:g} (it is {hu_offset:g}, and applies to every scan)."
        )

    if not sample.size or np.ptp(sample) == 0:
        return "the image is blank. Export it again."
    low = sample.min() - hu_offset
    high = sample.max() - hu_offset
    range_text = f"its values run from {low:.4g} to {high:.4g}"
    if high - low <= 256:
        scale = "0-1" if low >= 0 and high <= 1.001 else "0-255" if low >= 0 and high > 100 else "a small range"
        return (
            f"{range_text}: they are not Hounsfield units, but scaled to {scale}, or the labels of a mask. "
            "No reading.hu_offset can undo that: give the original CT."
        )
    # Padding is a single value at or below that of air, so these ranges exclude it.
    if compute_fraction(850, 1250) > 0.05 and compute_fraction(-970, -300) < 0.002:
        return format_shift_message(1024)
    if compute_fraction(-200, 300) < 0.02 and compute_fraction(-1990, -1510) > 0.01:
        return format_shift_message(-1024)
    if compute_fraction(-np.inf, -400) == 0:
        return (
            f"{range_text}, with no air near -1000: they are not Hounsfield units, or were cut to a window. "
            "Give the original CT, or set reading.hu_offset if they are only shifted."
        )
    return None
