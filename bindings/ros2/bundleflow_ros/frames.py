"""Places the tracker's poses in the frames `map` and `odom` of REP 105.

The tracker begins a new frame of reference at each restart, and whenever it is lost for good. Each is
tied to ours by the pose at which it began, so `odom` never jumps and `map` jumps only to be corrected.
"""

from typing import NamedTuple

import numpy as np
from bundleflow import Report

from .geometry import Matrix, along_parent, inverse, level_alignment

# The states whose pose was measured against the world, and has no caveat.
TRUSTED = ("tracked", "weak")


class Placed(NamedTuple):
    odom_from_base: Matrix
    odom_covariance: Matrix
    map_from_base: Matrix | None
    """It is `None` until the camera has been found in a loaded map."""
    map_covariance: Matrix | None
    """It is `None` unless that pose was measured in the map, and not carried on by odometry."""


class Frames:
    def __init__(self) -> None:
        self._odom_from_base: Matrix | None = None
        self._odom_covariance: Matrix = np.zeros((6, 6))
        self._map_from_odom: Matrix | None = np.eye(4)
        self._map_from_saved: Matrix = np.eye(4)
        self.begin_run(has_map=False)

    def begin_run(self, *, has_map: bool) -> None:
        self._has_map = has_map
        self._odom_from_run: Matrix | None = None
        self._earlier_covariance = self._odom_covariance
        self._map_from_segment: dict[int, Matrix] = {}
        self._measured_segments: set[int] = set()

    def keep_map(self) -> None:
        """The run's map is about to be saved and loaded again."""
        if self._measured_segments:
            self._map_from_saved = self._map_from_segment[min(self._measured_segments)]

    def load_map(self) -> None:
        """`map` is now a file's frame, in which the robot's place is not known."""
        self._map_from_odom, self._map_from_saved = None, np.eye(4)

    def set_pose(self, map_from_base: Matrix, *, moves_map: bool) -> None:
        """Says where the robot is. With `moves_map`, all that has been mapped goes with it."""
        odom_from_base = np.eye(4) if self._odom_from_base is None else self._odom_from_base
        if moves_map and self._map_from_odom is not None:
            change = level_alignment(map_from_base, self._map_from_odom @ odom_from_base)
            self._map_from_odom = change @ self._map_from_odom
            self._map_from_saved = change @ self._map_from_saved
            self._map_from_segment = {
                key: change @ own for key, own in self._map_from_segment.items()
            }
        else:
            self._map_from_odom = level_alignment(map_from_base, odom_from_base)

    def map_from_segment(self, segment: int) -> Matrix | None:
        return self._map_from_segment.get(segment)

    def place(self, report: Report) -> Placed | None:
        if report.odometry is None:
            return None
        if self._odom_from_run is None:
            last = self._odom_from_base
            self._odom_from_run = (
                np.eye(4) if last is None else level_alignment(last, report.odometry.pose)
            )
        odom_from_base = self._odom_from_base = self._odom_from_run @ report.odometry.pose
        drift = along_parent(odom_from_base, report.odometry.covariance)
        self._odom_covariance = self._earlier_covariance + drift

        covariance = None
        if report.segment is not None and report.pose is not None:
            anchor = self._anchor(report, report.segment, report.pose, odom_from_base)
            if anchor is not None and report.state in TRUSTED:
                self._map_from_odom = anchor @ report.pose @ inverse(odom_from_base)
                if report.segment in self._measured_segments and report.covariance is not None:
                    covariance = along_parent(anchor @ report.pose, report.covariance)
        in_map = None if self._map_from_odom is None else self._map_from_odom @ odom_from_base
        return Placed(odom_from_base, self._odom_covariance, in_map, covariance)

    def _anchor(
        self, report: Report, segment: int, pose: Matrix, odom_from_base: Matrix
    ) -> Matrix | None:
        if report.is_localised:
            self._map_from_segment[segment] = self._map_from_saved
            self._measured_segments.add(segment)
        elif segment not in self._map_from_segment and self._map_from_odom is not None:
            if not self._has_map and not self._map_from_segment:
                self._measured_segments.add(segment)
            self._map_from_segment[segment] = level_alignment(
                self._map_from_odom @ odom_from_base, pose
            )
        return self._map_from_segment.get(segment)
