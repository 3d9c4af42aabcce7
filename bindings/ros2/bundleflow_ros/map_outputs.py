"""The path, the cloud and the grid. They are made on a thread of their own, while someone listens."""

import threading
import time
from array import array
from collections.abc import Callable

import bundleflow
import numpy as np
from geometry_msgs.msg import PoseStamped
from nav_msgs.msg import OccupancyGrid, Path
from rclpy.node import Node
from sensor_msgs.msg import PointCloud2, PointField
from std_msgs.msg import Header

from .geometry import Matrix, fill, header, inverse
from .parameters import Parameters
from .topics import latched

PATH_STEP_M = 0.02
# Past this, every other pose of the path is dropped.
MAX_PATH_POSES = 2000
# The grid is counted afresh when the floor has moved by this much.
FLOOR_TOLERANCE_M = 0.03
POINT = np.dtype([("xyz", "<f4", 3), ("bgr", "u1", 3), ("alpha", "u1")])


class MapOutputs:
    def __init__(
        self,
        node: Node,
        parameters: Parameters,
        volume: Callable[[], tuple[bundleflow.Volume, Matrix] | None],
        warn: Callable[[str], None],
    ) -> None:
        self._parameters, self._volume, self._warn = parameters, volume, warn
        self._path = node.create_publisher(Path, "~/path", 1)
        self._cloud = node.create_publisher(PointCloud2, "~/cloud", 1)
        self._grid = node.create_publisher(OccupancyGrid, "~/grid", latched())
        self._poses: list[tuple[int, Matrix]] = []
        self._stamp_ns: int | None = None
        self._occupancy: tuple[bundleflow.Occupancy, Matrix, list[float]] | None = None
        self._is_closed = threading.Event()
        self._thread = threading.Thread(target=self._run, name="map")
        self._thread.start()

    def add_pose(self, stamp_ns: int, map_from_base: Matrix) -> None:
        if self._stamp_ns is not None and stamp_ns < self._stamp_ns:
            self.clear_path()
        poses = self._poses[::2] if len(self._poses) >= MAX_PATH_POSES else self._poses
        if not poses or np.linalg.norm(poses[-1][1][:3, 3] - map_from_base[:3, 3]) > PATH_STEP_M:
            poses.append((stamp_ns, map_from_base))
        self._poses, self._stamp_ns = poses, stamp_ns

    def clear_path(self) -> None:
        self._poses = []

    def close(self) -> None:
        self._is_closed.set()
        self._thread.join()

    def _run(self) -> None:
        published_s = time.monotonic()
        while not self._is_closed.wait(min(self._parameters["map_period_s"], 0.25)):
            is_due = time.monotonic() - published_s >= self._parameters["map_period_s"]
            if is_due and self._stamp_ns is not None:
                published_s = time.monotonic()
                self._publish(header(self._stamp_ns, self._parameters["map_frame"]))

    def _publish(self, stamped: Header) -> None:
        if self._path.get_subscription_count():
            path = Path(header=stamped)
            for stamp_ns, pose in list(self._poses):
                path.poses.append(PoseStamped(header=header(stamp_ns, stamped.frame_id)))
                fill(path.poses[-1].pose, pose)
            self._path.publish(path)
        wants_cloud, wants_grid = (
            own.get_subscription_count() for own in (self._cloud, self._grid)
        )
        if not (wants_cloud or wants_grid):
            return
        if not self._parameters["dense_map"]:
            self._warn("the cloud and the grid need `dense_map` to be true")
        elif found := self._volume():
            if wants_cloud:
                self._cloud.publish(_cloud(stamped, *found))
            if wants_grid:
                self._publish_grid(stamped, *found)

    def _publish_grid(
        self, stamped: Header, volume: bundleflow.Volume, map_from_world: Matrix
    ) -> None:
        """Its axes are those of the map, as Nav2 needs. Until a floor is seen, that is at z = 0."""
        seen = volume.floor_from_world()
        floor_z_m = 0.0 if seen is None else float((map_from_world @ inverse(seen))[2, 3])
        floor_from_world = map_from_world.copy()
        floor_from_world[2, 3] -= floor_z_m
        shape = [
            self._parameters[f"grid_{name}_m"] for name in ("cell", "min_height", "max_height")
        ]
        kept = self._occupancy
        if not (
            kept
            and kept[2] == shape
            and np.array_equal(kept[1][:2], floor_from_world[:2])
            and abs(kept[1][2, 3] - floor_from_world[2, 3]) < FLOOR_TOLERANCE_M
        ):
            occupancy = bundleflow.Occupancy(floor_from_world, shape[0], (shape[1], shape[2]))
            kept = self._occupancy = occupancy, floor_from_world, shape
        if grid := kept[0].update(volume):
            message = OccupancyGrid(header=stamped, data=array("b", grid.cells.tobytes()))
            info, origin = message.info, message.info.origin.position
            info.map_load_time, info.resolution = stamped.stamp, grid.cell_m
            info.height, info.width = grid.cells.shape
            origin.x, origin.y, origin.z = *grid.origin_m, floor_z_m
            self._grid.publish(message)


def _cloud(stamped: Header, volume: bundleflow.Volume, map_from_world: Matrix) -> PointCloud2:
    cloud = volume.cloud()
    points = np.empty(len(cloud.points_m), POINT)
    points["xyz"] = cloud.points_m @ map_from_world[:3, :3].T + map_from_world[:3, 3]
    points["bgr"], points["alpha"] = cloud.colours[:, ::-1], 0
    fields = [
        PointField(name=name, offset=4 * index, datatype=PointField.FLOAT32, count=1)
        for index, name in enumerate(("x", "y", "z", "rgb"))
    ]
    return PointCloud2(
        header=stamped,
        height=1,
        width=len(points),
        fields=fields,
        point_step=POINT.itemsize,
        row_step=points.nbytes,
        data=array("B", points.tobytes()),
        is_dense=True,
    )
