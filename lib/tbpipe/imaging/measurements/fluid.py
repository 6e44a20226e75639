"""Pleural fluid: the network's fluid map, without the components that cannot be an effusion."""

import numpy as np

from tbpipe.imaging.body import SAMPLE_MM, find_midline
from tbpipe.imaging.measurements.grid import Grid
from tbpipe.imaging.morphology import (
    FloatArray,
    Region,
    compute_component_means,
    dilate_by_radius,
    label_components,
    select_components,
)
from tbpipe.imaging.scan import AERATED_HU, LEFT, RIGHT
from tbpipe.io.geometry import compute_sampling_index

FLUID_THRESHOLD = 0.3
MIN_EFFUSION_ML = 5
MAX_FLUID_HU = 40
"""For the mean of a component. Muscle, liver and consolidated lung are denser."""
MAX_LUNG_DISTANCE_MM = 6


def find_fluid(grid: Grid, fluid_probability: FloatArray) -> dict[int, Region]:
    """Return the fluid on each side of the body's midline, by mask label."""
    fluid = (fluid_probability > FLUID_THRESHOLD) & (grid.hu > AERATED_HU)
    if not fluid.any():
        return {RIGHT: fluid, LEFT: fluid}
    labels, sizes = label_components(fluid)
    touches_lung = (
        compute_component_means(dilate_by_radius(grid.mask > 0, MAX_LUNG_DISTANCE_MM, grid.spacing_mm), labels, sizes)
        > 0
    )
    has_fluid_density = compute_component_means(grid.hu, labels, sizes) < MAX_FLUID_HU
    fluid = select_components(labels, touches_lung & has_fluid_density & (sizes * grid.voxel_ml >= MIN_EFFUSION_ML))
    has_right, has_left = ((grid.mask == label).any() for label in (RIGHT, LEFT))
    if not (has_right and has_left):  # The grid then covers one side, and not the midline.
        return {RIGHT: fluid & has_right, LEFT: fluid & has_left}
    strides = compute_sampling_index(grid.spacing_mm, SAMPLE_MM)
    is_right = (
        np.arange(len(fluid))[:, None, None] > find_midline(grid.hu[strides], grid.mask[strides]) * strides[0].step
    )
    return {RIGHT: fluid & is_right, LEFT: fluid & ~is_right}
