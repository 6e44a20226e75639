"""Rasterization of shapes given in mm onto a voxel grid, with partial-volume averaging."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike, NDArray

Field = NDArray[np.floating]
LevelSet = Callable[[Field, Field, Field], Field]
"""A function of broadcastable right, anterior and superior coordinates in mm: negative inside a shape."""


class Canvas:
    """A voxel grid centered on the origin."""

    def __init__(self, size_mm: ArrayLike, spacing_mm: ArrayLike, hu: float) -> None:
        self.spacing_mm = np.asarray(spacing_mm, dtype=float)
        shape = np.ceil(np.asarray(size_mm) / self.spacing_mm).astype(int)
        self.hu = np.full(shape, hu, dtype=np.float32)
        self.corner_mm = -shape * self.spacing_mm / 2

    @property
    def affine(self) -> NDArray[np.float64]:
        affine = np.diag([*self.spacing_mm, 1.0])
        affine[:3, 3] = self.corner_mm + self.spacing_mm / 2
        return affine

    def paint_shape(
        self, level_set: LevelSet, hu: float, low_mm: ArrayLike = -1e4, high_mm: ArrayLike = 1e4, detail_mm: float = 1e4
    ) -> tuple[tuple[slice, ...], Field]:
        """Blend `hu` into a shape between `low_mm` and `high_mm`. Return its box and each voxel's covered fraction.

        The surface is approximated as planar over `detail_mm`, so shapes smaller than a voxel need a small value.
        """
        start = np.maximum(np.floor((low_mm - self.corner_mm) / self.spacing_mm).astype(int) - 1, 0)
        stop = np.minimum(np.ceil((high_mm - self.corner_mm) / self.spacing_mm).astype(int) + 1, self.hu.shape)
        size = stop - start
        subdivisions = np.ceil(self.spacing_mm / detail_mm).astype(int)
        x, y, z = np.ix_(
            *(
                (corner + (first + (np.arange(count * subdivision) + 0.5) / subdivision) * step).astype(np.float32)
                for corner, first, count, subdivision, step in zip(
                    self.corner_mm, start, size, subdivisions, self.spacing_mm, strict=True
                )
            )
        )
        values = level_set(x, y, z)
        gradients = (np.gradient(values, axis=axis) for axis in range(3) if values.shape[axis] > 1)
        fraction = np.clip(0.5 - values / np.sqrt(sum(gradient**2 for gradient in gradients) + np.float32(1e-12)), 0, 1)
        fraction = np.broadcast_to(fraction, size * subdivisions)
        if subdivisions.max() > 1:
            fraction = fraction.reshape(np.column_stack([size, subdivisions]).ravel().tolist()).mean(axis=(1, 3, 5))
        box = tuple(map(slice, start, stop, strict=True))
        self.hu[box] += fraction * (hu - self.hu[box])
        return box, fraction

    def paint_ellipsoid(self, center_mm: ArrayLike, radii_mm: ArrayLike, hu: float) -> None:
        center = np.asarray(center_mm, dtype=float)
        radii = np.broadcast_to(radii_mm, 3)
        self.paint_shape(
            create_ellipsoid_level_set(center, radii), hu, center - radii, center + radii, detail_mm=radii.min() / 4
        )

    def paint_tube(self, start_mm: ArrayLike, end_mm: ArrayLike, radius_mm: float, hu: float) -> None:
        start = np.asarray(start_mm, dtype=np.float32)
        end = np.asarray(end_mm, dtype=np.float32)
        segment = end - start

        def level_set(x: Field, y: Field, z: Field) -> Field:
            x = x - start[0]
            y = y - start[1]
            z = z - start[2]
            t = np.clip((x * segment[0] + y * segment[1] + z * segment[2]) / (segment @ segment), 0, 1)
            return (
                np.sqrt((x - t * segment[0]) ** 2 + (y - t * segment[1]) ** 2 + (z - t * segment[2]) ** 2) - radius_mm
            )

        low = np.minimum(start, end) - radius_mm
        high = np.maximum(start, end) + radius_mm
        self.paint_shape(level_set, hu, low, high, detail_mm=1.5 * radius_mm)


def create_ellipsoid_level_set(center_mm: ArrayLike, radii_mm: ArrayLike) -> LevelSet:
    """Return a level set that approximates the signed distance in mm near the ellipsoid's surface."""
    (cx, cy, cz), (rx, ry, rz) = np.asarray([center_mm, radii_mm], dtype=np.float32)
    return lambda x, y, z: (
        (np.sqrt(((x - cx) / rx) ** 2 + ((y - cy) / ry) ** 2 + ((z - cz) / rz) ** 2) - 1) * min(rx, ry, rz)
    )
