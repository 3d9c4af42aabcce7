"""The services, /initialpose and the parameters."""

from dataclasses import replace
from pathlib import Path

import bundleflow
import numpy as np
import pytest
from bundleflow_ros.parameters import OWN
from geometry_msgs.msg import PoseWithCovarianceStamped
from rcl_interfaces.srv import GetParameters, ListParameters, SetParameters
from rclpy.parameter import Parameter, parameter_value_to_python
from robot import HANG_S, Clip, Start, later, pose_of, trajectory
from tf2_msgs.msg import TFMessage


def test_a_map_is_saved_reset_and_loaded(start: Start, room: Clip, tmp_path: Path) -> None:
    robot = start()
    poses = robot.listen(PoseWithCovarianceStamped, "/bundleflow/pose")
    assert "set the parameter `save_map_file`" in robot.trigger("save_map").message
    robot.set("save_map_file", "a room.bfmap")
    assert "no map to save" in robot.trigger("save_map").message
    robot.play(room[:60])
    at_end = pose_of(poses[-1])
    assert robot.trigger("save_map").success and len(
        bundleflow.read_keyframes(tmp_path / "a room.bfmap")
    )

    assert robot.trigger("reset").success
    robot.play(later(room[55:60], 10))
    assert np.linalg.norm(pose_of(poses[-1])[:3, 3]) < 0.1 < np.linalg.norm(at_end[:3, 3]) - 0.2

    robot.set("map_file", "node.yaml")
    assert not robot.trigger("load_map").success
    robot.set("map_file", "a room.bfmap")
    assert robot.trigger("load_map").success
    robot.play(later(room[45:60], 20))
    assert np.allclose(pose_of(poses[-1]), at_end, atol=0.02)

    robot.set("map_file", "")
    assert robot.trigger("load_map").success
    robot.play(later(room[55:60], 30))
    assert np.linalg.norm(pose_of(poses[-1])[:3, 3]) < 0.1


def test_initialpose_moves_a_new_map_and_steers_the_search_of_a_saved_one(
    start: Start, room: Clip, tmp_path: Path
) -> None:
    robot = start({"save_map_file": "room.bfmap", "save_map_on_exit": True})
    poses = robot.listen(PoseWithCovarianceStamped, "/bundleflow/pose")
    robot.play(room[:30])
    in_file, elsewhere = pose_of(poses[-1]), bundleflow.pose_matrix([9, 2, 0, 0, 0, 1, 0])
    robot.set_pose(elsewhere, "odom")
    robot.wait_for_words("must be in `map`")
    robot.set_pose(elsewhere)
    robot.play(room[30:32])
    assert pose_of(poses[-1])[:3, 3] == pytest.approx([9, 2, 0], abs=0.05)
    assert np.allclose(pose_of(robot.odometry[-1]), pose_of(robot.odometry[-3]), atol=0.05)
    robot.close()

    robot = start({"map_file": str(tmp_path / "room.bfmap"), "localize_only": True})
    poses, tf = (
        robot.listen(PoseWithCovarianceStamped, "/bundleflow/pose"),
        robot.listen(TFMessage, "/tf"),
    )
    robot.wait_for(lambda: robot.heard["diagnostics"])
    robot.set_pose(elsewhere)
    robot.play(room[:15])
    assert (
        robot.odometry
        and not poses
        and pose_of(tf[-1].transforms[1])[0, 3] == pytest.approx(9, abs=0.2)
    )
    robot.set_pose(np.eye(4))
    robot.play(room[15:30])
    assert np.allclose(pose_of(poses[-1]), in_file, atol=0.02)


