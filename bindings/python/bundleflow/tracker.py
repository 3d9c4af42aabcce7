"""Tracking."""

import math
import time
from collections.abc import Sequence
from concurrent.futures import Future
from functools import partial
from pathlib import Path
from typing import Literal

from . import _arrays, _native
from ._arrays import Floats, Image, PoseLike, any_pose
from ._calls import in_background, interruptibly, refuse_after_fork, result_of_work
from .calibration import Calibration, Imu, Intrinsics, lens_of, to_table
from .dense import Volume
from .reports import Report, Result, report_of, result_of
from .setup import Backend, SettingsLike, StrPath, backend_of, native_settings
from .sources import Camera, Frame, Source
from .stamp import Stamp, nanoseconds

# Ctrl-C is seen at least this often while waiting.
_PATIENCE_S = 0.1
_LEAST_FLOAT_SCALE = 100


class Tracker:
    """Tracks an RGB-D camera, and maps what it sees. Any thread may call it.

    Describe the camera by a `source`, by `intrinsics`, `size` and `depth_scale`, or by a `calibration`
    and `size`. Leaving a `with` block finishes the run.

    Args:
        source: A recording or a camera, whose calibration, IMU and preset of settings are taken.
        intrinsics: The colour camera's fx, fy, cx and cy. Depth is registered to it.
        size: The width and height of colour.
        depth_scale: The steps of uint16 depth in a metre; by default 1000.
        calibration: For a depth camera of its own, or known timing.
        backend: `auto`, `cpu`, `cuda`, `cuda:N`, or a `Backend`.
        settings: Values by `table.key`, or a TOML file.
        imu: How the IMU of `push_imu` is mounted.
        base_from_camera: The colour camera's pose on the robot. All poses are then the base's.
        wheels_from_camera: The same on the base of `push_odometry`, if that is another.
        world: `camera` is the first camera's frame. `level` has z up.
        map: A saved map, or a run's folder, to begin in. It is only read.
        localize_only: Leave that map as it is, and give no pose until the camera is found in it.
        start_near: About where the base is in that map, to decide between places that look alike.
        save_map: A file that the map is written to, now and then and at the end.
        ignore: A mask of the colour image, whose pixels that are not zero are never used.
        masks: Put the mask of what moves in each report.
        dense: Keep the dense map, for `volume`.
        realtime: `push` never waits, and frames that there is no time for are `dropped`. The run
            then does not repeat. It is the default for a `Camera`.
    """

    backend: Backend
    calibration: Calibration
    size: tuple[int, int]

    def __init__(
        self,
        source: Source | None = None,
        *,
        intrinsics: Intrinsics | Sequence[float] | None = None,
        size: tuple[int, int] | None = None,
        depth_scale: float | None = None,
        calibration: Calibration | None = None,
        backend: Backend | str = "auto",
        settings: SettingsLike = None,
        imu: Imu | None = None,
        base_from_camera: PoseLike | None = None,
        wheels_from_camera: PoseLike | None = None,
        world: Literal["camera", "level"] = "camera",
        map: StrPath | None = None,
        localize_only: bool = False,
        start_near: PoseLike | None = None,
        save_map: StrPath | None = None,
        ignore: Image | None = None,
        masks: bool = False,
        dense: bool = False,
        realtime: bool | None = None,
    ) -> None:
        self.calibration, self.size = _camera(source, intrinsics, size, depth_scale, calibration)
        if world not in ("camera", "level"):
            raise ValueError(f"the world is {world!r}, but must be camera or level")
        _check_maps(map, localize_only, start_near, save_map)
        if not isinstance(imu, Imu | None):
            raise TypeError("imu must be an Imu, as in Imu(colour_from_imu)")
        if source is not None:
            imu = imu or source.imu
            if wheels_from_camera is None:
                wheels_from_camera = source.wheels_from_camera
        options = {
            "realtime": isinstance(source, Camera) if realtime is None else bool(realtime),
            "masks": bool(masks),
            "dense": bool(dense),
            "level": world == "level",
            "map": map,
            "localize_only": bool(localize_only),
            "start_near": any_pose(start_near, "start_near"),
            "save_map": save_map,
            "ignore": None
            if ignore is None
            else _arrays.packed(_arrays.plane(ignore, "ignore"), bool),
            "base_from_camera": any_pose(base_from_camera, "base_from_camera"),
            "wheels_from_camera": any_pose(wheels_from_camera, "wheels_from_camera"),
            "imu": imu and (any_pose(imu.colour_from_imu, "colour_from_imu"), imu.noise),
        }
        chosen = native_settings(settings, None if source is None else source.camera)
        self.backend = backend_of(backend)
        table, device = to_table(self.calibration), self.backend._native
        self._native = interruptibly(
            partial(_native.Tracker, table, self.size, device, chosen, options)
        )
        self._finishing: Future[Result] | None = None

    def track(
        self, stamp_s: float | Frame, rgb: Image | None = None, depth: Image | None = None
    ) -> Report:
        """Tracks a frame and returns its report. Stamps must increase.

        `rgb` is HxWx3 uint8, or grey. `depth` is HxW uint16, floats in metres or a `StereoPair`, where
        0 and NaN mean missing. One of them may be `None`. A `Frame` in place of all three also brings
        its IMU and wheels. The arrays are copied, so they can be used again at once.
        """
        refuse_after_fork()
        report = None
        if isinstance(stamp_s, float):
            report = self._native.track_if_plain(nanoseconds(stamp_s), rgb, depth)
        return report_of(report or self._native.track(*self._take(stamp_s, rgb, depth)))

    def push(
        self, stamp_s: float | Frame, rgb: Image | None = None, depth: Image | None = None
    ) -> None:
        """As `track`, but the report comes from `poll` or `wait`, so that frames overlap."""
        self._native.push(*self._take(stamp_s, rgb, depth))

    def poll(self, timeout_s: float = 0.0) -> Report | None:
        """The next report of a pushed frame, if it comes in time. Another thread may push meanwhile."""
        if math.isnan(timeout_s):
            raise ValueError("timeout_s is NaN")
        end = time.monotonic() + timeout_s
        while True:
            left_s = max(end - time.monotonic(), 0.0)
            if report := self._native.poll(min(left_s, _PATIENCE_S)):
                return report_of(report)
            if left_s <= _PATIENCE_S:
                return None

    def wait(self) -> Report | None:
        """Waits for the next report. There is none once every frame has had its own."""
        report = self._native.wait()
        return None if report is None else report_of(report)

    def push_imu(
        self,
        stamp_s: float,
        gyro_rad_per_s: Sequence[float] | None = None,
        accel_m_per_s2: Sequence[float] | None = None,
    ) -> None:
        """Hands over a reading. Push those up to a frame's stamp before the frame."""
        self._native.push_imu(nanoseconds(stamp_s), gyro_rad_per_s, accel_m_per_s2)

    def push_odometry(self, stamp_s: float, odometry_from_base: PoseLike) -> None:
        """Likewise hands over a pose of the robot's own odometry. It needs `base_from_camera`."""
        pose = _arrays.pose(odometry_from_base, "odometry_from_base")
        self._native.push_odometry(nanoseconds(stamp_s), pose)

    def latest_odometry(self) -> tuple[Stamp, Floats] | None:
        """The odometry's pose at the newest reading of the IMU, while that is being fused."""
        latest = self._native.latest_odometry()
        return None if latest is None else (Stamp.from_ns(latest[0]), latest[1])

    @property
    def missed_reports(self) -> int:
        """How many reports were dropped, since 256 MiB of them had not been taken."""
        return self._native.missed_reports()

    def volume(self) -> Volume:
        """The dense map now, or after `finish` that of the final poses. It needs `dense=True`."""
        return Volume(self._native.volume())

    def save_map(self, path: StrPath) -> None:
        """Writes the map as it is now, in place of any file that is there, and goes on."""
        result_of_work(in_background(partial(self._native.save_map, path), must_end=True))

    def reset(self) -> Result:
        """Finishes the run, and begins another, whose first frame may have any stamp."""
        return result_of(result_of_work(in_background(self._native.reset, must_end=True)))

    def finish(self) -> Result:
        """Optimises the whole map and returns the final poses. A second call returns the same.

        If a stage failed or the map could not be saved, it raises an `Error` that has the `result`.
        """
        refuse_after_fork()
        if self._finishing is None:
            self._finishing = in_background(lambda: result_of(self._native.finish()), must_end=True)
        return result_of_work(self._finishing)

    def __enter__(self) -> "Tracker":
        return self

    def __exit__(self, *_: object) -> None:
        if self._finishing is None or not self._finishing.done():
            self.finish()

    def _take(
        self, stamp_s: float | Frame, rgb: Image | None, depth: Image | None
    ) -> tuple[int, _arrays.Images]:
        refuse_after_fork()
        if not isinstance(stamp_s, Frame):
            return nanoseconds(stamp_s), self._checked(_arrays.images(rgb, depth))
        frame = stamp_s
        if rgb is not None or depth is not None:
            raise TypeError("give a Frame, or a stamp with images, but not both")
        images = _arrays.images(frame.rgb, frame.depth, frame.depth_delay_s, frame.confidence)
        for reading in frame.imu:
            self.push_imu(*reading)
        for sample in frame.odometry:
            self.push_odometry(*sample)
        return nanoseconds(frame.stamp_s), self._checked(images)

    def _checked(self, images: _arrays.Images) -> _arrays.Images:
        scale = self.calibration.depth_units_per_metre
        if images.depth_m is not None and scale < _LEAST_FLOAT_SCALE:
            raise ValueError(
                f"floats are metres, and depth_scale={scale:g} would round them to {1 / scale:g} m; leave it out"
            )
        return images


