"""Every topic, on the generated room."""

import bundleflow
import numpy as np
import pytest
from bundleflow import Frame
from bundleflow_ros.geometry import fill, header, nanoseconds
from bundleflow_ros.map_outputs import POINT
from bundleflow_ros.topics import latched
from geometry_msgs.msg import PoseWithCovarianceStamped
from nav_msgs.msg import OccupancyGrid, Odometry, Path
from robot import BASE_FROM_CAMERA, Clip, Start, pose_of, trajectory, transform
from sensor_msgs.msg import Image, PointCloud2
from tf2_msgs.msg import TFMessage
from visualization_msgs.msg import Marker, MarkerArray


def error_m(messages: list[Odometry], clip: Clip) -> float:
    found = trajectory(messages)
    cameras = bundleflow.Trajectory(found.stamps_ns, found.poses @ BASE_FROM_CAMERA)
    return bundleflow.evaluate(cameras, clip.reference).ate_m.rmse


def test_every_topic_with_an_imu(start: Start, room: Clip) -> None:
    robot = start({"dense_map": True, "dense.voxel_m": 0.05, "map_period_s": 0.5})
    kinds = {
        "pose": PoseWithCovarianceStamped,
        "path": Path,
        "cloud": PointCloud2,
        "objects": MarkerArray,
        "mask": Image,
    }
    poses, paths, clouds, objects, masks = (
        robot.listen(kind, f"/bundleflow/{name}") for name, kind in kinds.items()
    )
    grids, tf = (
        robot.listen(OccupancyGrid, "/bundleflow/grid", latched()),
        robot.listen(TFMessage, "/tf"),
    )
    robot.play(room, also=robot.publish_imu)
    assert (
        len(robot.odometry) > 90
        and error_m(robot.odometry, room) < 0.02
        and error_m(poses, room) < 0.01
    )

    last, before = robot.odometry[-1], robot.odometry[-2]
    assert (last.header.frame_id, last.child_frame_id) == ("odom", "base_link")
    gap_s = (nanoseconds(last.header.stamp) - nanoseconds(before.header.stamp)) / 1e9
    step_m, linear = (
        (np.linalg.inv(pose_of(before)) @ pose_of(last))[:3, 3],
        last.twist.twist.linear,
    )
    assert np.linalg.norm(step_m) / gap_s > 0.1
    assert [linear.x, linear.y, linear.z] == pytest.approx(step_m / gap_s, abs=0.05)
    for covariance in last.pose.covariance, last.twist.covariance, poses[-1].pose.covariance:
        assert np.linalg.eigvalsh(covariance.reshape(6, 6)).min() > 0

    links = {(own.header.frame_id, own.child_frame_id): pose_of(own) for own in tf[-1].transforms}
    assert [
        nanoseconds(own.header.stamp) - nanoseconds(last.header.stamp) for own in tf[-1].transforms
    ] == [0, 100_000_000]
    assert np.allclose(links["odom", "base_link"], pose_of(last))
    assert np.allclose(links["map", "odom"] @ pose_of(last), pose_of(poses[-1]))

    assert (masks[-1].encoding, masks[-1].header.frame_id) == ("mono8", "colour_optical")
    assert max(max(own.data) for own in masks) > 128 >= max(masks[5].data)
    box = [it for own in objects for it in own.markers if it.type == Marker.CUBE][-1]
    assert 0.5 < box.scale.z < 2.5 and 0.5 < box.pose.position.x < 5
    assert len(paths[-1].poses) > 10 and paths[-1].header.frame_id == "map"

    points = np.frombuffer(clouds[-1].data, POINT)["xyz"]
    grid = grids[-1]
    assert len(points) == clouds[-1].width > 2000 and set(grid.data) == {-1, 0, 100}
    assert grid.info.origin.position.z == pytest.approx(np.percentile(points[:, 2], 2), abs=0.06)
    corner, heights_m = grid.info.origin.position, points[:, 2] - grid.info.origin.position.z
    x, y = (
        (points[(heights_m > 0.3) & (heights_m < 1.3), :2] - [corner.x, corner.y])
        / grid.info.resolution
    ).T
    cells = np.reshape(grid.data, (grid.info.height, grid.info.width))
    assert np.mean(cells[y.astype(int), x.astype(int)] == 100) > 0.95

    statuses = [own.status[1] for own in robot.heard["diagnostics"]]
    assert any(
        own.message == "tracked"
        and ("imu fused", "True") in [(it.key, it.value) for it in own.values]
        for own in statuses
    )


def test_beside_another_nodes_odometry_whose_wheels_carry_it_through_the_dark(
    start: Start, room: Clip
) -> None:
    robot = start({"publish_odom_tf": False, "imu.fuse": False})
    tf, offset = robot.listen(TFMessage, "/tf"), bundleflow.pose_matrix([3, 1, 0, 0, 0, 0.6, 0.8])
    clip = room[:80]
    clip.frames[45:] = [
        Frame(own.stamp_s, own.rgb * 0, own.depth * 0, position=own.position)
        for own in clip.frames[45:]
    ]

    def drive(frame: Frame) -> None:
        wheels = Odometry(header=header(frame.stamp_s.ns, "odom"), child_frame_id="base_link")
        fill(wheels.pose.pose, offset @ room.true_base(frame))
        robot.publish("/wheel_odometry", wheels)
        robot.publish(
            "/tf",
            TFMessage(
                transforms=[transform(frame.stamp_s.ns, "odom", "base_link", pose_of(wheels))]
            ),
        )

    robot.play(clip, also=drive)
    assert nanoseconds(robot.odometry[-1].header.stamp) == clip.frames[-1].stamp_s.ns
    assert error_m(robot.odometry, room) < 0.02
    ours = [it for own in tf for it in own.transforms if it.header.frame_id == "map"]
    assert len(ours) > 60 and len(tf) == len(ours) + len(clip.frames)
    in_map = pose_of(ours[-1]) @ offset @ room.true_base(clip.frames[-1])
    assert np.allclose(in_map, pose_of(robot.odometry[-1]), atol=0.03)

    assert robot.set("publish_odom_tf", True).successful
    drive(room.frames[90])
    robot.wait_for_words("another node also places `base_link`", "`publish_odom_tf`")


def test_without_transforms_or_listeners_nothing_more_is_made(start: Start, room: Clip) -> None:
    robot = start(
        {"publish_odom_tf": False, "publish_map_tf": False, "dense_map": False, "map_period_s": 0.1}
    )
    tf = robot.listen(TFMessage, "/tf")
    robot.play(room[:20], floats=True)
    assert error_m(robot.odometry, room) < 0.01 and not tf and "dense_map" not in robot.log
    robot.listen(PointCloud2, "/bundleflow/cloud")
    robot.wait_for_words("need `dense_map`")