def test_every_setting_is_a_parameter_that_is_checked_and_takes_effect(
    start: Start, room: Clip
) -> None:
    own = {"map_frame": "world", "odom_frame": "vo", "camera_model": "D455", "backend": "cpu"}
    robot = start(own | {"depth.max_m": 7, "sift.max_keypoint": 5})
    expected = (
        {name: it.default for name, it in OWN.items()} | bundleflow.settings(camera="D455") | own
    )
    expected = {name: it for name, it in expected.items() if not name.startswith("capture.")} | {
        "depth.max_m": 7
    }
    assert expected.keys() <= set(robot.call(ListParameters, "list_parameters").result.names)
    values = robot.call(GetParameters, "get_parameters", names=list(expected)).values
    assert [parameter_value_to_python(it) for it in values] == list(expected.values())
    assert "did you mean `sift.max_keypoints`" in robot.log
    same = [Parameter(name, value=it).to_parameter_msg() for name, it in expected.items()]
    results = robot.call(SetParameters, "set_parameters", parameters=same).results
    assert {name for name, it in zip(expected, results, strict=True) if not it.successful} == {
        *own,
        "reliability",
    }
    for name, value, words in [
        ("sift.max_keypoints", 9999, "from 16 to 2048"),
        ("sift.max_keypoints", "many", "must be a number"),
        ("grid_cell_m", 0, "from 0.01 to"),
        ("grid_min_height_m", 2.0, "under `grid_max_height_m`"),
        ("publish_map_tf", "no", "true or false"),
        ("base_frame", "vo", "three different"),
    ]:
        assert words in robot.set(name, value).reason

    poses = robot.listen(PoseWithCovarianceStamped, "/bundleflow/pose")
    robot.play(room[:30])
    assert robot.set("sift.max_keypoints", 200).successful
    robot.play(room[30:70])
    robot.wait_for(lambda: robot.heard["diagnostics"][-1].status[1].message.startswith("no frame"))
    counts = [
        int(it.value)
        for own in robot.heard["diagnostics"]
        for it in own.status[1].values
        if it.key == "keypoints"
    ]
    assert counts[0] > 200 >= counts[-1]
    assert (poses[-1].header.frame_id, robot.odometry[-1].header.frame_id) == ("world", "vo")
    travelled_m = np.linalg.norm(room.true_base(room.frames[69])[:3, 3])
    assert np.linalg.norm(pose_of(poses[-1])[:3, 3]) == pytest.approx(travelled_m, abs=0.03)

    assert robot.set("depth_scale", 500).successful and robot.trigger("reset").success
    del robot.odometry[:]
    robot.set("base_frame", "colour_optical")
    robot.play(later(room[:30], 10))
    found, truth = trajectory(robot.odometry).poses, room.reference.poses
    assert np.linalg.norm(found[-1, :3, 3]) == pytest.approx(
        2 * np.linalg.norm((truth[29] - truth[0])[:3, 3]), rel=0.2
    )


@pytest.mark.parametrize(
    ("parameters", "words"),
    [
        ({"map_file": "absent.bfmap"}, "absent.bfmap"),
        ({"depth.max_m": -1.0}, "depth.max_m"),
        ({"backend": "gpu"}, "cuda:N"),
        ({"camera_model": "D999"}, "no preset"),
    ],
)
def test_a_bad_parameter_ends_the_node_with_a_message(
    start: Start, parameters: dict[str, object], words: str
) -> None:
    robot = start(parameters)
    assert robot.process.wait(HANG_S) == 1 and words in robot.log
    robot.close(1)


def test_a_place_apart_from_the_map_is_never_given_as_a_measured_pose(
    start: Start, room: Clip, tmp_path: Path
) -> None:
    robot = start({"save_map_file": "room.bfmap", "save_map_on_exit": True})
    robot.play(room[:30])
    robot.close()
    before = bundleflow.read_keyframes(tmp_path / "room.bfmap")

    mirrored = [
        bundleflow.Frame(own.stamp_s, 255 - own.rgb[:, ::-1], own.depth[:, ::-1] // 2)
        for own in room.frames
    ]
    elsewhere = replace(room, frames=mirrored)
    robot = start(
        {"map_file": "room.bfmap", "save_map_file": "room.bfmap", "save_map_on_exit": True}
    )
    poses, tf = (
        robot.listen(PoseWithCovarianceStamped, "/bundleflow/pose"),
        robot.listen(TFMessage, "/tf"),
    )
    robot.play(elsewhere[:15])
    assert robot.odometry and all(len(own.transforms) == 1 for own in tf)
    robot.set_pose(bundleflow.pose_matrix([1.5, 0, 0, 0, 0, 0, 1]))
    assert robot.trigger("save_map").success
    robot.play(elsewhere[15:25])
    robot.set("sift.max_keypoints", 900)
    robot.play(elsewhere[25:30])
    in_map = pose_of(tf[-1].transforms[1]) @ pose_of(tf[-1].transforms[0])
    assert not poses and in_map[0, 3] == pytest.approx(1.5, abs=0.15)
    robot.close()
    assert len(bundleflow.read_keyframes(tmp_path / "room.bfmap")) == len(before) + 1
    assert len(bundleflow.read_keyframes(tmp_path / "room.bfmap.old")) == len(before)


def test_a_map_that_cannot_be_saved_on_exit_is_a_failure(start: Start, room: Clip) -> None:
    robot = start({"save_map_file": "absent/room.bfmap", "save_map_on_exit": True})
    robot.play(room[:5])
    robot.close(1)
    assert "the map is not saved" in robot.log
