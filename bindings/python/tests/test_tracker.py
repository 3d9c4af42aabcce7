import dataclasses
import multiprocessing
import pickle
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path
from typing import Any

import bundleflow
import numpy as np
import pytest
from bundleflow import Frame, Recording, Tracker
from conftest import BACKEND, SMALL


def test_losing_track_is_a_value(room: Recording, frames: list[Frame]) -> None:
    with Tracker(room, backend=BACKEND, settings={"imu.fuse": False}) as tracker:
        seen = [tracker.track(frame) for frame in frames[:5]]
        blind = [tracker.track(own.stamp_s, own.rgb * 0, own.depth * 0) for own in frames[5:35]]
    assert [own.state for own in seen[1:]] == ["tracked"] * 4
    assert seen[-1].pose.shape == (4, 4) and np.linalg.eigvalsh(seen[-1].covariance).min() > 0
    assert (blind[-1].state, blind[-1].pose, blind[-1].covariance) == ("lost", None, None)
    assert blind[-1].reason and blind[-1].odometry.pose.shape == (4, 4)
    assert pickle.loads(pickle.dumps(seen[-1])).stamp_s.ns == frames[4].stamp_s.ns


def test_a_report_is_a_dataclass_that_outlives_its_tracker(
    room: Recording, frames: list[Frame]
) -> None:
    with Tracker(room, backend=BACKEND, masks=True) as tracker:
        report = [tracker.track(*frame) for frame in frames[:3]][-1]
    copied = pickle.loads(pickle.dumps(report))
    np.testing.assert_equal(dataclasses.asdict(copied), dataclasses.asdict(report))
    assert report.pose is report.pose and report.mask.ndim == 2 and "tracked" in repr(copied)
    assert not hasattr(report, "poses") and not hasattr(copied, "poses")
    assert "covariance" in dir(report)


def test_any_layout_of_the_same_pixels_gives_the_same_pose(
    room: Recording, frames: list[Frame]
) -> None:
    class Foreign:
        def __init__(self, array: np.ndarray) -> None:
            self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__

    layouts = [
        lambda rgb, depth: (rgb, depth),
        lambda rgb, depth: (rgb[..., ::-1].copy()[..., ::-1], np.asfortranarray(depth)),
        lambda rgb, depth: (np.dstack([rgb, rgb[..., 0]]), depth.astype(">u2")[..., None]),
        lambda rgb, depth: (rgb, np.asfortranarray(depth)),
        lambda rgb, depth: (rgb, depth.astype(">u2")),
        lambda rgb, depth: (rgb, np.ma.array(np.where(depth, depth, 999), mask=depth == 0)),
        lambda rgb, depth: (Foreign(rgb), Foreign(depth)),
    ]
    poses = []
    with Tracker(room, backend=BACKEND) as tracker:
        for layout in layouts:
            for stamp_s, rgb, depth in frames[:3]:
                tracker.track(stamp_s, *layout(rgb, depth))
            poses.append(tracker.reset().poses)
    assert poses[0].shape == (3, 4, 4) and all(np.array_equal(own, poses[0]) for own in poses)


RGB, DEPTH = np.zeros((240, 320, 3), np.uint8), np.zeros((240, 320), np.uint16)


@pytest.mark.parametrize(
    ("frame", "kind", "words"),
    [
        ((9, RGB / 255, DEPTH), TypeError, "rgb must be uint8"),
        ((9, RGB.transpose(2, 0, 1), DEPTH), ValueError, "channels last"),
        ((9, RGB[:100], DEPTH), ValueError, "320x100 where 320x240"),
        ((9.0, RGB[:100], DEPTH), ValueError, "320x100 where 320x240"),
        ((9.0, RGB, DEPTH.T.copy()), ValueError, "240x320 where 320x240"),
        ((9, RGB[:0], DEPTH), ValueError, "320x0"),
        ((9, RGB, DEPTH.astype(np.int32)), TypeError, "depth must be uint16"),
        ((9, RGB, RGB), ValueError, "depth must have the shape"),
        ((9, RGB, "depth.png"), TypeError, "must be an array"),
        ((9, None, None), TypeError, "both are None"),
        ((float("nan"), RGB, DEPTH), ValueError, "no time"),
        ((1_700_000_000_000_000_000, RGB, DEPTH), ValueError, "nanoseconds"),
        (("9", RGB, DEPTH), TypeError, "number of seconds"),
        ((-1, RGB, DEPTH), ValueError, "is not after"),
    ],
)
def test_a_bad_frame_is_refused_and_the_next_is_tracked(
    room: Recording, frames: list[Frame], frame: tuple[Any, ...], kind: type[Exception], words: str
) -> None:
    with Tracker(room, backend=BACKEND) as tracker:
        tracker.track(frames[0])
        with pytest.raises(kind, match=words):
            tracker.track(*frame)
        assert tracker.track(frames[1]).state == "tracked"


