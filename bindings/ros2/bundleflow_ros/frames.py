"""Places the tracker's poses in the frames `map` and `odom` of REP 105.

The tracker begins a new frame of reference at each restart, and whenever it is lost for good. Each is
tied to ours by the pose at which it began, so `odom` never jumps and `map` jumps only to be corrected.
"""

from collections.abc import Collection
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


class Anchors(NamedTuple):
    """Where the segments of a map lie. A saved map keeps the numbers of its segments."""

    map_from_segment: dict[int, Matrix]
    measured: int | None
    """The segment that defines `map`. The others were placed by odometry."""

    @staticmethod
    def of_file(segments: Collection[int]) -> "Anchors":
        """Its first segment defines `map`, and any that is merged with that takes its number."""
        return Anchors({min(segments): np.eye(4)}, min(segments))

    def only(self, segments: Collection[int | None]) -> "Anchors":
        return self._replace(
            map_from_segment={
                key: own for key, own in self.map_from_segment.items() if key in segments
            }
        )

    def moved(self, change: Matrix) -> "Anchors":
        return self._replace(
            map_from_segment={key: change @ own for key, own in self.map_from_segment.items()}
        )


class Frames:
    def __init__(self) -> None:
        self._odom_from_base: Matrix | None = None
        self._odom_covariance: Matrix = np.zeros((6, 6))
        self._map_from_odom: Matrix | None = np.eye(4)
        self.begin_run(None)

    def begin_run(self, saved: Anchors | None) -> None:
        """A run without a saved map places its first segment where the robot is."""
        self.anchors = saved.only(saved.map_from_segment) if saved else Anchors({}, None)
        self._odom_from_run: Matrix | None = None
        self._earlier_covariance = self._odom_covariance

    def forget_place(self) -> None:
        """`map` is now a file's frame, in which the robot's place is not known."""
        self._map_from_odom = None

    def set_pose(self, map_from_base: Matrix) -> Matrix:
        """Says where the robot is. Returns how that moves what has been mapped around it."""
        odom_from_base = np.eye(4) if self._odom_from_base is None else self._odom_from_base
        map_from_odom = np.eye(4) if self._map_from_odom is None else self._map_from_odom
        change = level_alignment(map_from_base, map_from_odom @ odom_from_base)
        self._map_from_odom, self.anchors = change @ map_from_odom, self.anchors.moved(change)
        return change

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
            anchor = self._anchor(report.segment, report.pose, odom_from_base)
            if anchor is not None and report.state in TRUSTED:
                self._map_from_odom = anchor @ report.pose @ inverse(odom_from_base)
                if report.segment == self.anchors.measured and report.covariance is not None:
                    covariance = along_parent(anchor @ report.pose, report.covariance)
        in_map = None if self._map_from_odom is None else self._map_from_odom @ odom_from_base
        return Placed(odom_from_base, self._odom_covariance, in_map, covariance)

    def _anchor(self, segment: int, pose: Matrix, odom_from_base: Matrix) -> Matrix | None:
        known = self.anchors.map_from_segment
        if segment not in known and self._map_from_odom is not None:
            known[segment] = level_alignment(self._map_from_odom @ odom_from_base, pose)
            if self.anchors.measured is None:
                self.anchors = Anchors(known, segment)
        return known.get(segment)
