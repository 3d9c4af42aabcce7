import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import bundleflow
import numpy as np
import pytest
from conftest import BACKEND, SAMPLE


def test_a_recording_is_read_again_and_in_slices() -> None:
    recording = bundleflow.open(SAMPLE)
    first, again = list(recording), list(recording.frames(-5, None, 2))
    assert len(first) == len(recording) == 30 and [own.position for own in again] == [25, 27, 29]
    assert np.array_equal(again[0].rgb, first[25].rgb) and first[0].depth.dtype == np.uint16
    assert pickle.loads(pickle.dumps(first[0])).stamp_s.ns == 2_733_333_000
    assert recording.calibration == bundleflow.Calibration.read(SAMPLE / "calibration.toml")


def test_a_damaged_frame_is_left_out_with_a_warning(
    tmp_path: Path, caplog: pytest.LogCaptureFixture
) -> None:
    folder = shutil.copytree(SAMPLE, tmp_path / "an été")
    sorted((folder / "depth").iterdir())[7].write_bytes(b"no image")
    assert [own.position for own in bundleflow.open(folder).frames(6, 10)] == [6, 8, 9]
    assert "frame 7 is skipped" in caplog.text


def test_what_cannot_be_opened_says_why(tmp_path: Path) -> None:
    with pytest.raises(FileNotFoundError, match="absent"):
        bundleflow.open(tmp_path / "absent")
    with pytest.raises(ValueError, match="d435"):
        bundleflow.open(SAMPLE, camera="webcam")
    folder = shutil.copytree(SAMPLE, tmp_path / "bare", ignore=shutil.ignore_patterns("*.toml"))
    with pytest.raises(bundleflow.Error, match="pass `intrinsics`"):
        bundleflow.open(folder)
    assert bundleflow.open(folder, intrinsics=(260, 261, 160, 120)).calibration.colour.fy == 261


def test_a_camera_without_the_sdk_says_how_to_get_it() -> None:
    program = [sys.executable, "-c", "import bundleflow; bundleflow.Camera()"]
    environment = os.environ | {"BUNDLEFLOW_REALSENSE_LIBRARY": "libabsent.so"}
    ended = subprocess.run(program, env=environment, capture_output=True, text=True, check=False)
    assert "Error" in ended.stderr and "install librealsense" in ended.stderr


@pytest.mark.skipif(
    "BUNDLEFLOW_TEST_BAG" not in os.environ, reason="needs the SDK and one of its bags"
)
def test_the_sdks_playback_is_tracked_as_a_camera() -> None:
    camera = bundleflow.Camera(bag=os.environ["BUNDLEFLOW_TEST_BAG"])
    with camera, bundleflow.Tracker(camera, backend=BACKEND) as tracker:
        # The SDK plays in real time, so the frames are taken first.
        states = [tracker.track(frame).state for frame in list(camera)]
    assert states.count("tracked") >= 10