@pytest.mark.parametrize(
    ("arguments", "kind", "words"),
    [
        ({"size": None}, TypeError, "give one of"),
        ({"size": (240, -1)}, ValueError, "width, height"),
        ({"size": (10**6, 10**6)}, ValueError, "each side"),
        ({"intrinsics": np.eye(3)}, ValueError, "fx, fy, cx, cy"),
        ({"intrinsics": (0, 0, 160, 120)}, ValueError, "intrinsics"),
        ({"depth_scale": 0.001}, ValueError, "1000 for millimetres"),
        ({"backend": "gpu"}, ValueError, "auto, cpu, cuda"),
        ({"backend": "cuda:99"}, bundleflow.Error, "CUDA|cuda"),
        ({"settings": {"sift.max_keypoint": 5}}, ValueError, "did you mean `sift.max_keypoints`"),
        ({"settings": {"sift.max_keypoints": "5\nimu.fuse=false"}}, TypeError, "must be a number"),
        ({"settings": {"imu.fuse=false\nsift.max_keypoints": 50}}, ValueError, "not a setting"),
        ({"settings": "absent.toml"}, ValueError, "absent.toml"),
        ({"base_from_camera": np.ones((4, 4))}, ValueError, "rotation"),
        ({"ignore": np.ones((240, 320))}, ValueError, "^`ignore` covers"),
        ({"save_map": "absent/room.bfmap"}, ValueError, "folder that exists"),
        ({"start_near": np.eye(4)}, ValueError, "set `map`"),
        ({"imu": np.eye(4)}, TypeError, "must be an Imu"),
        ({"localize_only": True}, ValueError, "set `map`"),
        ({"map": "absent.bfmap"}, bundleflow.Error, "absent.bfmap"),
    ],
)
def test_a_bad_argument_says_what_to_change(
    arguments: dict[str, Any], kind: type[Exception], words: str
) -> None:
    with pytest.raises(kind, match=words):
        Tracker(
            **{"intrinsics": (260, 260, 160, 120), "size": SMALL, "backend": BACKEND} | arguments
        )


def test_a_scale_or_a_lens_that_cannot_be_meant_is_told_of(frames: list[Frame]) -> None:
    with Tracker(intrinsics=(525, 525, 319.5, 239.5), size=SMALL, depth_scale=1) as tracker:
        with pytest.raises(ValueError, match="floats are metres"):
            tracker.track(0, RGB, DEPTH.astype(np.float32))
        assert "principal point" in tracker.track(*frames[0]).warnings[0]


def test_a_saved_map_localises_a_later_run(
    room: Recording, frames: list[Frame], tmp_path: Path
) -> None:
    with Tracker(room, backend=BACKEND) as tracker:
        poses = [tracker.track(frame).pose for frame in frames]
        tracker.save_map(tmp_path / "room.bfmap")

    def localised(**hint: np.ndarray) -> bundleflow.Report:
        with Tracker(
            room, backend=BACKEND, map=tmp_path / "room.bfmap", localize_only=True, **hint
        ) as later:
            return [later.track(*frame) for frame in frames[30:36]][-1]

    for report in localised(), localised(start_near=poses[0]):
        assert report.is_localised and np.allclose(report.pose, poses[35], atol=0.01)
    assert localised(start_near=np.array([9.0, 0, 0, 0, 0, 0, 1])).pose is None
    assert np.allclose(
        bundleflow.read_keyframes(tmp_path / "room.bfmap")[0].poses[0], poses[0], atol=0.01
    )
    assert (
        bundleflow.merge_maps(
            *[tmp_path / "room.bfmap"] * 2, tmp_path / "both.bfmap", backend=BACKEND
        )
        > 0
    )


