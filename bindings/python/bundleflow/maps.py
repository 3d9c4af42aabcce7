"""Saved maps. A path is that of a `map.bfmap`, or of a run's folder."""

from functools import partial

from . import _native
from ._calls import interruptibly
from .evaluation import Trajectory
from .setup import Backend, SettingsLike, StrPath, backend_of, native_settings


def read_keyframes(path: StrPath) -> dict[int, Trajectory]:
    """Checks every byte of a map, and returns the camera's poses at the keyframes of each segment."""
    segments = interruptibly(partial(_native.read_keyframes, path))
    return {segment: Trajectory(**own) for segment, own in segments.items()}


def merge_maps(
    first: StrPath,
    second: StrPath,
    out: StrPath,
    *,
    backend: Backend | str = "auto",
    settings: SettingsLike = None,
) -> int:
    """Joins two saved maps where they overlap, in the first's frame of reference.

    Returns how many edges join them. If there are none, nothing is written.
    """
    device, chosen = backend_of(backend)._native, native_settings(settings)
    return interruptibly(partial(_native.merge_maps, (first, second), out, device, chosen))
