"""The subscriptions, from messages to frames that are pushed."""

import time
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import TypeAlias

import bundleflow
import numpy as np
from bundleflow import Stamp
from bundleflow.messages import ImageMessage
from nav_msgs.msg import Odometry
from rclpy.node import Node
from sensor_msgs.msg import CameraInfo, CompressedImage, Image, Imu

from .geometry import nanoseconds, numbers
from .health import Health
from .pairing import Pairing, Stream
from .parameters import Parameters
from .rig import NotReady, Rig, View, find_rig
from .session import Session
from .topics import SILENCE_S, Topic, sensor
from .transforms import Transforms

# Time has jumped back if so many frames in a row are this far behind the last. Others are only late.
JUMP_FRAMES, JUMP_NS = 2, 500_000_000
# The first run waits this long for an IMU or wheels that are advertised, to have their mounts.
PATIENCE_S = 1.0
# Lenses and mounts are read again this often, and a start that failed is tried again.
RECHECK_S = 1.0


# The frame and the size of colour, and of depth.
Shapes: TypeAlias = list[tuple[str, tuple[int, int]]]


class Camera:
    """The images of colour or of depth, and their camera_info."""

    def __init__(
        self, node: Node, name: str, take: Callable[[ImageMessage], None], is_reliable: bool
    ) -> None:
        transport = node.resolve_topic_name(f"{name}/image").rsplit("/", 1)[1]
        self._is_compressed = transport in ("compressed", "compressedDepth", "zstd")
        kind, qos = (
            CompressedImage if self._is_compressed else Image,
            sensor(10, is_reliable=is_reliable),
        )

        def take_image(cdr: bytes) -> None:
            take(ImageMessage(cdr, is_compressed=self._is_compressed))

        self.images = Topic(node, kind, f"{name}/image", take_image, qos, raw=True)
        self.infos = Topic(
            node, CameraInfo, f"{name}/camera_info", self._take_info, qos, raw=True, is_polled=True
        )
        self._info: bytes | None = None
        self._counts: deque[tuple[int, int]] = deque(maxlen=4)

    def why_lossy(self) -> str | None:
        """A driver sends a camera_info with each image, and that is too small to be lost."""
        self._counts.append((self.images.count, self.infos.count))
        images, infos = np.subtract(self._counts[-1], self._counts[0])
        if infos < 20 or images > 0.7 * infos:
            return None
        return (
            f"{self.images.name} has far fewer messages than its camera_info; if they are being lost, "
            "publish them reliably with `reliability` at auto, or enlarge the buffers of DDS"
        )

    def _take_info(self, cdr: bytes) -> None:
        self._info = cdr

    def view(self, frame: str, size: tuple[int, int]) -> View:
        topic = self.images.name.rsplit("/", 1)[0] if self._is_compressed else self.images.name
        return View(topic, frame, size, self.infos.name, self._info)


