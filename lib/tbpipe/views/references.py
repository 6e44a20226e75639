"""The reference slices that the `similar` filter compares a scan's slices with."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray
from pydantic import PositiveFloat, PositiveInt

from tbpipe.errors import InputError
from tbpipe.imaging.resize import apply_window, resize_array
from tbpipe.imaging.scan import Mask, Scan
from tbpipe.imaging.slabs import AXES, Axis, get_slice_view
from tbpipe.inputs import Artifact, Case
from tbpipe.io.arrays import load_arrays, save_arrays
from tbpipe.settings import Settings
from tbpipe.views.similarity import compute_ssim_matrix

COMPARISON_WINDOW_HU = (-1024, 400)
DEFAULT_REFERENCE_COUNT = 10


class ReferenceSlice(Settings):
    scan: str
    slice: PositiveInt
    """Counted from 1, in the order of the original file."""
    weight: PositiveFloat = 1


@dataclass(frozen=True, eq=False)
class ReferenceImages:
    images: NDArray[np.float32]
    """(reference, row, column)"""
    weights: NDArray[np.float32]

    def compute_distances(self, scan: Scan, axis: Axis) -> NDArray[np.float64]:
        """Return each slice's weighted sum of SSIM distances to the references."""
        slices = _preprocess_slices(get_slice_view(scan.hu, axis), self.images.shape[-1])
        return (1 - compute_ssim_matrix(slices, self.images)) @ self.weights


class ReferenceSlices(Artifact):
    """The listed `slices`. Without any, the slice with the largest lung area of each of a few training scans."""

    stage: ClassVar[str] = "references"
    role: ClassVar[str] = "references"
    suffix: ClassVar[str] = ".npz"

    axis: Axis
    size: int
    slices: tuple[ReferenceSlice, ...] = ()

    def extract_images(self, lungs: Iterable[tuple[Scan, Mask]]) -> ReferenceImages:
        """Extract one slice from each scan. With listed `slices`, `lungs` has their scans in the same order."""
        if self.slices:
            pairs = zip(lungs, self.slices, strict=True)
            slices = (self._get_listed_slice(scan, reference) for (scan, _), reference in pairs)
        else:
            slices = (self._find_largest_slice(scan, mask) for scan, mask in lungs)
        images = np.stack([_preprocess_slices(hu, self.size) for hu in slices])
        weights = [reference.weight for reference in self.slices] or [1] * len(images)
        return ReferenceImages(images, np.array(weights, dtype=np.float32))

    def save(self, path: Path, lungs: Iterable[tuple[Scan, Mask]]) -> None:
        references = self.extract_images(lungs)
        save_arrays(path, pictures=references.images, weights=references.weights)

    def create(self, path: Path, cases: Sequence[Case], seed: int, device: str) -> None:
        if self.slices:
            raise InputError("`slices.references` names scans of a sample sheet, so it works only in a study.")
        self.save(path, (case.load_lungs() for case in cases[:DEFAULT_REFERENCE_COUNT]))

    def load(self, path: Path, device: str) -> ReferenceImages:
        arrays = load_arrays(path)
        return ReferenceImages(arrays["pictures"], arrays["weights"])

    def describe_caveat(self, method_name: str) -> str:
        if self.slices:
            return f"The reference slices of {method_name} were listed in the config, and their patients are excluded."
        return (
            f"The reference slices of {method_name} were not listed by a radiologist. They come from training scans "
            "that were selected without labels, and that stay in the study."
        )

    def _get_listed_slice(self, scan: Scan, reference: ReferenceSlice) -> NDArray[np.float32]:
        slices = get_slice_view(scan.hu, self.axis)
        if reference.slice > len(slices):
            raise InputError(
                f"`slices.references` names slice {reference.slice} of '{reference.scan}', "
                f"which has {len(slices)} {self.axis} slices. Count them from 1."
            )
        is_stored_ascending = "RAS"[AXES.index(self.axis)] in scan.stored_axes
        return slices[reference.slice - 1 if is_stored_ascending else -reference.slice]

    def _find_largest_slice(self, scan: Scan, mask: Mask) -> NDArray[np.float32]:
        lung_areas = np.count_nonzero(get_slice_view(mask, self.axis), axis=(1, 2))
        return get_slice_view(scan.hu, self.axis)[lung_areas.argmax()]


def _preprocess_slices(hu: NDArray[np.float32], size: int) -> NDArray[np.float32]:
    return resize_array(apply_window(hu, COMPARISON_WINDOW_HU), (size, size))
