"""The package gives what the program gives."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import bundleflow
import numpy as np
import pytest
from conftest import BACKEND, ROOT, SAMPLE, Command, needs_data


def replayed(command: Command, recording: Path, out: Path, *flags: str) -> str:
    command("replay", recording, "--headless", "--backend", BACKEND, "--out", out, *flags)
    return (out / "trajectory.txt").read_text()


def rows(text: str) -> list[str]:
    found = [line for line in text.splitlines() if not line.startswith("#")]
    assert len(found) >= 20
    return found


def test_the_readmes_example_gives_the_poses_of_replay(command: Command, tmp_path: Path) -> None:
    example = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    assert example
    shutil.copytree(SAMPLE, tmp_path / "recordings/sample")
    subprocess.run([sys.executable, "-c", example[1]], cwd=tmp_path, check=True)
    command("replay", SAMPLE, "--headless", "--out", tmp_path / "run")
    expected = (tmp_path / "run/trajectory.txt").read_text()
    assert rows((tmp_path / "trajectory.txt").read_text()) == rows(expected)


@pytest.mark.parametrize("as_depth", [np.asarray, lambda raw: raw.astype(np.float32) / 5000])
def test_plain_arrays_and_floats_give_them_too(
    command: Command, tmp_path: Path, as_depth: type
) -> None:
    recording = bundleflow.open(SAMPLE)
    scale = recording.calibration.depth_units_per_metre
    assert scale == 5000
    lens = recording.calibration.colour
    with bundleflow.Tracker(
        intrinsics=(lens.fx, lens.fy, lens.cx, lens.cy),
        size=recording.size,
        depth_scale=scale,
        backend=BACKEND,
    ) as tracker:
        for stamp_s, rgb, depth in recording:
            tracker.track(float(stamp_s), rgb, as_depth(depth))
    tracker.finish().trajectory.write(tmp_path / "own.txt")
    assert rows((tmp_path / "own.txt").read_text()) == rows(
        replayed(command, SAMPLE, tmp_path / "run")
    )


def test_so_do_an_imu_a_base_and_a_level_world(command: Command, tmp_path: Path) -> None:
    base = (0.1, 0.0, 0.3, 0.5, -0.5, 0.5, -0.5)
    with bundleflow.Tracker(
        bundleflow.demo(), backend=BACKEND, world="level", base_from_camera=base
    ) as tracker:
        for frame in bundleflow.demo().frames(0, 60, 2):
            tracker.push(frame)
        last = list(iter(tracker.wait, None))[-1]
    assert last.position == 29 and last.odometry.has_imu and last.gravity[2] < -0.999
    tracker.finish().trajectory.write(tmp_path / "own.txt")
    flags = f"--frames ..60 --stride 2 --world level --base-from-camera {','.join(map(str, base))}"
    command("demo", "--headless", "--backend", BACKEND, "--out", tmp_path / "run", *flags.split())
    assert rows((tmp_path / "own.txt").read_text()) == rows(
        (tmp_path / "run/trajectory.txt").read_text()
    )


@needs_data
@pytest.mark.parametrize("name", ["sequences/rgbd_dataset_freiburg1_rpy", "captures/euroc_mh01"])
def test_real_recordings_give_them_too(command: Command, tmp_path: Path, name: str) -> None:
    path = Path(os.environ["BUNDLEFLOW_DATA"], name)
    recording = bundleflow.open(path)
    with bundleflow.Tracker(recording, backend=BACKEND) as tracker:
        for frame in recording.frames(stop=24):
            tracker.push(frame)
    tracker.finish().trajectory.write(tmp_path / "own.txt")
    expected = replayed(command, path, tmp_path / "run", "--frames", "..24")
    assert rows((tmp_path / "own.txt").read_text()) == rows(expected)


def test_evaluate_gives_the_errors_of_eval(command: Command, tmp_path: Path) -> None:
    replayed(command, SAMPLE, tmp_path / "run")
    expected = json.loads(command("eval", tmp_path / "run", SAMPLE, "--json"))
    found = bundleflow.evaluate(tmp_path / "run", bundleflow.open(SAMPLE).reference)
    assert found.matched == expected["matched"] == 30
    assert found.ate_m.rmse == pytest.approx(expected["ate_m"]["rmse"], rel=1e-6)
    moved = bundleflow.Trajectory.of(found.aligned.stamps + 100, found.aligned.poses)
    with pytest.raises(ValueError, match="stamps|match"):
        bundleflow.evaluate(moved, found.reference)
