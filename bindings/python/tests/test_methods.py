import bundleflow
import numpy as np
import pytest
from bundleflow import Frame, Recording
from conftest import BACKEND, SMALL


def test_matching_finds_the_true_motion(room: Recording, frames: list[Frame]) -> None:
    found = bundleflow.match(
        frames[0], (frames[6].rgb, frames[6].depth), room.calibration, backend=BACKEND
    )
    truth = np.linalg.inv(room.reference.poses[6]) @ room.reference.poses[0]
    assert found.rejection is None and np.allclose(found.second_from_first, truth, atol=0.005)
    first, second = found.pairs[found.is_inlier].T
    moved = found.first.points_m[first] @ truth[:3, :3].T + truth[:3, 3]
    assert np.median(np.linalg.norm(moved - found.second.points_m[second], axis=1)) < 0.03
    alone = bundleflow.features(frames[0], room.calibration, backend=BACKEND)
    assert len(alone) > 200 and np.array_equal(alone.descriptors, found.first.descriptors)
    dark = bundleflow.match(
        frames[0], (frames[0].rgb * 0, frames[0].depth), room.calibration, backend=BACKEND
    )
    assert dark.second_from_first is None and dark.rejection


def test_scene_flow_marks_the_figure_and_not_the_room(
    room: Recording, frames: list[Frame], with_figure: list[Frame]
) -> None:
    still, walking = (
        bundleflow.scene_flow(*pair, room.calibration, backend=BACKEND)
        for pair in (frames[:2], with_figure[30:32])
    )
    assert walking.motion_m.shape == (240, 320, 3)
    assert still.moving.mean() < 0.005 and walking.moving.mean() > 0.1


def test_optical_flow_and_stereo_find_a_shift(frames: list[Frame]) -> None:
    image = frames[0].rgb
    shifted = np.roll(image, -5, axis=1)
    flow = bundleflow.OpticalFlow(backend=BACKEND)(image, shifted)
    assert np.median(flow.vectors_px, axis=(0, 1)) == pytest.approx([-5, 0], abs=0.05)
    stereo = bundleflow.Stereo(SMALL, backend=BACKEND)
    assert np.median(stereo(image, shifted)) == pytest.approx(5, abs=0.1)
    with pytest.raises(ValueError, match="320x100"):
        stereo(image[:100], shifted[:100])


def test_settings_list_every_key_under_a_preset_and_changes() -> None:
    defaults = bundleflow.settings()
    assert len(defaults) > 100 and bundleflow.settings(defaults) == defaults
    assert (
        bundleflow.settings(camera="Intel RealSense D405")["depth.max_m"] < defaults["depth.max_m"]
    )
    assert bundleflow.settings({"sift.max_keypoints": np.int32(500)})["sift.max_keypoints"] == 500