def test_a_map_that_cannot_be_saved_keeps_the_poses(
    room: Recording, frames: list[Frame], tmp_path: Path
) -> None:
    (tmp_path / "maps").mkdir()
    tracker = Tracker(room, backend=BACKEND, save_map=tmp_path / "maps/room.bfmap")
    (tmp_path / "maps").rename(tmp_path / "moved")
    tracker.track(frames[0])
    with pytest.raises(bundleflow.Error, match="room.bfmap") as raised:
        tracker.finish()
    assert len(raised.value.result.poses) == 1
    with pytest.raises(bundleflow.Error, match="has finished"):
        tracker.track(frames[1])


def test_the_dense_map_has_the_room_and_the_reports_have_the_figure(
    room: Recording, with_figure: list[Frame]
) -> None:
    options = {"dense": True, "masks": True, "settings": {"dense.voxel_m": 0.04}}
    with Tracker(room, backend=BACKEND, **options) as tracker:
        reports = [tracker.track(frame) for frame in with_figure]
        volume = tracker.volume()
    assert any(own.objects and (own.mask > 128).any() for own in reports)
    mesh = volume.mesh()
    assert len(mesh.triangles) > 5000 and mesh.triangles.max() < len(mesh.points_m)
    assert len(volume.mesh(max_triangles=1000).triangles) <= 1000
    distances_m, _ = volume.distances(np.vstack([volume.cloud().points_m[::50], [[99, 0, 0]]]))
    assert np.median(np.abs(distances_m[:-1])) < 0.01 and np.isnan(distances_m[-1])
    assert volume.was_seen_free([[0, 0, 0.5], [0, 0, -5]]).tolist() == [True, False]
    grid = bundleflow.Occupancy(volume.floor_from_world()).update(volume)
    assert set(np.unique(grid.cells)) == {-1, 0, 100}


def test_one_thread_waits_while_another_pushes(room: Recording, frames: list[Frame]) -> None:
    positions: list[int] = []
    with Tracker(room, backend=BACKEND) as tracker:
        assert tracker.poll(0.01) is None
        waiter = threading.Thread(
            target=lambda: positions.extend(tracker.poll(60).position for _ in range(9))
        )
        waiter.start()
        for frame in frames[:9]:
            tracker.push(frame)
        waiter.join()
    assert positions == list(range(9))


def test_other_threads_run_during_track(room: Recording, frames: list[Frame]) -> None:
    """With this interval, a thread gets the GIL only if the other releases it."""
    turns, is_done, interval_s = [], threading.Event(), sys.getswitchinterval()

    def count() -> None:
        while not is_done.wait(0.0001):
            turns.append(None)

    with Tracker(room, backend=BACKEND) as tracker:
        sys.setswitchinterval(1000)
        threading.Thread(target=count).start()
        try:
            for frame in frames:
                tracker.track(*frame)
            during = len(turns)
        finally:
            is_done.set()
            sys.setswitchinterval(interval_s)
    assert during > 10


@pytest.mark.parametrize(
    "work",
    [
        "tracker.poll(1000)",
        "for frame in frames: tracker.track(frame)",
        "tracker.finish(); time.sleep(1000)",
    ],
)
def test_ctrl_c_interrupts_and_the_map_is_saved(tmp_path: Path, work: str) -> None:
    program = f"""
import bundleflow, signal, time
# A shell starts a background job with the signal ignored.
signal.signal(signal.SIGINT, signal.default_int_handler)
room = bundleflow.demo((320, 240))
frames = room.frames(step=2)
with bundleflow.Tracker(room, save_map="room.bfmap") as tracker:
    keyframes = 0
    while keyframes < 3:
        keyframes += tracker.track(next(frames)).is_keyframe
    print(flush=True)
    {work}
"""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", program], cwd=tmp_path, **pipes) as process:
        process.stdout.readline()
        time.sleep(0.01)
        process.send_signal(signal.SIGINT)
        assert "KeyboardInterrupt" in process.communicate(timeout=60)[1]
    assert len(bundleflow.read_keyframes(tmp_path / "room.bfmap")[0]) >= 3


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_process_is_refused_and_does_not_hang() -> None:
    bundleflow.Backend("cpu")
    with (
        multiprocessing.get_context("fork").Pool(1) as pool,
        pytest.raises(bundleflow.Error, match="spawn"),
    ):
        pool.apply_async(bundleflow.Backend, ["cpu"]).get(60)