def _check_maps(
    saved: StrPath | None,
    localize_only: bool,
    start_near: PoseLike | None,
    save_map: StrPath | None,
) -> None:
    if start_near is not None and saved is None:
        raise ValueError("start_near is a place in a saved map: set `map`")
    if save_map is not None and localize_only:
        raise ValueError("localize_only makes no map, so leave save_map out")
    if save_map is not None and (Path(save_map).is_dir() or not Path(save_map).parent.is_dir()):
        raise ValueError(f"save_map must name a file in a folder that exists, not {save_map}")


def _camera(
    source: Source | None,
    intrinsics: Intrinsics | Sequence[float] | None,
    size: tuple[int, int] | None,
    depth_scale: float | None,
    calibration: Calibration | None,
) -> tuple[Calibration, tuple[int, int]]:
    has_parts = intrinsics is not None or depth_scale is not None
    if isinstance(source, Source) and not has_parts and size is None:
        return calibration or source.calibration, source.size
    if source is None and size is not None:
        if calibration is not None and not has_parts:
            return calibration, _arrays.sides(size)
        if calibration is None and intrinsics is not None:
            scale = 1000.0 if depth_scale is None else depth_scale
            return Calibration(lens_of(intrinsics), scale), _arrays.sides(size)
    raise TypeError(
        "give one of: a source from bundleflow.open; intrinsics=, size= and depth_scale=; "
        "or calibration= and size="
    )
