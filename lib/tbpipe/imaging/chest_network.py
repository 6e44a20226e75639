"""Per-voxel probabilities of lung, opacity and pleural fluid, from the network that `training/` produces."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from tbpipe.imaging.body import SAMPLE_MM, TISSUE_HU, compute_body_mask
from tbpipe.imaging.morphology import FloatArray, Region, label_components
from tbpipe.imaging.resize import Box, find_bounding_box, resize_array
from tbpipe.imaging.scan import AERATED_HU, AIR_HU, Scan
from tbpipe.io.geometry import compute_sampling_index

if TYPE_CHECKING:
    from onnxruntime import InferenceSession

type Tissue = Literal["lung", "opacity", "fluid"]

TISSUES: tuple[Tissue, ...] = ("lung", "opacity", "fluid")
"""The network's output channels."""
MIN_SPACING_MM = (2, 2, 4)
MAX_SPACING_MM = (3.6, 3.6, 11)
"""The range of voxel sizes in the training data. A scan within this range is not resampled."""
MIN_ADULT_WIDTH_MM = 250
"""A narrower chest gets `MIN_SPACING_MM` scaled by its width, so that the network's input has an adult's size."""
MAX_SHAPE = (320, 320, 640)
"""The maximum grid shape. It bounds the memory when a wrong voxel size gives the scan an extent of meters."""
MARGIN_MM = (35, 55, 65)
"""Around the air in the body. It contains the ribs, an airless apex and an effusion under the lung."""
REFERENCE_PERCENTILE = 30
SHAPE_MULTIPLES = (8, 16, 16)
CHUNK_SLICE_COUNT = 96
"""Longer scans are processed in chunks, which bounds the memory."""
CHUNK_OVERLAP = 16
"""The number of context slices at either end of a chunk."""


@dataclass(frozen=True, eq=False)
class TissueMap:
    """The network's input and output, on a coarse grid that covers `box` of the scan. Axes are those of `Scan.hu`."""

    hu: FloatArray
    probabilities: dict[Tissue, FloatArray]
    spacing_mm: NDArray[np.float64]
    box: Box
    reference_hu: float
    """The density of the better aerated lung."""

    def interpolate_slices(self, values: FloatArray, box: Box, shape: Sequence[int]) -> Iterator[FloatArray]:
        """Yield each axial slice of `values`, linearly interpolated on a grid of `shape` that covers `box` of the scan.

        `values` is on this map's grid, and counts as 0 outside it.
        """
        x_weights, y_weights, z_weights = map(_compute_weights, self.box, values.shape, box, shape, strict=True)
        for weights in z_weights:
            slice_indices = np.flatnonzero(weights)
            plane = np.tensordot(weights[slice_indices], values.T[slice_indices], 1)
            yield (y_weights @ plane @ x_weights.T).T

    def resample(self, tissue: Tissue, box: Box, shape: Sequence[int]) -> FloatArray:
        """Return the probability of `tissue` on a grid of `shape` that covers `box` of the scan."""
        return np.stack([plane.T for plane in self.interpolate_slices(self.probabilities[tissue], box, shape)]).T


def classify_tissues(scan: Scan) -> TissueMap:
    """Run the network on the chest in `scan`."""
    box = _find_chest_box(scan)
    extent_mm = scan.hu[box].shape * scan.spacing_mm
    spacing_mm = scan.spacing_mm.clip(MIN_SPACING_MM, MAX_SPACING_MM)
    if (width_mm := extent_mm[:2].max()) < MIN_ADULT_WIDTH_MM:
        spacing_mm = np.multiply(MIN_SPACING_MM, width_mm / MIN_ADULT_WIDTH_MM)
    shape = np.rint(extent_mm / spacing_mm).astype(int).clip(1, MAX_SHAPE)
    slices = resize_array(scan.hu[box].T, shape[::-1])
    reference_hu, outputs = _run_network_cached(slices.tobytes(), slices.shape)
    probabilities = dict(zip(TISSUES, outputs.transpose(0, 3, 2, 1), strict=True))
    return TissueMap(slices.T, probabilities, extent_mm / shape, box, reference_hu)


