"""Diagnostics, and warnings that are not repeated."""

import threading
import time
from collections import Counter
from collections.abc import Mapping

from bundleflow import Report
from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus, KeyValue
from rclpy.node import Node

from .frames import TRUSTED, Placed

# A warning that still holds is logged again after this long.
REPEAT_S = 30.0
# It stays in the diagnostics for this long after it last held.
SHOWN_S = 3.0
OK, WARN, ERROR, STALE = (
    getattr(DiagnosticStatus, name) for name in ("OK", "WARN", "ERROR", "STALE")
)


class Health:
    """Any thread may use it."""

    def __init__(self, node: Node, device: str) -> None:
        self._node, self._device = node, device
        self._publisher = node.create_publisher(DiagnosticArray, "/diagnostics", 10)
        self._lock = threading.Lock()
        self._logged_s: dict[str, float] = {}
        self._held_s: dict[str, float] = {}
        self._latest: tuple[Report, Placed] | None = None
        self._states: Counter[str] = Counter()
        self._findings: list[str] = []

    def warn(self, text: str) -> None:
        with self._lock:
            now_s = self._held_s[text] = time.monotonic()
            if text not in self._logged_s:
                self._logged_s[text] = now_s
                self._node.get_logger().warning(text)

    def begin_run(self) -> None:
        self._findings = []

    def note(self, report: Report, placed: Placed | None) -> None:
        with self._lock:
            self._states[report.state] += 1
            self._findings += report.warnings
            self._latest = (report, placed) if placed else self._latest

    def publish(self, obstacles: list[str], counts: dict[str, int]) -> None:
        """The `obstacles` are what keeps frames from being tracked."""
        for text in obstacles:
            self.warn(text)
        with self._lock:
            now_s = time.monotonic()
            self._logged_s = {
                text: at for text, at in self._logged_s.items() if now_s - at < REPEAT_S
            }
            self._held_s = {text: at for text, at in self._held_s.items() if now_s - at < SHOWN_S}
            warnings = [*self._held_s, *(own for own in self._findings if own not in self._held_s)]
            tracking, self._latest = self._tracking(), None
        level = ERROR if obstacles else WARN if warnings else OK
        inputs = self._status(
            "inputs", level, " | ".join(dict.fromkeys(obstacles + warnings)) or "ok", counts
        )
        message = DiagnosticArray(status=[inputs, tracking])
        message.header.stamp = self._node.get_clock().now().to_msg()
        self._publisher.publish(message)

    def _tracking(self) -> DiagnosticStatus:
        counts = {f"frames {state}": count for state, count in self._states.items()}
        if self._latest is None:
            return self._status("tracking", STALE, "no frame in the last second", counts)
        report, placed = self._latest
        level, text = OK, report.state + (f": {report.reason}" if report.reason else "")
        if report.state != "tracked":
            level = ERROR if report.state == "lost" else WARN
        if report.state in TRUSTED and placed.map_covariance is None:
            level, text = WARN, f"{text}, but apart from the map, in which only odometry places it"
        values = {
            "keypoints": report.keypoints,
            "moving share": f"{report.moving_share:.3f}",
            "latency ms": f"{1000 * report.latency_s:.1f}",
            "imu fused": bool(report.odometry and report.odometry.has_imu),
            "wheels slipping": bool(report.odometry and report.odometry.is_slipping),
        }
        return self._status("tracking", level, text, values | counts)

    def _status(
        self, name: str, level: bytes, text: str, values: Mapping[str, object]
    ) -> DiagnosticStatus:
        return DiagnosticStatus(
            name=f"{self._node.get_name()}: {name}",
            hardware_id=self._device,
            level=level,
            message=text,
            values=[KeyValue(key=key, value=str(value)) for key, value in values.items()],
        )
