"""Recordings, the generated room and the camera, as iterators of frames."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._arrays import Image, StereoPair, sides
from ._calls import interruptibly, log, pass_on_log, refuse_after_fork
from .calibration import Calibration, Imu, from_table, lens_of, to_table
from .evaluation import Trajectory
from .setup import SettingsLike, StrPath, native_settings
from .stamp import Stamp


class ImuSample(NamedTuple):
    """The arguments of `Tracker.push_imu`."""

    stamp_s: float
    gyro_rad_per_s: Sequence[float] | None
    accel_m_per_s2: Sequence[float] | None


class OdometrySample(NamedTuple):
    """The arguments of `Tracker.push_odometry`."""

    stamp_s: float
    odometry_from_base: Sequence[float]


@dataclass(eq=False)
class Frame:
    """One frame, with the readings that go before it. It unpacks as `stamp_s, rgb, depth`."""

    stamp_s: float
    rgb: Image = field(repr=False)
    """HxWx3 uint8."""
    depth: Image = field(repr=False)
    """HxW uint16 in the source's depth scale, or a `StereoPair`."""
    depth_delay_s: float = 0.0
    """How much later depth was taken than colour."""
    confidence: NDArray[np.uint8] | None = field(default=None, repr=False)
    """The sensor's confidence in each depth, from 0 to 2."""
    imu: Sequence[ImuSample] = field(default=(), repr=False)
    odometry: Sequence[OdometrySample] = field(default=(), repr=False)
    position: int = 0
    """Its position in the source."""

    def __iter__(self) -> Iterator[Any]:
        return iter((self.stamp_s, self.rgb, self.depth))


class Source:
    """What a recording and a camera have in common. `Tracker(source)` takes all of this."""

    format: str
    size: tuple[int, int]
    """The width and height of colour."""
    calibration: Calibration
    camera: str | None
    """The device's name, which chooses a preset of the settings."""
    imu: Imu | None
    wheels_from_camera: Sequence[float] | None
    """The camera's pose on the base that a bag's odometry is of."""
    mounts: dict[str, Sequence[float]]
    """The camera's pose in each frame that a bag's tf fixes to it, for `base_from_camera`."""
    warnings: list[str]

    def __init__(self, native: _native.Source) -> None:
        info = native.info()
        self.format, self.size, self.camera = info["format"], info["size"], info["camera"]
        self.calibration, self.imu = (
            from_table(info["calibration"]),
            info["imu"] and Imu(**info["imu"]),
        )
        self.wheels_from_camera, self.mounts = info["wheels_from_camera"], info["mounts"]
        self.warnings = info["warnings"]
        for warning in self.warnings:
            log.warning("%s", warning)

    def __repr__(self) -> str:
        return f"<bundleflow.{type(self).__name__}: {self.format}, {self.size[0]}x{self.size[1]}>"


class Recording(Source):
    """Frames that are read as they are iterated, from the start each time. `open` makes one.

    A frame that cannot be read is left out, with a warning in the log.
    """

    def __init__(
        self, open_native: Callable[[], _native.Source], reference: Callable[[], Any]
    ) -> None:
        self._open, self._reference = open_native, reference
        self._unread = [interruptibly(open_native)]
        self._length: int = self._unread[0].info()["frames"]
        super().__init__(self._unread[0])

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[Frame]:
        return self.frames()

    def frames(self, start: int = 0, stop: int | None = None, step: int = 1) -> Iterator[Frame]:
        """The frames at these positions, as in a slice. The others are not decoded."""
        positions = range(len(self))[start:stop:step]
        if step < 1:
            raise ValueError(f"frames are read forwards, so the step cannot be {step}")
        native = self._unread.pop() if self._unread else interruptibly(self._open)
        return _frames(native, positions)

    @cached_property
    def reference(self) -> Trajectory | None:
        """The reference poses, if it has any. They serve `evaluate`, and the tracker never sees them."""
        found = self._reference()
        return None if found is None else Trajectory(**found)


class Camera(Source):
    """A RealSense, which needs librealsense. Frames that are not taken in time are dropped.

    `size` and `rate_hz` are by default the nearest to 640x480 and 30 that work. With `stereo`, depth
    comes from the infrared pair. With a `bag`, the SDK plays that file in place of a device.
    """

    def __init__(
        self,
        serial: str | None = None,
        *,
        size: tuple[int, int] | None = None,
        rate_hz: int | None = None,
        imu: bool = True,
        emitter: bool = True,
        stereo: bool = False,
        bag: StrPath | None = None,
    ) -> None:
        request = {"serial": serial, "size": size and sides(size), "rate_hz": rate_hz, "bag": bag}
        streams = {"imu": imu, "emitter": emitter, "stereo": stereo}
        self._native = interruptibly(partial(_native.Source.camera, request | streams))
        super().__init__(self._native)

    def __iter__(self) -> Iterator[Frame]:
        return _frames(self._native, range(2**62))

    def close(self) -> None:
        """Stops the camera, and ends its frames."""
        self._native.close()

    def __enter__(self) -> "Camera":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _frames(native: _native.Source, positions: range) -> Iterator[Frame]:
    wanted = positions.start
    while wanted < positions.stop:
        try:
            position, fields = native.next_frame(wanted)
        except StopIteration:
            return
        pass_on_log()
        if position is not None and position >= wanted:
            wanted += positions.step
        if fields is None:
            continue
        fields["stamp_s"] = Stamp.from_ns(fields["stamp_s"])
        fields["imu"] = [ImuSample(Stamp.from_ns(ns), *rest) for ns, *rest in fields["imu"]]
        fields["odometry"] = [
            OdometrySample(Stamp.from_ns(ns), at) for ns, at in fields["odometry"]
        ]
        if isinstance(fields["depth"], tuple):
            fields["depth"] = StereoPair(*fields["depth"])
        yield Frame(**fields, position=position or 0)


def open(
    path: StrPath,
    *,
    intrinsics: Sequence[float] | None = None,
    depth_scale: float | None = None,
    calibration: Calibration | None = None,
    camera: str | None = None,
    colour_topic: str | None = None,
    depth_topic: str | None = None,
    stereo: bool = False,
    settings: SettingsLike = None,
) -> Recording:
    """Opens a data set's folder, a bag, or any other recording that `bundleflow replay` reads.

    `intrinsics` (fx, fy, cx, cy), `depth_scale`, a whole `calibration` or a `camera` model such as
    `d435` take the place of what it states. With `stereo`, frames have a pair in place of depth. Of the
    `settings`, only `depth.max_m` and a calibration matter here.
    """
    lens = None if intrinsics is None else lens_of(intrinsics)
    overrides = {
        "intrinsics": lens and (lens.fx, lens.fy, lens.cx, lens.cy),
        "depth_scale": depth_scale,
        "calibration": calibration and to_table(calibration),
        "camera": camera,
    }
    topics = (colour_topic, depth_topic, stereo)
    open_native = partial(_native.Source.open, path, overrides, native_settings(settings), topics)
    return Recording(open_native, partial(_native.reference, path))


def demo(size: tuple[int, int] = (640, 480)) -> Recording:
    """The generated room of `bundleflow demo`, with a walking figure, an IMU and exact reference poses."""

    def make() -> tuple[_native.Source, Any]:
        refuse_after_fork()
        return _native.Source.demo(sides(size))

    return Recording(lambda: make()[0], lambda: make()[1])