class Inputs:
    def __init__(
        self,
        node: Node,
        parameters: Parameters,
        transforms: Transforms,
        session: Session,
        health: Health,
    ) -> None:
        self._node, self._parameters, self._transforms = node, parameters, transforms
        self._session, self._health = session, health
        self._pairing, is_reliable = Pairing(), parameters["reliability"] == "reliable"
        self._colour = Camera(
            node, "color", partial(self._take_image, self._pairing.colour), is_reliable
        )
        self._depth = Camera(
            node, "depth", partial(self._take_image, self._pairing.depth), is_reliable
        )
        qos = sensor(400, is_reliable=is_reliable)
        self._imu = Topic(node, Imu, "imu", self._take_imu, qos, is_polled=True)
        self._wheels = Topic(
            node, Odometry, "wheel_odometry", self._take_wheels, qos, is_polled=True
        )
        self._imu_frame: str | None = None
        self._wheels_frame: str | None = None
        self.camera_frame = ""
        # The images' frames and sizes, and the revision of the parameters, as last seen and as running.
        self._seen: object = None
        self._running: object = None
        self._checked_s = -RECHECK_S
        self._first_s: float | None = None
        self._paired_s = time.monotonic()
        self._last_ns: int | None = None
        self._obstacle: str | None = None
        self._pushed = self._old_frames = 0

    def tend(self) -> None:
        """Call it a few times a second, for when no frames come."""
        self._poll()
        # Without resending, DDS at its defaults loses most messages of a megabyte.
        if self._parameters["reliability"] == "auto":
            self._colour.images.match_reliability()
            self._depth.images.match_reliability()

    def _poll(self) -> None:
        for topic in self._colour.infos, self._depth.infos, self._imu, self._wheels:
            topic.poll()

    def check(self) -> tuple[list[str], dict[str, int]]:
        """Returns what keeps frames from being tracked, and how many messages have come."""
        cameras = self._colour, self._depth
        topics = [
            *(it for own in cameras for it in (own.images, own.infos)),
            self._imu,
            self._wheels,
        ]
        for camera in cameras:
            camera.infos.ask_for_latched()
        optional = (
            own.why_silent()
            for own in (self._imu, self._wheels)
            if own.count or own.has_publisher()
        )
        losses = (own.why_lossy() for own in cameras)
        for text in filter(None, [*optional, *losses, *(own.take_fault() for own in topics)]):
            self._health.warn(text)
        obstacles = [own.images.why_silent() for own in cameras]
        if not any(obstacles) and time.monotonic() - self._paired_s > SILENCE_S:
            obstacles.append(self._pairing.why_unpaired())
        if self._obstacle:
            awaited = (
                own.infos
                for own in cameras
                if own.infos.name in self._obstacle and not own.infos.count
            )
            obstacles.append(next(filter(None, map(Topic.why_silent, awaited)), self._obstacle))
        counts = {own.name: own.count for own in topics}
        counts |= {"refused": sum(own.refused for own in topics), "frames": self._pushed}
        return list(filter(None, obstacles)), counts

    def _take_image(self, stream: Stream, image: ImageMessage) -> None:
        pair = self._pairing.add(stream, image, self._parameters["max_skew_s"])
        if pair is None:
            return
        colour, depth = pair
        step_ns = None if self._last_ns is None else colour.stamp_s.ns - self._last_ns
        self._old_frames = (
            self._old_frames + 1 if step_ns is not None and step_ns <= -JUMP_NS else 0
        )
        if step_ns is not None and step_ns <= 0 and self._old_frames < JUMP_FRAMES:
            return
        self._poll()
        self._paired_s = time.monotonic()
        frame = self._decode(colour, depth)
        if frame is None:
            return
        if step_ns is not None and step_ns < 0:
            self._health.warn("time has jumped back, so tracking begins again, in the map so far")
            self._running = self._seen = self._last_ns = None
        images = (colour, frame.rgb), (depth, frame.depth)
        shapes = [(image.frame_id, (pixels.shape[1], pixels.shape[0])) for image, pixels in images]
        if tracker := self._tracker_for(shapes):
            tracker.push(frame)
            self._last_ns, self.camera_frame = colour.stamp_s.ns, colour.frame_id
            self._pushed += 1

    def _decode(self, colour: ImageMessage, depth: ImageMessage) -> bundleflow.Frame | None:
        topic = self._colour.images
        try:
            rgb = colour.rgb()
            topic = self._depth.images
            steps = depth.depth(self._parameters["depth_scale"])
        except ValueError as error:
            topic.refuse(error)
            return None
        return bundleflow.Frame(
            colour.stamp_s, rgb, steps, (depth.stamp_s.ns - colour.stamp_s.ns) / 1e9
        )

    def _tracker_for(self, shapes: Shapes) -> bundleflow.Tracker | None:
        """Starts the tracker, or starts it again, if these images need that."""
        wanted, now_s = (shapes, self._parameters.revision), time.monotonic()
        is_settled = self._runs(wanted) or self._obstacle is not None
        if wanted != self._seen or now_s - self._checked_s >= RECHECK_S or not is_settled:
            self._seen, self._checked_s, self._obstacle = wanted, now_s, None
            try:
                self._follow(self._find_rig(shapes), wanted, now_s)
            except (NotReady, ValueError, bundleflow.Error) as error:
                if self._runs(wanted):
                    self._health.warn(str(error))
                elif not isinstance(error, NotReady) or self._has_waited(now_s):
                    self._obstacle = str(error)
        return self._session.tracker if self._runs(wanted) else None

    def _runs(self, wanted: object) -> bool:
        session = self._session
        return session.tracker is not None and not session.has_failed and wanted == self._running

    def _follow(self, rig: Rig, wanted: object, now_s: float) -> None:
        running = self._session.rig if self._runs(wanted) else None
        if running is None and self._awaits_sensor(rig, now_s):
            return
        if running is None or rig.needs_restart(running):
            self._session.start(rig)
            self._running = wanted
            self._health.begin_run()
            aligned = "unaligned" if rig.calibration.depth else "aligned"
            self._node.get_logger().info(
                f"tracking {rig.size[0]}x{rig.size[1]} with {aligned} depth"
            )
        elif not np.allclose(rig.base_from_camera, running.base_from_camera, atol=0.01):
            self._health.warn(
                "the camera has moved on the base; make `base_frame` one that is fixed to it"
            )
        for text in rig.warnings:
            self._health.warn(text)

    def _find_rig(self, shapes: Shapes) -> Rig:
        return find_rig(
            self._colour.view(*shapes[0]),
            self._depth.view(*shapes[1]),
            self._transforms,
            self._parameters["depth_scale"],
            base_frame=self._parameters["base_frame"],
            imu_frame=self._imu_frame,
            wheels_frame=self._wheels_frame,
        )

    def _has_waited(self, now_s: float) -> bool:
        self._first_s = self._first_s or now_s
        return now_s - self._first_s > PATIENCE_S

    def _awaits_sensor(self, rig: Rig, now_s: float) -> bool:
        mounts = (self._imu, rig.camera_from_imu), (self._wheels, rig.wheels_from_camera)
        is_missing = any(mount is None and topic.has_publisher() for topic, mount in mounts)
        return not self._has_waited(now_s) and is_missing

    def _take_imu(self, message: Imu) -> None:
        self._imu_frame, stamp_ns = message.header.frame_id, nanoseconds(message.header.stamp)
        parts = (
            (message.angular_velocity, message.angular_velocity_covariance),
            (message.linear_acceleration, message.linear_acceleration_covariance),
        )
        # A covariance that begins with -1 marks a part that the sensor lacks.
        gyro, accel = (None if marks[0] == -1 else (own.x, own.y, own.z) for own, marks in parts)
        if tracker := self._tracker_at(stamp_ns):
            tracker.push_imu(Stamp.from_ns(stamp_ns), gyro, accel)

    def _take_wheels(self, message: Odometry) -> None:
        self._wheels_frame = message.child_frame_id or self._parameters["base_frame"]
        stamp_ns, rig = nanoseconds(message.header.stamp), self._session.rig
        if rig and rig.wheels_from_camera is not None and (tracker := self._tracker_at(stamp_ns)):
            tracker.push_odometry(Stamp.from_ns(stamp_ns), numbers(message.pose.pose))

    def _tracker_at(self, stamp_ns: int) -> bundleflow.Tracker | None:
        is_streaming = time.monotonic() - self._paired_s < 0.2
        if (
            is_streaming
            and self._last_ns is not None
            and abs(stamp_ns - self._last_ns) > 4 * JUMP_NS
        ):
            raise ValueError(
                "its stamp is seconds from those of the images; stamp both by one clock"
            )
        return None if self._session.has_failed else self._session.tracker
