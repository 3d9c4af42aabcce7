"""Poses as 4x4 matrices, and as ROS has them."""

import math
from typing import TypeAlias

import bundleflow
import numpy as np
from builtin_interfaces.msg import Time
from geometry_msgs.msg import Pose, Transform
from numpy.typing import NDArray
from std_msgs.msg import Header

Matrix: TypeAlias = NDArray[np.float64]


# The first pose is exact, but a filter cannot invert a covariance of zero.
LEAST_COVARIANCE: Matrix = 1e-12 * np.eye(6)


def nanoseconds(stamp: Time) -> int:
    return int(stamp.sec * 1_000_000_000 + stamp.nanosec)


def header(stamp_ns: int, frame: str) -> Header:
    sec, nanosec = divmod(stamp_ns, 1_000_000_000)
    return Header(stamp=Time(sec=sec, nanosec=nanosec), frame_id=frame)


def _parts(message: Pose | Transform) -> tuple[object, object]:
    if isinstance(message, Pose):
        return message.position, message.orientation
    return message.translation, message.rotation


def numbers(message: Pose | Transform) -> list[float]:
    at, turn = _parts(message)
    return [getattr(at, axis) for axis in "xyz"] + [getattr(turn, axis) for axis in "xyzw"]


def fill(message: Pose | Transform, pose: Matrix) -> None:
    at, turn = _parts(message)
    fields = [(at, axis) for axis in "xyz"] + [(turn, axis) for axis in "xyzw"]
    for (part, axis), value in zip(fields, bundleflow.pose_vector(pose), strict=True):
        setattr(part, axis, value)


def inverse(pose: Matrix) -> Matrix:
    inverted = np.eye(4)
    inverted[:3, :3], inverted[:3, 3] = pose[:3, :3].T, -pose[:3, :3].T @ pose[:3, 3]
    return inverted


def level_alignment(target_from_base: Matrix, source_from_base: Matrix) -> Matrix:
    """The `target_from_source` of two level frames, by one pose in both. It turns only about z."""
    turn = target_from_base[:3, :3] @ source_from_base[:3, :3].T
    yaw_rad = math.atan2(turn[1, 0] - turn[0, 1], turn[0, 0] + turn[1, 1])
    aligned = bundleflow.pose_matrix([0, 0, 0, 0, 0, math.sin(yaw_rad / 2), math.cos(yaw_rad / 2)])
    aligned[:3, 3] = target_from_base[:3, 3] - aligned[:3, :3] @ source_from_base[:3, 3]
    return aligned


def along_parent(pose: Matrix, covariance: Matrix) -> Matrix:
    """The tracker's covariance is along a pose's own axes, and ROS's along those of its parent."""
    turn = np.zeros((6, 6))
    turn[:3, :3] = turn[3:, 3:] = pose[:3, :3]
    return turn @ covariance @ turn.T + LEAST_COVARIANCE