def _find_chest_box(scan: Scan) -> Box:
    strides = compute_sampling_index(scan.spacing_mm, SAMPLE_MM)
    steps = np.array([stride.step for stride in strides])
    hu = scan.hu[strides]
    body = _find_trunk(hu)
    air_box = find_bounding_box(
        body & (hu < TISSUE_HU), np.ceil(MARGIN_MM / (scan.spacing_mm * steps)).astype(int).tolist()
    )
    body_box = find_bounding_box(body, (2, 2, len(hu.T)))
    if air_box is None or body_box is None:
        return tuple(slice(0, size) for size in scan.hu.shape)
    return tuple(
        slice(max(air.start, outline.start) * step, min(min(air.stop, outline.stop) * step, size))
        for air, outline, step, size in zip(air_box, body_box, steps.tolist(), scan.hu.shape, strict=True)
    )


def _find_trunk(hu: FloatArray) -> Region:
    """Return the body's outline in a coarse sample, without the table and the air between them."""
    labels, sizes = label_components(ndimage.binary_opening(hu > TISSUE_HU, np.ones((3, 3, 1))))
    return compute_body_mask(np.where(labels == sizes.argmax(), hu, AIR_HU))


def _estimate_reference_hu(slices: FloatArray) -> float:
    """Return the density of the better aerated lung, against which the network judges ground glass."""
    hu = ndimage.uniform_filter(slices[::2], (1, 3, 3))[:, ::2, ::2].T
    aerated_hu = hu[_find_trunk(hu) & (hu < AERATED_HU)]
    return float(np.percentile(aerated_hu, REFERENCE_PERCENTILE)) if aerated_hu.size else AIR_HU


@lru_cache(maxsize=1)
def _run_network_cached(voxels: bytes, shape: tuple[int, int, int]) -> tuple[float, FloatArray]:
    """Return the reference HU and the probabilities, of shape (tissue, z, y, x), for voxels of shape (z, y, x).

    Segmenting a scan and then measuring it runs the network once. The key is the voxels and not the `Scan`, whose
    array a caller may have edited in between.
    """
    slices = np.frombuffer(voxels, np.float32).reshape(shape)
    probabilities = np.empty((len(TISSUES), *shape), np.float32)
    reference_hu = np.array([_estimate_reference_hu(slices)], np.float32)
    chunk_count = -(-len(slices) // CHUNK_SLICE_COUNT)
    for indices in np.array_split(np.arange(len(slices)), chunk_count):
        start = max(int(indices[0]) - CHUNK_OVERLAP, 0)
        chunk = slices[start : indices[-1] + 1 + CHUNK_OVERLAP]
        padding = [(0, -size % multiple) for size, multiple in zip(chunk.shape, SHAPE_MULTIPLES, strict=True)]
        inputs = {"hu": np.pad(chunk, padding, mode="edge")[None], "reference_hu": reference_hu}
        (logits,) = _load_session().run(None, inputs)
        logits = logits[indices - start, :, : shape[1], : shape[2]].swapaxes(0, 1)
        probabilities[:, indices] = 0.5 + 0.5 * np.tanh(logits / 2)
    probabilities.flags.writeable = False
    return float(reference_hu[0]), probabilities


@cache
def _load_session() -> InferenceSession:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    # Jobs and worker processes set their thread count in this variable, which onnxruntime does not read.
    options.intra_op_num_threads = int(os.environ.get("OMP_NUM_THREADS") or min(os.process_cpu_count() or 1, 4))
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.enable_mem_pattern = False  # The input shape differs between scans.
    return onnxruntime.InferenceSession(Path(__file__).with_suffix(".onnx"), options, ["CPUExecutionProvider"])


def _compute_weights(source: slice, source_size: int, target: slice, target_size: int) -> FloatArray:
    """Return linear interpolation weights (target, source) between two grids that cover these ranges of the scan."""
    centers = target.start + (np.arange(target_size) + 0.5) * (target.stop - target.start) / target_size
    positions = (centers - source.start) * source_size / (source.stop - source.start)
    distances = np.abs((positions - 0.5).clip(0, source_size - 1)[:, None] - np.arange(source_size))
    is_covered = (positions >= 0) & (positions <= source_size)
    return (np.maximum(1 - distances, 0) * is_covered[:, None]).astype(np.float32)
