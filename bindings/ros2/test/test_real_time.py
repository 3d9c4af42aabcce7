"""Accuracy and cost at a camera's own rate. Run them with -s, on a machine that does nothing else."""

import os
from pathlib import Path

import bundleflow
import numpy as np
import pytest
from bundleflow_ros.geometry import header
from geometry_msgs.msg import PoseWithCovarianceStamped
from robot import BASE_FROM_CAMERA, Clip, Robot, Start, trajectory
from sensor_msgs.msg import Imu
from tf2_msgs.msg import TFMessage

BACKEND = os.environ.get("BUNDLEFLOW_TEST_BACKEND", "cpu")
pytestmark = [
    pytest.mark.skipif("BUNDLEFLOW_DATA" not in os.environ, reason="needs real data"),
    pytest.mark.timed,
]


def real(name: str) -> Clip:
    recording = bundleflow.open(Path(os.environ["BUNDLEFLOW_DATA"], "sequences", name))
    return Clip(list(recording), recording.calibration, recording.reference)


def ate_m(clip: Clip, bases: bundleflow.Trajectory) -> float:
    cameras = bundleflow.Trajectory(bases.stamps_ns, bases.poses @ BASE_FROM_CAMERA)
    return bundleflow.evaluate(cameras, clip.reference).ate_m.rmse


@pytest.mark.parametrize("name", ["rgbd_dataset_freiburg1_rpy", "redkitchen"])
def test_a_real_clip_is_tracked_as_well_as_in_a_replay(start: Start, name: str) -> None:
    clip = real(name).halved() if BACKEND == "cpu" else real(name)
    size = clip.frames[0].depth.shape[::-1]
    with bundleflow.Tracker(
        calibration=clip.calibration,
        size=size,
        backend=BACKEND,
        world="level",
        base_from_camera=BASE_FROM_CAMERA,
    ) as tracker:
        reports = [tracker.track(frame) for frame in clip.frames]
    stamps_ns = [own.stamp_ns for own in reports]
    robot = start({"backend": BACKEND})
    poses = robot.listen(PoseWithCovarianceStamped, "/bundleflow/pose")
    robot.play(clip, keeps_rate=True)
    print(f"{name} at {size}: odometry for {len(robot.odometry)} of {len(clip.frames)} frames")
    assert len(robot.odometry) >= 0.95 * len(clip.frames)
    for topic, messages, replayed in [
        ("odometry", robot.odometry, [own.odometry.pose for own in reports]),
        ("pose", poses, [own.pose for own in reports]),
    ]:
        own_m, replay_m = (
            ate_m(clip, trajectory(messages)),
            ate_m(clip, bundleflow.Trajectory(stamps_ns, replayed)),
        )
        print(f"{topic}: ATE {100 * own_m:.2f} cm, and {100 * replay_m:.2f} in a replay")
        assert own_m <= 1.2 * replay_m


def own_time_s(robot: Robot) -> float:
    """Of Python's threads and those of DDS. The library's have names of their own."""
    process = Path(f"/proc/{robot.process.pid}")
    name = (process / "comm").read_text()
    threads = [
        own
        for own in (process / "task").iterdir()
        if (own / "comm").read_text().startswith((name, "dds."))
    ]
    return sum(int((own / "schedstat").read_text().split()[0]) for own in threads) / 1e9


def test_the_node_holds_full_size_at_30_hz_in_under_10_ms_of_its_own(start: Start) -> None:
    clip = real("rgbd_dataset_freiburg1_rpy")
    assert np.diff([own.stamp_s for own in clip.frames]).mean() <= 0.0334
    robot = start({"backend": BACKEND, "imu.fuse": False})
    robot.listen(TFMessage, "/tf")

    def load_of_an_imu(frame: bundleflow.Frame) -> None:
        for _ in range(7):
            robot.publish("/imu", Imu(header=header(frame.stamp_s.ns, "colour_optical")))

    robot.play(clip[:30], keeps_rate=True, also=load_of_an_imu)
    before_s, count = own_time_s(robot), len(clip.frames) - 30
    robot.play(clip[30:], keeps_rate=True, also=load_of_an_imu)
    own_ms = 1000 * (own_time_s(robot) - before_s) / count
    robot.wait_for(lambda: robot.heard["diagnostics"][-1].status[1].message.startswith("no frame"))
    pushed = int(robot.heard["diagnostics"][-1].status[0].values[-1].value)
    print(
        f"{own_ms:.2f} ms a frame; of {len(clip.frames)}, {pushed} reached the tracker and {len(robot.odometry)} were tracked"
    )
    assert own_ms < 10 and pushed >= 0.95 * len(clip.frames)
