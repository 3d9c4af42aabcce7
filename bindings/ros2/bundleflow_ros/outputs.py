"""What is published for each frame."""

from array import array
from collections.abc import Callable

import numpy as np
from builtin_interfaces.msg import Duration
from bundleflow import MovingObject, Report
from geometry_msgs.msg import Point, PoseWithCovarianceStamped, TransformStamped, Vector3
from nav_msgs.msg import Odometry
from rclpy.node import Node
from sensor_msgs.msg import Image
from std_msgs.msg import ColorRGBA, Header
from tf2_msgs.msg import TFMessage
from visualization_msgs.msg import Marker, MarkerArray

from .frames import Placed
from .geometry import Matrix, fill, header, inverse, nanoseconds
from .parameters import Parameters
from .transforms import Transforms

MARKER_LIFETIME = Duration(nanosec=500_000_000)


class Outputs:
    def __init__(
        self,
        node: Node,
        parameters: Parameters,
        transforms: Transforms,
        warn: Callable[[str], None],
    ) -> None:
        self._parameters, self._transforms, self._warn = parameters, transforms, warn
        self._odometry = node.create_publisher(Odometry, "~/odometry", 30)
        self._pose = node.create_publisher(PoseWithCovarianceStamped, "~/pose", 30)
        self._tf = node.create_publisher(TFMessage, "/tf", 100)
        self._objects = node.create_publisher(MarkerArray, "~/objects", 5)
        self._mask = node.create_publisher(Image, "~/mask", 2)
        # The latest of our transforms. It is replaced and never changed, since two threads use it.
        self._sent: list[tuple[str, int]] = []

    def publish(self, report: Report, placed: Placed, camera_frame: str) -> None:
        self._publish_odometry(report, placed)
        self._publish_transforms(report.stamp_ns, placed)
        if placed.map_from_base is not None and placed.map_covariance is not None:
            pose = PoseWithCovarianceStamped(header=self._header(report.stamp_ns, "map_frame"))
            fill(pose.pose.pose, placed.map_from_base)
            pose.pose.covariance = placed.map_covariance.ravel()
            self._pose.publish(pose)
        if report.pose is not None and self._objects.get_subscription_count():
            stamped = self._header(report.stamp_ns, "odom_frame")
            odom_from_world = placed.odom_from_base @ inverse(report.pose)
            markers = [
                it for own in report.objects for it in _markers(own, stamped, odom_from_world)
            ]
            clear = Marker(header=stamped, action=Marker.DELETEALL)
            self._objects.publish(MarkerArray(markers=[clear, *markers]))
        if report.mask is not None and self._mask.get_subscription_count():
            height, width = report.mask.shape
            mask = Image(height=height, width=width, step=width, encoding="mono8")
            mask.header = header(report.stamp_ns, camera_frame)
            mask.data = array("B", report.mask.tobytes())
            self._mask.publish(mask)

    def is_own(self, transform: TransformStamped) -> bool:
        """Warns if another node places a frame that we do, since that would then jump about."""
        if (transform.child_frame_id, nanoseconds(transform.header.stamp)) in self._sent:
            return True
        for child, switch in (("base_frame", "publish_odom_tf"), ("odom_frame", "publish_map_tf")):
            if transform.child_frame_id == self._parameters[child] and self._parameters[switch]:
                self._warn(
                    f"another node also places `{transform.child_frame_id}`, in "
                    f"`{transform.header.frame_id}`; set `{switch}` to false, or change `{child}`"
                )
        return False

    def _header(self, stamp_ns: int, frame: str) -> Header:
        return header(stamp_ns, self._parameters[frame])

    def _publish_odometry(self, report: Report, placed: Placed) -> None:
        assert report.odometry, "a report that is placed has odometry"
        message = Odometry(header=self._header(report.stamp_ns, "odom_frame"))
        message.child_frame_id = self._parameters["base_frame"]
        fill(message.pose.pose, placed.odom_from_base)
        message.pose.covariance = placed.odom_covariance.ravel()
        linear, angular = message.twist.twist.linear, message.twist.twist.angular
        velocity = report.odometry.velocity.tolist()
        linear.x, linear.y, linear.z, angular.x, angular.y, angular.z = velocity
        message.twist.covariance = report.odometry.velocity_covariance.ravel()
        self._odometry.publish(message)

    def _publish_transforms(self, stamp_ns: int, placed: Placed) -> None:
        links = []
        if self._parameters["publish_odom_tf"]:
            links.append(("odom_frame", "base_frame", placed.odom_from_base))
        if self._parameters["publish_map_tf"] and placed.map_from_base is not None:
            odom_from_base = placed.odom_from_base if links else self._foreign_odometry(stamp_ns)
            if odom_from_base is not None:
                links.append(
                    ("map_frame", "odom_frame", placed.map_from_base @ inverse(odom_from_base))
                )
        message = TFMessage()
        for parent, child, pose in links:
            # A correction holds until the next, so others may look it up ahead of the images.
            lead_s = self._parameters["transform_tolerance_s"] if parent == "map_frame" else 0
            dated_ns = stamp_ns + round(1e9 * lead_s)
            link = TransformStamped(
                header=self._header(dated_ns, parent), child_frame_id=self._parameters[child]
            )
            fill(link.transform, pose)
            message.transforms.append(link)
            self._sent = [(link.child_frame_id, dated_ns), *self._sent[:400]]
        if links:
            self._tf.publish(message)

    def _foreign_odometry(self, stamp_ns: int) -> Matrix | None:
        odom, base = self._parameters["odom_frame"], self._parameters["base_frame"]
        try:
            found = self._transforms.lookup(odom, base, stamp_ns)
        except ValueError as error:
            self._warn(str(error))
            return None
        if found is None:
            self._warn(
                f"tf has no `{odom}` to `{base}` at the images' stamps, which the transform from the "
                "map needs; publish it, or set `publish_odom_tf` to true"
            )
        return found


def _markers(thing: MovingObject, stamped: Header, odom_from_world: Matrix) -> list[Marker]:
    """Its box, and an arrow for a second of its motion."""
    pose = odom_from_world.copy()
    pose[:3, 3] += pose[:3, :3] @ thing.centre_m
    shared = {"header": stamped, "id": thing.id % 2**31, "lifetime": MARKER_LIFETIME}
    box = Marker(ns="box", type=Marker.CUBE, color=ColorRGBA(r=1.0, g=0.45, a=0.4), **shared)
    box.scale.x, box.scale.y, box.scale.z = np.maximum(thing.size_m, 0.01).tolist()
    arrow = Marker(ns="velocity", type=Marker.ARROW, color=ColorRGBA(r=1.0, g=0.8, a=1.0), **shared)
    x, y, z = thing.velocity_m_per_s.tolist()
    arrow.points, arrow.scale = [Point(), Point(x=x, y=y, z=z)], Vector3(x=0.03, y=0.07)
    for marker in box, arrow:
        fill(marker.pose, pose)
    return [box, arrow]
