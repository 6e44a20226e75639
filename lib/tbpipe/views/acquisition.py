"""Augmentation for what differs between hospitals: a view of a scan as another scanner might have acquired it."""

import zlib

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, NonNegativeFloat, NonNegativeInt

from tbpipe.imaging.scan import AIR_HU, Mask, Scan
from tbpipe.inputs import Artifact, ArtifactStore, Case
from tbpipe.plugins import Polymorphic
from tbpipe.settings import Settings
from tbpipe.views.base import View

MIN_KERNEL_SIGMA_MM = 1.0
MIN_KERNEL_SIGMA_PIXELS = 0.6


class AcquisitionSettings(Settings):
    """How many copies of each training scan are simulated, and the maximum of each change."""

    copies: NonNegativeInt = 0
    noise_hu: NonNegativeFloat = 25
    """The standard deviation of the added noise."""
    sharpness: float = Field(default=0.7, ge=0, le=1)
    """The fraction of in-plane detail that is added or removed, as by another reconstruction kernel."""
    shift_hu: NonNegativeFloat = 25
    slice_mm: NonNegativeFloat = 8
    """Thinner slices are averaged up to this thickness."""

    def list_copies(self, view: View) -> list[SimulatedView]:
        """Return the augmented copies of `view`. Raising `copies` leaves the earlier ones as they are."""
        limits = self.model_copy(update={"copies": 0})
        return [SimulatedView(view=view, limits=limits, copy_index=index) for index in range(self.copies)]


class SimulatedView(View):
    """`view` of a randomly altered scan. The draw depends only on `copy_index` and the scan's voxels."""

    view: Polymorphic[View]
    limits: AcquisitionSettings
    copy_index: NonNegativeInt

    def get_artifact(self) -> Artifact | None:
        return self.view.get_artifact()

    def evaluate(self, case: Case, artifacts: ArtifactStore) -> NDArray:
        def load_lungs() -> tuple[Scan, Mask]:
            scan, mask = case.lungs
            rng = np.random.default_rng([self.copy_index, zlib.crc32(scan.hu[::8, ::8].tobytes())])
            return simulate_acquisition(scan, self.limits, rng), mask

        return self.view.evaluate(Case(load_lungs), artifacts)


def simulate_acquisition(scan: Scan, limits: AcquisitionSettings, rng: np.random.Generator) -> Scan:
    """Return `scan` on its own grid, with a random slice thickness, kernel, noise level and HU offset."""
    from scipy import ndimage  # slow to import, and parsing a config does not need it

    spacing_mm = scan.spacing_mm
    # The kernel is a centered box of any width, so the scan stays aligned with its mask.
    width = max(rng.uniform(0, limits.slice_mm) / spacing_mm[2], 1)
    radius = int(width / 2 + 0.5)
    weights = (width / 2 + 0.5 - np.abs(np.arange(-radius, radius + 1))).clip(0, 1) / width
    # A scan's first axis runs fastest in memory, and scipy's outputs have the opposite order.
    slices = ndimage.correlate1d(scan.hu.T, weights, axis=0)
    sigmas = np.maximum(MIN_KERNEL_SIGMA_MM / spacing_mm[1::-1], MIN_KERNEL_SIGMA_PIXELS)
    detail_gain = rng.uniform(-limits.sharpness, limits.sharpness)
    noise_hu = rng.uniform(0, limits.noise_hu)
    shift_hu = rng.uniform(-limits.shift_hu, limits.shift_hu)
    for plane in slices:
        plane += detail_gain * (plane - ndimage.gaussian_filter(plane, sigmas))
        plane += noise_hu * rng.standard_normal(plane.shape, dtype=np.float32) + shift_hu
    return Scan(np.maximum(slices, AIR_HU, out=slices).T, scan.affine)
