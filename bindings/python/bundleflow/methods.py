"""The methods alone. Pixels are those of the undistorted colour image, as column and row."""

from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from . import _arrays, _native
from ._arrays import Floats, Image
from ._calls import refuse_after_fork
from .calibration import Calibration, to_table
from .setup import Backend, SettingsLike, backend_of, native_settings
from .sources import Frame

FrameLike: TypeAlias = Frame | tuple[Image, Image]
"""A `Frame`, or its rgb and its depth."""


@dataclass(frozen=True, eq=False)
class Features:
    """SIFT keypoints that have a depth, the strongest first."""

    pixels: NDArray[np.float32]
    scales_px: NDArray[np.float32]
    points_m: NDArray[np.float32]
    """In the colour camera."""
    descriptors: NDArray[np.uint8]
    """Nx128 RootSIFT."""

    def __len__(self) -> int:
        return len(self.pixels)


@dataclass(frozen=True, eq=False)
class Match:
    """How two frames match."""

    first: Features
    second: Features
    pairs: NDArray[np.int64]
    """Nx2 indices into those, the most similar first."""
    is_inlier: NDArray[np.bool_]
    """Whether each pair fits the rigid motion."""
    second_from_first: Floats | None
    """The camera's motion, if the frames passed every filter."""
    rejection: str | None
    """Otherwise the first filter that they failed."""


@dataclass(frozen=True, eq=False)
class SceneFlow:
    """The motion of each pixel of the first frame. One without depth has NaN."""

    motion_m: NDArray[np.float32]
    """HxWx3: each point in the second camera less that point in the first."""
    residual_m: NDArray[np.float32]
    """That motion without the seed's."""
    flow_px: NDArray[np.float32]
    """HxWx2: its projection."""
    seen: NDArray[np.bool_]
    """Whether the second frame shows the point."""
    moving: NDArray[np.bool_]
    """Whether the residual is more than noise explains."""
    second_from_first: Floats
    """The seed."""


@dataclass(frozen=True, eq=False)
class Flow:
    """Where each pixel of one image lies in another."""

    vectors_px: NDArray[np.float32]
    """HxWx2, to the right and down."""
    confident: NDArray[np.bool_]
    """Whether it was matched in both directions. The others are filled in."""


def features(
    frame: FrameLike,
    calibration: Calibration,
    *,
    backend: Backend | str = "auto",
    settings: SettingsLike = None,
) -> Features:
    """Finds a frame's SIFT features."""
    images = _images(frame)
    return Features(**_native.features(images, _context(images, calibration, backend, settings)))


def match(
    first: FrameLike,
    second: FrameLike,
    calibration: Calibration,
    *,
    backend: Backend | str = "auto",
    settings: SettingsLike = None,
) -> Match:
    """Matches, filters, verifies and refines two frames, as tracking does."""
    pair = _images(first), _images(second)
    found = _native.pair_match(*pair, _context(pair[0], calibration, backend, settings))
    return Match(Features(**found.pop("first")), Features(**found.pop("second")), **found)


def scene_flow(
    first: FrameLike,
    second: FrameLike,
    calibration: Calibration,
    *,
    seed: Literal["camera", "flow", "none"] = "camera",
    backend: Backend | str = "auto",
    settings: SettingsLike = None,
) -> SceneFlow:
    """Solves PD-Flow, starting from the camera's motion, from optical flow, or from none."""
    pair = _images(first), _images(second)
    return SceneFlow(
        **_native.pair_flow(*pair, seed, _context(pair[0], calibration, backend, settings))
    )


class OpticalFlow:
    """PatchMatch refined by DeepFlow. It keeps its buffers, so make one and call it for every pair."""

    def __init__(self, *, backend: Backend | str = "auto", settings: SettingsLike = None) -> None:
        self._native = _native.OpticalFlow(backend_of(backend)._native, native_settings(settings))

    def __call__(
        self,
        first: Image,
        second: Image,
        method: Literal["both", "patchmatch", "deepflow"] = "both",
    ) -> Flow:
        """The flow from `first` to `second`, which are grey or RGB."""
        refuse_after_fork()
        pair = _arrays.rgb(first, "first"), _arrays.rgb(second, "second")
        return Flow(**self._native.run(*pair, method))


class Stereo:
    """Semi-global matching of rectified pairs of one `size`. It keeps its buffers."""

    def __init__(
        self,
        size: tuple[int, int],
        *,
        backend: Backend | str = "auto",
        settings: SettingsLike = None,
    ) -> None:
        device = backend_of(backend)._native
        self._native = _native.StereoMatcher(_arrays.sides(size), device, native_settings(settings))

    def __call__(self, left: Image, right: Image) -> NDArray[np.float32]:
        """The disparity of each left pixel. A hole is infinity, so its depth comes out as 0."""
        refuse_after_fork()
        return self._native.disparity_px(
            _arrays.picture(left, "left"), _arrays.picture(right, "right")
        )


def _images(frame: FrameLike) -> _arrays.Images:
    if isinstance(frame, Frame):
        return _arrays.images(frame.rgb, frame.depth, frame.depth_delay_s, frame.confidence)
    if not isinstance(frame, tuple | list) or len(frame) != 2:
        raise TypeError("a frame must be a Frame, or the pair (rgb, depth)")
    return _arrays.images(*frame)


def _context(
    images: _arrays.Images, calibration: Calibration, backend: Backend | str, settings: SettingsLike
) -> tuple[Any, ...]:
    if images.rgb is None:
        raise TypeError("this method needs rgb")
    size = images.rgb.shape[1], images.rgb.shape[0]
    return to_table(calibration), size, backend_of(backend)._native, native_settings(settings)
