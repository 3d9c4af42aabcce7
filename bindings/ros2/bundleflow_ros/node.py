"""The node, which joins the parts.

inputs -> session (the tracker) -> frames (REP 105) -> outputs, map_outputs and health
"""

import logging
import os
import signal
import sys
import threading
from collections.abc import Callable
from functools import partial
from pathlib import Path

import bundleflow
import rclpy
from geometry_msgs.msg import PoseWithCovarianceStamped, TransformStamped
from rclpy.clock import Clock, ClockType
from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node
from rclpy.qos import QoSProfile
from rclpy.signals import SignalHandlerOptions
from std_srvs.srv import Trigger
from tf2_msgs.msg import TFMessage

from .frames import Placed
from .geometry import numbers
from .health import Health
from .inputs import Inputs
from .map_outputs import MapOutputs
from .outputs import Outputs
from .parameters import Parameters
from .session import Session
from .topics import Topic, latched
from .transforms import Transforms


class TrackerNode:
    """Adds the tracker to a node. Spin that on one thread, and `close` this before ROS is shut down."""

    def __init__(self, node: Node) -> None:
        self._node = node
        parameters = self._parameters = Parameters(node)
        health = self._health = Health(node, parameters.backend.device)
        self._log = _Forward(health.warn)
        self._transforms = Transforms()
        self._static_links: dict[str, TransformStamped] = {}
        self._session = Session(parameters, self._on_report, health.warn)
        if parameters["map_file"]:
            self._session.load_map(self._path("map_file"))
        elif parameters["localize_only"]:
            health.warn("`localize_only` does nothing until a map is loaded")
        logging.getLogger("bundleflow").addHandler(self._log)
        self._outputs = Outputs(node, parameters, self._transforms, health.warn)
        self._inputs = Inputs(node, parameters, self._transforms, self._session, health)
        self._tf = Topic(
            node,
            TFMessage,
            "/tf",
            partial(self._take_tf, False),
            QoSProfile(depth=400),
            is_polled=True,
        )
        self._static = Topic(
            node, TFMessage, "/tf_static", partial(self._take_tf, True), latched(100)
        )
        self._poses = Topic(
            node, PoseWithCovarianceStamped, "initialpose", self._take_pose, QoSProfile(depth=1)
        )
        services = {"reset": self._reset, "save_map": self._save_map, "load_map": self._load_map}
        for name, service in services.items():
            node.create_service(Trigger, f"~/{name}", partial(_serve, service))
        # Under `use_sim_time`, the node's own clock stands still exactly when there is most to say.
        for period_s, work in (0.2, self._tend), (1.0, self._check):
            node.create_timer(period_s, work, clock=Clock(clock_type=ClockType.STEADY_TIME))
        self._map_outputs = MapOutputs(node, parameters, self._session.volume, health.warn)
        node.get_logger().info(f"running on {parameters.backend.device}")

    def close(self) -> bool:
        """Returns false if the map was to be saved, and could not be."""
        self._map_outputs.close()
        said = Trigger.Response(success=True)
        if self._parameters["save_map_on_exit"]:
            _serve(self._save_map, None, said)
            if said.success:
                self._node.get_logger().info(said.message)
            else:
                self._node.get_logger().error(f"the map is not saved: {said.message}")
        self._session.close()
        logging.getLogger("bundleflow").removeHandler(self._log)
        return bool(said.success)

    def _on_report(self, report: bundleflow.Report, placed: Placed | None) -> None:
        self._health.note(report, placed)
        if placed:
            self._tf.poll()
            self._outputs.publish(report, placed, self._inputs.camera_frame)
            if placed.map_from_base is not None:
                self._map_outputs.add_pose(report.stamp_ns, placed.map_from_base)

    def _take_tf(self, is_static: bool, message: TFMessage) -> None:
        for transform in message.transforms:
            if is_static:
                self._static_links[transform.child_frame_id] = transform
            if not self._outputs.is_own(transform):
                self._transforms.add(transform, is_static=is_static)

    def _take_pose(self, message: PoseWithCovarianceStamped) -> None:
        frame = self._parameters["map_frame"]
        if message.header.frame_id.lstrip("/") not in ("", frame):
            raise ValueError(f"it is in `{message.header.frame_id}`, but must be in `{frame}`")
        self._session.set_pose(bundleflow.pose_matrix(numbers(message.pose.pose)))
        self._map_outputs.clear_path()

    def _tend(self) -> None:
        self._tf.poll()
        self._inputs.tend()

    def _check(self) -> None:
        obstacles, counts = self._inputs.check()
        if any("tf does not join" in own for own in obstacles) and not self._static.count:
            obstacles += filter(None, [self._static.why_silent()])
        # A fixed rival is told of for as long as it stands.
        for link in self._static_links.values():
            self._outputs.is_own(link)
        if fault := self._poses.take_fault():
            self._health.warn(fault)
        if self._node.get_parameter("use_sim_time").value and not self._node.count_publishers(
            "/clock"
        ):
            self._health.warn(
                "`use_sim_time` is set, but nobody publishes /clock; play a bag with --clock"
            )
        self._health.publish(obstacles, counts)

    def _path(self, parameter: str) -> Path:
        if not self._parameters[parameter]:
            raise ValueError(f"set the parameter `{parameter}` first")
        return Path(os.path.expanduser(self._parameters[parameter])).absolute()

    def _reset(self) -> str:
        self._session.reset()
        self._map_outputs.clear_path()
        return "the next frame is the first"

    def _save_map(self) -> str:
        paths = self._session.save_map(self._path("save_map_file"))
        return f"saved {', '.join(map(str, paths))}"

    def _load_map(self) -> str:
        if not self._parameters["map_file"]:
            self._session.unload_map()
            return "`map_file` is empty, so no map is loaded"
        path = self._path("map_file")
        self._session.load_map(path)
        self._map_outputs.clear_path()
        return f"loaded {path}"


class _Forward(logging.Handler):
    def __init__(self, warn: Callable[[str], None]) -> None:
        super().__init__(logging.WARNING)
        self._warn = warn

    def emit(self, record: logging.LogRecord) -> None:
        self._warn(record.getMessage())


def _serve(work: Callable[[], str], _: object, response: Trigger.Response) -> Trigger.Response:
    try:
        response.success, response.message = True, work()
    except (ValueError, OSError, bundleflow.Error) as error:
        response.success, response.message = False, str(error)
    return response


def main() -> None:
    # ROS's own handlers would shut it down while the other threads still publish.
    rclpy.init(signal_handler_options=SignalHandlerOptions.NO)
    is_stopping = threading.Event()
    for number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
        signal.signal(number, lambda *_: is_stopping.set())
    node = rclpy.create_node("bundleflow")
    try:
        tracker = TrackerNode(node)
    except (ValueError, OSError, bundleflow.Error) as error:
        node.get_logger().fatal(str(error))
        sys.exit(1)
    executor = SingleThreadedExecutor()
    executor.add_node(node)
    try:
        while not is_stopping.is_set():
            executor.spin_once(0.2)
    finally:
        is_saved = tracker.close()
    rclpy.shutdown()
    sys.exit(0 if is_saved else 1)


if __name__ == "__main__":
    main()
