"""A fixed number of slices of the whole chest, selected by one of three filters."""

from typing import Any, ClassVar, Literal

import numpy as np
from pydantic import Field, PositiveFloat, PositiveInt

from tbpipe.imaging.resize import find_bounding_box, quantize_to_uint8, resize_array
from tbpipe.imaging.scan import Mask, Scan
from tbpipe.imaging.slabs import (
    AXES,
    LUNG_CHANNELS,
    MARGIN_MM,
    MIN_IMAGE_SIZE,
    Axis,
    Channel,
    Images,
    SlabRenderer,
    convert_to_voxels,
    divide_into_slabs,
    fit_to_field_of_view,
    get_pixel_size_mm,
)
from tbpipe.inputs import ArtifactStore, Case
from tbpipe.views.base import View
from tbpipe.views.planning import CohortProperties
from tbpipe.views.references import ReferenceImages, ReferenceSlice, ReferenceSlices
from tbpipe.views.similarity import WINDOW

CHEST_FIELD_MM = 320


class SliceView(View):
    """Slices or slabs of the chest in anatomical order: uint8, with shape ``(count, 3, size, size)``."""

    private_fields: ClassVar[tuple[str, ...]] = ("references",)

    axis: Axis = "axial"
    filter: Literal["lungs", "middle", "similar"] = "lungs"
    count: PositiveInt = 50
    size: int = Field(default=199, ge=MIN_IMAGE_SIZE)
    field_mm: PositiveFloat | None = CHEST_FIELD_MM
    """The side of a square around the lungs. None takes the whole image."""
    channels: tuple[Channel, Channel, Channel] = LUNG_CHANNELS
    references: tuple[ReferenceSlice, ...] = ()
    comparison_size: int = Field(default=128, ge=WINDOW)

    def get_artifact(self) -> ReferenceSlices | None:
        if self.filter != "similar":
            return None
        return ReferenceSlices(axis=self.axis, size=self.comparison_size, slices=self.references)

    def plan_settings(self, cohort: CohortProperties) -> dict[str, Any]:
        return {
            "count": cohort.limit_slab_count(self.count),
            "size": max(cohort.limit_pixel_count(self.size, self.field_mm or CHEST_FIELD_MM), MIN_IMAGE_SIZE),
            "channels": cohort.fit_channels(self.channels),
        }

    def load_references(self, artifacts: ArtifactStore) -> ReferenceImages | None:
        artifact = self.get_artifact()
        return artifacts.load(artifact) if artifact else None

    def evaluate(self, case: Case, artifacts: ArtifactStore) -> Images:
        return self.compute(*case.lungs, self.load_references(artifacts))

    def compute(self, scan: Scan, mask: Mask, references: ReferenceImages | None = None) -> Images:
        slabs = self.select_slabs(scan, mask, references)
        lungs = mask > 0
        box = [slice(None)] * 3
        if self.field_mm:
            box = list(find_bounding_box(lungs, convert_to_voxels(MARGIN_MM, scan.spacing_mm)) or box)
            box[AXES.index(self.axis)] = slice(None)
        images = SlabRenderer(scan, self.channels).render(tuple(box), lungs[*box], self.axis, slabs)
        shape = (self.size,) * 2
        if not self.field_mm:
            return quantize_to_uint8(resize_array(images, shape))
        pixel_mm = get_pixel_size_mm(scan.spacing_mm, self.axis)
        return quantize_to_uint8(fit_to_field_of_view(images, pixel_mm, (self.field_mm,) * 2, shape))

    def select_slabs(self, scan: Scan, mask: Mask, references: ReferenceImages | None = None) -> list[range]:
        """Return the slice indices of each image. A scan with fewer than `count` slices repeats some."""
        if self.filter == "lungs":
            return divide_into_slabs(mask > 0, self.axis, self.count)
        slice_count = scan.hu.shape[AXES.index(self.axis)]
        selected_count = min(self.count, slice_count)
        if self.filter == "middle":
            indices = (slice_count - selected_count) // 2 + np.arange(selected_count)
        elif references is None:
            raise ValueError("filter='similar' needs `references`")
        else:
            distances = references.compute_distances(scan, self.axis)
            indices = np.sort(np.argsort(distances, kind="stable")[:selected_count])
        return [range(index, index + 1) for index in indices[np.arange(self.count) * selected_count // self.count]]
