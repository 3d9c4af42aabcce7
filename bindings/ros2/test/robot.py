"""The other side of the node's topics: a robot's drivers, and those who listen."""

import os
import signal
import subprocess
import sys
import threading
import time
from array import array
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeAlias

import bundleflow
import numpy as np
import rclpy
import yaml
from bundleflow import Frame, Intrinsics, Stamp, Trajectory
from bundleflow_ros.geometry import fill, header, nanoseconds, numbers
from bundleflow_ros.topics import latched, sensor
from diagnostic_msgs.msg import DiagnosticArray
from geometry_msgs.msg import PoseWithCovarianceStamped, TransformStamped
from nav_msgs.msg import Odometry
from rcl_interfaces.srv import SetParameters
from rclpy.executors import SingleThreadedExecutor
from rclpy.parameter import Parameter
from rclpy.qos import QoSProfile
from sensor_msgs.msg import CameraInfo, Image, Imu
from std_srvs.srv import Trigger
from tf2_msgs.msg import TFMessage

BASE_FROM_CAMERA = bundleflow.pose_matrix([0.2, 0.0, 0.4, 0.5, -0.5, 0.5, -0.5])
HANG_S = 60


@dataclass
class Clip:
    frames: list[Frame]
    calibration: bundleflow.Calibration
    reference: Trajectory
    imu: bundleflow.Imu | None = None

    def __getitem__(self, part: slice) -> "Clip":
        return replace(self, frames=self.frames[part])

    def halved(self) -> "Clip":
        def lens(own: Intrinsics) -> Intrinsics:
            return replace(own, fx=own.fx / 2, fy=own.fy / 2, cx=own.cx / 2, cy=own.cy / 2)

        old = self.calibration
        depth = old.depth and replace(old.depth, intrinsics=lens(old.depth.intrinsics))
        frames = [
            replace(own, rgb=own.rgb[::2, ::2].copy(), depth=own.depth[::2, ::2].copy())
            for own in self.frames
        ]
        calibration = bundleflow.Calibration(lens(old.colour), old.depth_units_per_metre, depth)
        return replace(self, frames=frames, calibration=calibration)

    def true_base(self, frame: Frame) -> np.ndarray:
        """In a level frame whose origin is the first pose."""
        poses = self.reference.poses @ np.linalg.inv(BASE_FROM_CAMERA)
        return np.linalg.inv(poses[0]) @ poses[frame.position]


def image(stamp_ns: int, frame_id: str, pixels: np.ndarray, encoding: str) -> Image:
    height, width = pixels.shape[:2]
    message = Image(
        header=header(stamp_ns, frame_id), height=height, width=width, encoding=encoding
    )
    message.step, message.data = pixels[0].nbytes, array("B", pixels.tobytes())
    return message


def info(of: Image, lens: Intrinsics) -> CameraInfo:
    message = CameraInfo(
        header=of.header, height=of.height, width=of.width, distortion_model="plumb_bob"
    )
    message.k, message.d = (
        [lens.fx, 0.0, lens.cx, 0.0, lens.fy, lens.cy, 0.0, 0.0, 1.0],
        lens.distortion,
    )
    return message


def transform(stamp_ns: int, parent: str, child: str, pose: np.ndarray) -> TransformStamped:
    message = TransformStamped(header=header(stamp_ns, parent), child_frame_id=child)
    fill(message.transform, pose)
    return message


def pose_of(message: Any) -> np.ndarray:
    return bundleflow.pose_matrix(numbers(getattr(message, "transform", None) or message.pose.pose))


def trajectory(messages: list[Any]) -> Trajectory:
    return Trajectory(
        [nanoseconds(own.header.stamp) for own in messages], [pose_of(own) for own in messages]
    )


