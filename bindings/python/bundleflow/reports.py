"""What is known of each frame, and of a whole run.

Poses are 4x4, and are those of the colour camera unless the tracker has a `base_from_camera`. A twist
is a translation and then a rotation along the pose's own axes, and a 6x6 covariance is that of the
twist in `pose @ exp(twist)`.
"""

from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from ._arrays import Floats
from ._calls import pass_on_log
from ._native import Report as NativeReport
from .calibration import Calibration, from_table
from .errors import Error
from .evaluation import Trajectory
from .stamp import Stamp


@dataclass(slots=True, eq=False)
class Odometry:
    """The pose in a frame of reference that never jumps, and drifts instead."""

    pose: Floats
    covariance: Floats
    """The drift since the start."""
    velocity: Floats
    """The twist in a second."""
    velocity_covariance: Floats
    has_imu: bool
    """Whether an IMU has been aligned with the camera."""
    is_slipping: bool
    """Whether the wheels are left out, since they have just contradicted the other senses."""


@dataclass(slots=True, eq=False)
class MovingObject:
    """The box around something that moves, along the axes of the world."""

    id: int
    """It lasts while the thing is in sight, and for 2.5 s out of it."""
    centre_m: Floats
    size_m: Floats
    velocity_m_per_s: Floats


class _Unconverted:
    __slots__ = ("_native",)

    def __init__(self, native: NativeReport) -> None:
        self._native = native


@dataclass(slots=True, eq=False)
class Report(_Unconverted):
    """All that is known of one frame on its arrival.

    A field is converted when it is first read, so one that is not read costs no time.
    """

    position: int
    """How many frames were given before it."""
    stamp_ns: int
    state: str
    """`tracked`, `weak`, `origin`, `unlocalised`, `suspect`, `predicted`, `lost` or `dropped`."""
    reason: str | None
    """Why the state is not `tracked`."""
    pose: Floats | None = field(repr=False)
    """In the world, measured or predicted. It jumps when the map is corrected."""
    covariance: Floats | None = field(repr=False)
    """Relative to the keyframes that were last in view."""
    segment: int | None
    """The part of the map that a measured pose is in. Each has its own frame of reference."""
    is_localised: bool
    """Whether it was measured against a keyframe of the map that the run began with."""
    weak_directions: Floats = field(repr=False)
    """Nx6 unit twists along which the view does not constrain the pose."""
    odometry: Odometry | None = field(repr=False)
    """Every frame has it, unless it was dropped."""
    gravity: Floats | None = field(repr=False)
    """The unit vector down in the world, if that is known."""
    is_keyframe: bool
    closed_loop: bool
    keypoints: int
    moving_share: float
    """The share of the pixels with depth that show something moving."""
    objects: list[MovingObject]
    warnings: list[str]
    """What was found wrong with the input, with the remedy. A run says each thing once."""
    latency_s: float
    mask: NDArray[np.uint8] | None = field(repr=False)
    """With `masks=True`: the undistorted image, coarsely, where above 128 is moving."""

    @property
    def stamp_s(self) -> Stamp:
        """When the colour image was taken."""
        return Stamp.from_ns(self.stamp_ns)

    def __getstate__(self) -> tuple[None, dict[str, Any]]:
        return None, {own.name: getattr(self, own.name) for own in fields(self)}

    # With this in sight, a type checker would accept any name.
    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            if name not in self.__dataclass_fields__:
                raise AttributeError(f"a Report has no attribute {name!r}")
            value = self._native.field(name)
            if name == "odometry":
                value = value and Odometry(**value)
            elif name == "objects":
                value = [MovingObject(**own) for own in value]
            setattr(self, name, value)
            return value


@dataclass(frozen=True, eq=False)
class Segment:
    """Frames whose poses share a frame of reference."""

    id: int
    trajectory: Trajectory
    """The final pose of each frame that was measured."""
    keyframes: Trajectory
    gravity: Floats | None


@dataclass(frozen=True, eq=False)
class Result:
    """The final poses of a run."""

    segments: list[Segment]
    """Any in a saved map first, then the longest. There are several if tracking was lost for good."""
    loops: int
    calibration: Calibration | None = field(repr=False)
    """The calibration as the run refined it."""
    warnings: list[str]

    @property
    def trajectory(self) -> Trajectory:
        """That of the first segment. It is empty if nothing was tracked."""
        if self.segments:
            return self.segments[0].trajectory
        return Trajectory(np.empty(0, np.int64), np.empty((0, 4, 4)))

    @property
    def stamps(self) -> Floats:
        """Its stamps in seconds."""
        return self.trajectory.stamps

    @property
    def poses(self) -> Floats:
        """Its poses, Nx4x4."""
        return self.trajectory.poses


def report_of(native: NativeReport) -> Report:
    pass_on_log()
    report = Report.__new__(Report)
    _Unconverted.__init__(report, native)
    return report


def result_of(parts: dict[str, Any]) -> Result:
    failure = parts.pop("failure")
    parts["calibration"] = parts["calibration"] and from_table(parts["calibration"])
    parts["segments"] = [
        Segment(**own | {key: Trajectory(**own[key]) for key in ("trajectory", "keyframes")})
        for own in parts["segments"]
    ]
    result = Result(**parts)
    if failure:
        error = Error(failure)
        error.result = result
        raise error
    return result
