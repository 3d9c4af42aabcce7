"""Checks arrays, and brings them into the layout that the native module reads."""

from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _native

Image: TypeAlias = Any
"""A NumPy array, or an array of any library that has `__dlpack__`, on the CPU or a CUDA device."""
PoseLike: TypeAlias = ArrayLike
"""A 4x4 matrix, or the seven numbers x, y, z, qx, qy, qz, qw."""
Floats: TypeAlias = NDArray[np.float64]

# The kinds of device in DLPack.
_CUDA, _CUDA_MANAGED = 2, 13
_DEFAULT_STREAM = 1


class StereoPair(NamedTuple):
    """A rectified pair, grey or RGB, from which depth is to be computed."""

    left: Image
    right: Image
    baseline_m: float


def on_host(array: Image, name: str) -> NDArray[Any]:
    if isinstance(array, np.ndarray):
        return np.ma.filled(array, 0) if type(array) is not np.ndarray else array
    if hasattr(array, "__dlpack_device__"):
        if array.__dlpack_device__()[0] in (_CUDA, _CUDA_MANAGED):
            return np.ndarray(**_native.download(array.__dlpack__(stream=_DEFAULT_STREAM)))
        if hasattr(np, "from_dlpack"):
            return np.from_dlpack(array)
    if hasattr(array, "__array_interface__") or hasattr(array, "__array__"):
        return np.asarray(array)
    raise TypeError(f"{name} must be an array, not {type(array).__name__}")


def packed(array: NDArray[Any], dtype: type) -> NDArray[Any]:
    """It is the same array unless that has gaps or another type."""
    is_packed = array.dtype == dtype and array.flags.c_contiguous and array.flags.aligned
    return array if is_packed else np.array(array, dtype, order="C")


def plane(array: Image, name: str) -> NDArray[Any]:
    found = on_host(array, name)
    if found.ndim == 3 and found.shape[2] == 1:
        return found[..., 0]
    if found.ndim != 2:
        raise ValueError(f"{name} must have the shape (height, width), not {found.shape}")
    return found


def picture(array: Image, name: str) -> NDArray[np.uint8]:
    """Grey or RGB."""
    found = on_host(array, name)
    if found.dtype != np.uint8:
        raise TypeError(f"{name} must be uint8, from 0 to 255, not {found.dtype}")
    if found.ndim != 2 and found.shape[2:] not in ((1,), (3,), (4,)):
        is_planar = found.ndim == 3 and found.shape[0] in (1, 3)
        advice = "; move its channels last, as by permute(1, 2, 0)" if is_planar else ""
        raise ValueError(
            f"{name} must have the shape (height, width, 3), not {found.shape}{advice}"
        )
    return packed(found[..., :3] if found.shape[2:] == (4,) else found, np.uint8)


def rgb(array: Image, name: str) -> NDArray[np.uint8]:
    found = np.atleast_3d(picture(array, name))
    return found if found.shape[2] == 3 else found.repeat(3, axis=2)


def pose(value: PoseLike, name: str) -> Floats:
    found = np.asarray(value, np.float64)
    if found.shape not in ((4, 4), (7,)):
        raise ValueError(f"{name} must be 4x4, or x, y, z, qx, qy, qz, qw; it is {found.shape}")
    return packed(found, np.float64)


def any_pose(value: PoseLike | None, name: str) -> Floats | None:
    """Checks it at once, so that an error can name it."""
    if value is None:
        return None
    found = pose(value, name)
    try:
        return np.array(_native.pose_vector(found))
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from None


def sides(size: tuple[int, int]) -> tuple[int, int]:
    if len(size) != 2 or not all(0 < side < 2**31 and side == int(side) for side in size):
        raise ValueError(f"a size must be (width, height) in pixels, not {size}")
    return int(size[0]), int(size[1])


@dataclass(slots=True)
class Images:
    """One frame, as `frame.rs` reads it."""

    depth_delay_s: float
    rgb: NDArray[np.uint8] | None = None
    raw_depth: NDArray[np.uint16] | None = None
    depth_m: NDArray[np.float32] | None = None
    confidence: NDArray[np.uint8] | None = None
    left: NDArray[np.uint8] | None = None
    right: NDArray[np.uint8] | None = None
    baseline_m: float = 0.0


def images(
    colour: Image | None,
    depth: Image | StereoPair | None,
    depth_delay_s: float = 0.0,
    confidence: Image | None = None,
) -> Images:
    if colour is None and depth is None:
        raise TypeError("a frame needs rgb or depth, but both are None")
    frame = Images(depth_delay_s, None if colour is None else rgb(colour, "rgb"))
    if isinstance(depth, StereoPair):
        if not 0 < depth.baseline_m < np.inf:
            raise ValueError(f"baseline_m must be positive, not {depth.baseline_m}")
        frame.left, frame.right = picture(depth.left, "left"), picture(depth.right, "right")
        frame.baseline_m = depth.baseline_m
    elif depth is not None:
        found = plane(depth, "depth")
        if found.dtype.kind == "f":
            frame.depth_m = packed(found, np.float32)
        elif (found.dtype.kind, found.dtype.itemsize) == ("u", 2):
            frame.raw_depth = packed(found, np.uint16)
        else:
            raise TypeError(f"depth must be uint16, or floats in metres, not {found.dtype}")
    if confidence is not None:
        frame.confidence = picture(plane(confidence, "confidence"), "confidence")
    return frame
