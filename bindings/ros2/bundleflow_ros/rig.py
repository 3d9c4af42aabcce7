"""The sensors' lenses and mounts, from camera_info and tf."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import bundleflow
import numpy as np
from bundleflow.messages import Lens, read_lens

from .geometry import Matrix, inverse
from .transforms import Transforms

# A lens that changes by less, as when it focuses, is left to self-calibration.
LENS_TOLERANCE = 0.02


class NotReady(Exception):
    """Something has not arrived. The text says what."""


class View(NamedTuple):
    """What has arrived of one camera."""

    image_topic: str
    frame: str
    size: tuple[int, int]
    info_topic: str
    info: bytes | None

    def lens(self) -> Lens:
        if self.info is None:
            raise NotReady(f"there is no message on {self.info_topic} yet")
        *_, namespace, image = self.image_topic.split("/")
        # realsense2_camera gives this name to colour that is not rectified.
        is_rectified = "rect" in image and (namespace, image) != ("color", "image_rect_raw")
        return read_lens(self.info, self.info_topic, self.size, is_rectified=is_rectified)


@dataclass(frozen=True, eq=False)
class Rig:
    calibration: bundleflow.Calibration
    size: tuple[int, int]
    base_from_camera: Matrix
    camera_from_imu: Matrix | None
    wheels_from_camera: Matrix | None
    warnings: list[str]

    def needs_restart(self, running: "Rig") -> bool:
        """Whether a lens has changed, or a sensor has appeared."""
        lenses, old_lenses = self._lenses(), running._lenses()
        return (
            len(lenses) != len(old_lenses)
            or not np.allclose(lenses, old_lenses, rtol=LENS_TOLERANCE)
            or (running.camera_from_imu is None and self.camera_from_imu is not None)
            or (running.wheels_from_camera is None and self.wheels_from_camera is not None)
        )

    def _lenses(self) -> list[tuple[float, ...]]:
        depth = self.calibration.depth
        lenses = [self.calibration.colour, *([depth.intrinsics] if depth else [])]
        return [(own.fx, own.fy, own.cx, own.cy) for own in lenses]


def find_rig(
    colour: View,
    depth: View,
    transforms: Transforms,
    depth_scale: float,
    *,
    base_frame: str,
    imu_frame: str | None,
    wheels_frame: str | None,
) -> Rig:
    """Raises `NotReady`, or a `ValueError` for a message that cannot be used."""
    lens = colour.lens()
    warnings = list(lens.warnings)

    def mount(frame: str) -> Matrix | None:
        found = transforms.lookup(frame, colour.frame)
        return None if found is None else found @ inverse(lens.image_from_frame)

    def of_sensor(frame: str | None, otherwise: str) -> Matrix | None:
        found = None if frame is None else mount(frame)
        if frame is not None and found is None:
            warnings.append(f"tf does not join `{frame}` to `{colour.frame}`, so {otherwise}")
        return found

    base_from_camera = mount(base_frame)
    if base_from_camera is None:
        raise NotReady(
            f"tf does not join the base `{base_frame}` to the images' frame `{colour.frame}`; "
            "publish that transform, or change `base_frame`"
        )
    if base_from_camera[2, 2] > 0.99 and base_frame != colour.frame:
        warnings.append(
            f"by tf, the camera looks straight up; if it does not, `{colour.frame}` is not its optical "
            "frame, whose z looks forward and whose y points down"
        )
    imu_from_camera = of_sensor(imu_frame, "the IMU's mount is found from the motion")
    wheels_from_camera = of_sensor(wheels_frame, "the wheels are left out")
    depth_camera = _depth_camera(colour, lens, depth, mount(depth.frame), warnings)
    return Rig(
        bundleflow.Calibration(lens.intrinsics, depth_scale, depth_camera),
        colour.size,
        base_from_camera,
        None if imu_from_camera is None else inverse(imu_from_camera),
        wheels_from_camera,
        warnings,
    )


def _depth_camera(
    colour: View,
    colour_lens: Lens,
    depth: View,
    frame_from_colour: Matrix | None,
    warnings: list[str],
) -> bundleflow.DepthCamera | None:
    """There is none if depth is aligned to colour."""
    if frame_from_colour is None:
        raise NotReady(
            f"tf does not join depth's frame `{depth.frame}` to colour's `{colour.frame}`"
        )
    if depth.info is None and (depth.frame, depth.size) == (colour.frame, colour.size):
        return None
    lens = depth.lens()
    warnings += lens.warnings
    colour_from_depth = inverse(lens.image_from_frame @ frame_from_colour)
    if colour_from_depth[2, 2] < math.cos(math.radians(45)):
        raise ValueError(
            f"by tf, `{depth.frame}` and `{colour.frame}` look different ways; stamp both images with "
            "their optical frames"
        )
    is_alike = (lens.intrinsics, depth.size) == (colour_lens.intrinsics, colour.size)
    if is_alike and np.allclose(colour_from_depth, np.eye(4), atol=1e-6):
        return None
    return bundleflow.DepthCamera.at(lens.intrinsics, colour_from_depth, depth.size)
