"""What tf says of the mounts of the sensors, and of another node's odometry."""

import bisect
import threading
from collections import deque
from typing import NamedTuple

import bundleflow
import numpy as np
from geometry_msgs.msg import TransformStamped

from .geometry import Matrix, inverse, nanoseconds, numbers

HISTORY = 500
# A transform that moves holds for this long before its first message and after its last.
MAX_EXTRAPOLATION_NS = 100_000_000


class Link(NamedTuple):
    parent: str
    is_static: bool
    history: deque[tuple[int, list[float]]]


class Transforms:
    """Any thread may use it."""

    def __init__(self) -> None:
        self._links: dict[str, Link] = {}
        self._lock = threading.Lock()

    def add(self, message: TransformStamped, *, is_static: bool) -> None:
        parent, child = message.header.frame_id.lstrip("/"), message.child_frame_id.lstrip("/")
        stamp_ns, pose = nanoseconds(message.header.stamp), numbers(message.transform)
        with self._lock:
            link = self._links.get(child)
            if not link or link.parent != parent or is_static or stamp_ns < link.history[-1][0]:
                link = self._links[child] = Link(parent, is_static, deque(maxlen=HISTORY))
            link.history.append((stamp_ns, pose))

    def lookup(self, target: str, source: str, stamp_ns: int | None = None) -> Matrix | None:
        """`target_from_source` at a time, or else the latest. A malformed link is a `ValueError`."""
        with self._lock:
            chains = [self._ancestry(frame.lstrip("/")) for frame in (target, source)]
            root = next((frame for frame in chains[0] if frame in chains[1]), None)
            if root is None:
                return None
            poses = [np.eye(4), np.eye(4)]
            for side, chain in enumerate(chains):
                for child in chain[: chain.index(root)]:
                    link = _at(self._links[child], stamp_ns)
                    if link is None:
                        return None
                    try:
                        poses[side] = bundleflow.pose_matrix(link) @ poses[side]
                    except ValueError as error:
                        raise ValueError(f"the transform of {child} is unusable: {error}") from None
        return inverse(poses[0]) @ poses[1]

    def _ancestry(self, frame: str) -> list[str]:
        chain = [frame]
        while (link := self._links.get(chain[-1])) and link.parent not in chain:
            chain.append(link.parent)
        return chain


def _at(link: Link, stamp_ns: int | None) -> list[float] | None:
    if link.is_static or stamp_ns is None:
        return link.history[-1][1]
    after = bisect.bisect(link.history, stamp_ns, key=lambda own: own[0])
    if after in (0, len(link.history)):
        nearest_ns, pose = link.history[max(after - 1, 0)]
        return pose if abs(nearest_ns - stamp_ns) <= MAX_EXTRAPOLATION_NS else None
    (start_ns, start), (end_ns, end) = link.history[after - 1], link.history[after]
    share, towards = (stamp_ns - start_ns) / (end_ns - start_ns), np.array(end)
    towards[3:] *= np.copysign(1, towards[3:] @ start[3:])
    between = (1 - share) * np.array(start) + share * towards
    between[3:] /= np.linalg.norm(between[3:]) or 1
    return list(between)
