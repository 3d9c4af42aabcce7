"""Cameras and IMUs. The fields are the keys of `calibration.toml`."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from . import _arrays, _native
from ._arrays import PoseLike
from .setup import StrPath


@dataclass(frozen=True)
class Intrinsics:
    """A lens, in pixels. The centre of the top-left pixel is (0, 0)."""

    fx: float
    fy: float
    cx: float
    cy: float
    distortion: Sequence[float] = (0.0,) * 5
    """The five coefficients of the `model`: k1, k2, p1, p2, k3, as in OpenCV."""
    model: str = "brown_conrady"
    """Or `modified_brown_conrady`, `inverse_brown_conrady`, `kannala_brandt4` or `f_theta`."""
    denominator: Sequence[float] = (0.0,) * 3
    """k4, k5 and k6 of OpenCV's rational model."""

    def __post_init__(self) -> None:
        for name in ("fx", "fy", "cx", "cy"):
            object.__setattr__(self, name, float(getattr(self, name)))
        for name, count in (("distortion", 5), ("denominator", 3)):
            values = tuple(map(float, np.ravel(getattr(self, name))))
            if len(values) > count:
                raise ValueError(f"`{name}` has {len(values)} coefficients, but takes {count}")
            object.__setattr__(self, name, values + (0.0,) * (count - len(values)))


@dataclass(frozen=True)
class DepthCamera:
    """A depth camera whose images are not registered to colour."""

    intrinsics: Intrinsics
    translation_m: Sequence[float]
    """The translation of `colour_from_depth`."""
    rotation_rad: Sequence[float] = (0.0,) * 3
    """Its rotation, as axis times angle."""
    size: tuple[int, int] | None = None
    """The width and height of its images, unless they are those of colour."""

    @classmethod
    def at(
        cls,
        intrinsics: Intrinsics,
        colour_from_depth: PoseLike,
        size: tuple[int, int] | None = None,
    ) -> "DepthCamera":
        """A depth camera with this pose."""
        move, turn = _native.depth_camera(_arrays.pose(colour_from_depth, "colour_from_depth"))
        return cls(intrinsics, tuple(move), tuple(turn), size)


@dataclass(frozen=True)
class Calibration:
    """All that turns a frame into coloured points."""

    colour: Intrinsics
    depth_units_per_metre: float = 1000.0
    """The steps of uint16 depth in a metre. Floats are rounded to these, and 65534 is the most."""
    depth: DepthCamera | None = None
    """It is `None` if depth is registered to colour."""
    timing: Mapping[str, float] | None = None
    """`readout_s` and `depth_delay_s`, if they are known."""
    depth_bias_per_m: Sequence[Sequence[float]] | None = None
    """A grid of offsets of inverse depth, as self-calibration finds it."""

    @staticmethod
    def read(path: StrPath) -> "Calibration":
        """Reads a `calibration.toml`, or a run's `calibration_found.toml`."""
        return from_table(_native.read_calibration(path))


@dataclass(frozen=True)
class Imu:
    """How an IMU is mounted, and its noise. What is not given is found from the motion, or assumed."""

    colour_from_imu: PoseLike | None = None
    noise: Mapping[str, float] | None = None
    """Kalibr's `gyroscope_noise_density`, `gyroscope_random_walk`, and those of `accelerometer`."""


def from_table(table: dict[str, Any]) -> Calibration:
    if depth := table.get("depth"):
        size = depth.get("size")
        depth["size"] = size and (size["width"], size["height"])
        table["depth"] = DepthCamera(**depth | {"intrinsics": Intrinsics(**depth["intrinsics"])})
    return Calibration(Intrinsics(**table.pop("colour")), **table)


def to_table(calibration: Calibration) -> dict[str, Any]:
    if not isinstance(calibration, Calibration):
        raise TypeError(f"a Calibration is needed, not {type(calibration).__name__}")
    table = asdict(calibration)
    if depth := table["depth"]:
        size = depth["size"] and _arrays.sides(depth["size"])
        depth["size"] = size and {"width": size[0], "height": size[1]}
        for key in ("translation_m", "rotation_rad"):
            depth[key] = [float(value) for value in depth[key]]
    return table


def lens_of(intrinsics: "Intrinsics | Sequence[float]") -> Intrinsics:
    if isinstance(intrinsics, Intrinsics):
        return intrinsics
    if len(intrinsics) != 4:
        raise ValueError("the intrinsics must be (fx, fy, cx, cy), or an Intrinsics")
    return Intrinsics(intrinsics[0], intrinsics[1], intrinsics[2], intrinsics[3])


def pose_matrix(pose: PoseLike) -> _arrays.Floats:
    """A pose as a 4x4 matrix."""
    return _native.pose_matrix(_arrays.pose(pose, "the pose"))


def pose_vector(pose: PoseLike) -> list[float]:
    """A pose as x, y, z, qx, qy, qz, qw."""
    return _native.pose_vector(_arrays.pose(pose, "the pose"))