class Robot:
    def __init__(
        self,
        folder: Path,
        parameters: dict[str, object],
        remap: tuple[str, ...] = (),
        best_effort: bool = False,
    ) -> None:
        (folder / "node.yaml").write_text(
            yaml.dump({"/**": {"ros__parameters": parameters or {"backend": "auto"}}})
        )
        arguments = [
            "--ros-args",
            "--params-file",
            folder / "node.yaml",
            *(it for own in remap for it in ("-r", own)),
        ]
        program = Path(sys.prefix, "lib/bundleflow_ros/tracker")
        self._log = folder / "node.log"
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                [program, *arguments],
                stderr=log,
                cwd=folder,
                env=os.environ | {"ROS_LOG_DIR": str(folder)},
            )
        self.node = rclpy.create_node("robot")
        self._qos = sensor(30, is_reliable=not best_effort)
        self._publishers: dict[str, Any] = {}
        self.heard: dict[str, list[Any]] = defaultdict(list)
        self.listen(Odometry, "/bundleflow/odometry")
        self.listen(DiagnosticArray, "/diagnostics")
        self._executor = SingleThreadedExecutor()
        self._executor.add_node(self.node)
        self._is_open = True
        self._thread = threading.Thread(target=self._spin)
        self._thread.start()

    def _spin(self) -> None:
        while self._is_open:
            self._executor.spin_once(0.05)

    def close(self, status: int = 0) -> None:
        """The node must end cleanly on Ctrl-C."""
        if not self._is_open:
            return
        self._is_open = False
        self._thread.join()
        self.node.destroy_node()
        self.process.send_signal(signal.SIGINT)
        self.process.wait(HANG_S)
        print(self.log)
        assert "Traceback" not in self.log and self.process.returncode == status

    @property
    def log(self) -> str:
        return self._log.read_text()

    @property
    def odometry(self) -> list[Odometry]:
        return self.heard["odometry"]

    def wait_for(self, holds: Callable[[], Any]) -> Any:
        end = time.monotonic() + HANG_S
        while not (found := holds()):
            assert time.monotonic() < end and self.process.poll() is None, self.log
            time.sleep(0.02)
        return found

    def wait_for_words(self, *words: str) -> None:
        """They must be in the diagnostics, and in the log."""

        def is_said() -> bool:
            said = [
                status.message for own in self.heard["diagnostics"][-2:] for status in own.status
            ]
            return any(all(word in text for word in words) for text in said)

        self.wait_for(is_said)
        assert all(word in self.log for word in words)

    def listen(self, kind: type, topic: str, qos: QoSProfile | int = 300) -> list[Any]:
        heard = self.heard[topic.rsplit("/", 1)[1]]
        self.node.create_subscription(kind, topic, heard.append, qos)
        return heard

    def publisher(
        self, kind: type, topic: str, qos: QoSProfile | None = None, is_matched: bool = True
    ) -> Any:
        if topic not in self._publishers:
            made = self._publishers[topic] = self.node.create_publisher(
                kind, topic, qos or self._qos
            )
            self.wait_for(
                lambda: (
                    made.get_subscription_count()
                    if is_matched
                    else self.node.count_subscribers(topic)
                )
            )
        return self._publishers[topic]

    def publish(self, topic: str, message: Any) -> None:
        self.publisher(type(message), topic).publish(message)

    def unplug(self) -> None:
        for topic in [own for own in self._publishers if own.startswith(("/color", "/depth"))]:
            self.node.destroy_publisher(self._publishers.pop(topic))

    def call(self, kind: Any, service: str, **request: object) -> Any:
        client = self.node.create_client(kind, f"/bundleflow/{service}")
        assert client.wait_for_service(HANG_S), self.log
        future = client.call_async(kind.Request(**request))
        self.wait_for(future.done)
        return future.result()

    def trigger(self, service: str) -> Trigger.Response:
        return self.call(Trigger, service)

    def set(self, name: str, value: object) -> Any:
        parameters = [Parameter(name, value=value).to_parameter_msg()]
        return self.call(SetParameters, "set_parameters", parameters=parameters).results[0]

    def set_pose(self, pose: np.ndarray, frame: str = "map") -> None:
        message = PoseWithCovarianceStamped(header=header(0, frame))
        fill(message.pose.pose, pose)
        self.publish("/initialpose", message)
        self.publisher(PoseWithCovarianceStamped, "/initialpose").wait_for_all_acked()
        time.sleep(0.3)

    def mount(self, clip: Clip) -> None:
        links = [transform(0, "base_link", "colour_optical", BASE_FROM_CAMERA)]
        if depth := clip.calibration.depth:
            half = np.array(depth.rotation_rad) / 2
            angle = np.linalg.norm(half)
            pose = [*depth.translation_m, *half * np.sinc(angle / np.pi), np.cos(angle)]
            links.append(
                transform(0, "colour_optical", "depth_optical", bundleflow.pose_matrix(pose))
            )
        if clip.imu:
            links.append(
                transform(
                    0, "colour_optical", "imu", bundleflow.pose_matrix(clip.imu.colour_from_imu)
                )
            )
        self.publisher(TFMessage, "/tf_static", latched()).publish(TFMessage(transforms=links))

    def messages(
        self, clip: Clip, frame: Frame, floats: bool = False, late_s: float = 0
    ) -> dict[str, Any]:
        """Depth is in millimetres or in metres."""
        stamp_ns, calibration = frame.stamp_s.ns, clip.calibration
        colour = image(stamp_ns, "colour_optical", frame.rgb, "rgb8")
        metres = frame.depth / np.float32(calibration.depth_units_per_metre)
        pixels = (
            np.where(metres > 0, metres, np.nan)
            if floats
            else np.rint(1000 * metres).astype(np.uint16)
        )
        depth_ns = stamp_ns + round(1e9 * (frame.depth_delay_s + late_s))
        depth_frame = "depth_optical" if calibration.depth else "colour_optical"
        depth = image(depth_ns, depth_frame, pixels, "32FC1" if floats else "16UC1")
        infos = {"/color/camera_info": info(colour, calibration.colour)}
        if calibration.depth:
            infos["/depth/camera_info"] = info(depth, calibration.depth.intrinsics)
        return infos | {"/color/image": colour, "/depth/image": depth}

    def play(
        self,
        clip: Clip,
        *,
        keeps_rate: bool = False,
        also: Callable[[Frame], None] | None = None,
        **options: Any,
    ) -> None:
        """Publishes at the clip's own rate. Unless it `keeps_rate`, it slows down for a busy node."""
        self.mount(clip)
        prepared = [self.messages(clip, frame, **options) for frame in clip.frames]
        for topic, message in prepared[0].items():
            self.publisher(type(message), topic)
        self.wait_for(lambda: self.heard["diagnostics"])
        self.wait_for(
            lambda: all(self._is_matched(topic) for topic in ("/color/image", "/depth/image"))
        )
        due_s, before, unanswered = time.monotonic(), clip.frames[0], []
        for frame, messages in zip(clip.frames, prepared, strict=True):
            due_s, before = due_s + frame.stamp_s - before.stamp_s, frame
            time.sleep(max(0, due_s - time.monotonic()))
            if not keeps_rate:
                self._await_answer(unanswered)
                due_s, unanswered = time.monotonic(), [*unanswered[-1:], frame.stamp_s.ns]
            if also:
                also(frame)
            for topic, message in messages.items():
                self.publish(topic, message)
        self._await_answer(unanswered[-1:] * 2)
        count = None
        while count != len(self.odometry):
            count = len(self.odometry)
            time.sleep(0.4)

    def _await_answer(self, stamps_ns: list[int]) -> None:
        """Gives a node that is tracking a moment to answer the older of two frames."""
        end = time.monotonic() + 0.3
        while len(stamps_ns) == 2 and self.odometry and time.monotonic() < end:
            if nanoseconds(self.odometry[-1].header.stamp) in stamps_ns:
                return
            time.sleep(0.002)

    def _is_matched(self, topic: str) -> bool:
        asked = [
            own.qos_profile.reliability for own in self.node.get_subscriptions_info_by_topic(topic)
        ]
        return (
            asked == [self._qos.reliability]
            and self._publishers[topic].get_subscription_count() > 0
        )

    def publish_imu(self, frame: Frame) -> None:
        for stamp_s, gyro, accel in frame.imu:
            message = Imu(header=header(stamp_s.ns, "imu"))
            turn, force = message.angular_velocity, message.linear_acceleration
            turn.x, turn.y, turn.z, force.x, force.y, force.z = *gyro, *accel
            self.publish("/imu", message)


Start: TypeAlias = Callable[..., Robot]


def later(clip: Clip, seconds: float) -> Clip:
    stamped = [
        replace(own, stamp_s=Stamp.from_ns(own.stamp_s.ns + round(seconds * 1e9)))
        for own in clip.frames
    ]
    return replace(clip, frames=stamped)
