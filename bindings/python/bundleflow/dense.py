"""The dense map of the static scene."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _arrays, _native
from ._arrays import Floats, PoseLike
from ._calls import refuse_after_fork
from .setup import StrPath


@dataclass(frozen=True, eq=False, repr=False)
class Surface:
    """A mesh in the world, or without triangles a cloud. Each array is Nx3."""

    points_m: NDArray[np.float32]
    normals: NDArray[np.float32]
    colours: NDArray[np.uint8]
    triangles: NDArray[np.uint32]
    """Indices of points, anticlockwise from the front."""

    def __repr__(self) -> str:
        return (
            f"<bundleflow.Surface of {len(self.points_m)} points, {len(self.triangles)} triangles>"
        )


class Volume:
    """A snapshot of the dense map, from `Tracker.volume`. It is cheap to keep, and never changes."""

    def __init__(self, native: _native.Volume) -> None:
        self._snapshot = native

    @property
    def _native(self) -> _native.Volume:
        refuse_after_fork()
        return self._snapshot

    @property
    def voxel_m(self) -> float:
        """The edge of a voxel."""
        return self._native.voxel_m()

    @property
    def segment(self) -> int:
        """The segment of the map in whose frame of reference it is."""
        return self._native.segment()

    def mesh(self, max_triangles: int | None = None) -> Surface:
        """The whole surface, decimated if it has more than `max_triangles`."""
        return Surface(**self._native.surface(True, max_triangles))

    def cloud(self) -> Surface:
        """A point for each voxel that the surface crosses."""
        return Surface(**self._native.surface(False, None))

    def write_ply(self, path: StrPath, max_triangles: int | None = None) -> None:
        """Writes the mesh, in place of any file that is there."""
        self._native.write_ply(path, max_triangles)

    def distances(
        self, points_m: ArrayLike, max_m: float = 2.0
    ) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        """The signed distance of Nx3 points from the surface, and its gradient. Past `max_m` they are NaN.

        A large distance does not mean that a point is free: ask `was_seen_free`.
        """
        return self._native.distances(_points(points_m), max_m)

    def was_seen_free(self, points_m: ArrayLike) -> NDArray[np.bool_]:
        """Whether a frame saw through each of Nx3 points."""
        return self._native.was_seen_free(_points(points_m))

    def floor_from_world(self) -> Floats | None:
        """A frame with z up and 0 on the floor, if a floor has been seen."""
        return self._native.floor_from_world()


@dataclass(frozen=True, eq=False)
class OccupancyGrid:
    """A map of the floor."""

    cells: NDArray[np.int8]
    """By y and then x of the floor's frame. As in ROS, 0 is free, 100 occupied and -1 unknown."""
    cell_m: float
    origin_m: tuple[float, float]
    """The lower corner of the first cell."""
    floor_from_world: Floats


class Occupancy:
    """Keeps a grid up to date, in which a surface at `heights_m` above the floor is an obstacle."""

    def __init__(
        self,
        floor_from_world: PoseLike,
        cell_m: float = 0.05,
        heights_m: tuple[float, float] = (0.1, 1.5),
    ) -> None:
        if not (0.01 <= cell_m < np.inf and -np.inf < heights_m[0] < heights_m[1] < np.inf):
            raise ValueError("cell_m must be at least 0.01, and heights_m a lower and a higher one")
        floor = _arrays.pose(floor_from_world, "floor_from_world")
        self._native = _native.Occupancy(floor, cell_m, heights_m)

    def update(self, volume: Volume) -> OccupancyGrid | None:
        """The grid of `volume`, unless nothing is known. It costs only as much as has changed."""
        found = self._native.update(volume._native)
        return None if found is None else OccupancyGrid(**found)

    def write_nav2_map(self, path: StrPath) -> None:
        """Writes the latest grid as a YAML file, with its image beside it."""
        self._native.write_nav2_map(path)


def _points(points_m: ArrayLike) -> NDArray[np.float32]:
    is_listed = isinstance(points_m, list | tuple)
    points = np.atleast_2d(points_m if is_listed else _arrays.on_host(points_m, "points_m"))
    if points.shape[1:] != (3,):
        raise ValueError(f"points_m must have the shape (N, 3), not {points.shape}")
    return _arrays.packed(points, np.float32)
