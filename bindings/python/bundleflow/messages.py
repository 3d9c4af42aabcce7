"""Reads serialised ROS 2 messages as those of a bag are read. It needs no ROS.

A raw subscription of rclpy gives such bytes. A message that cannot be used is a `ValueError`.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._arrays import Floats, sides
from .calibration import Intrinsics
from .stamp import Stamp


class ImageMessage:
    """A `sensor_msgs/Image`, or a `CompressedImage`, whose pixels are not yet decoded."""

    stamp_s: Stamp
    frame_id: str

    def __init__(self, cdr: bytes, *, is_compressed: bool = False) -> None:
        self._message = cdr, is_compressed
        stamp_ns, self.frame_id = _native.image_header(*self._message)
        self.stamp_s = Stamp.from_ns(stamp_ns)

    def rgb(self) -> NDArray[np.uint8]:
        """Its pixels, from any encoding of colour."""
        rgb: NDArray[np.uint8] = _native.decode_image(*self._message, None)
        return rgb

    def depth(self, depth_scale: float = 1000.0) -> NDArray[np.uint16]:
        """Its pixels as depth. Whole numbers are kept, and floats are metres that get this scale."""
        depth: NDArray[np.uint16] = _native.decode_image(*self._message, depth_scale)
        return depth


class Lens(NamedTuple):
    """What a `sensor_msgs/CameraInfo` states."""

    intrinsics: Intrinsics
    image_from_frame: Floats
    """The turn from the frame that the images name to that of their pixels, if they are rectified."""
    warnings: list[str]


def read_lens(cdr: bytes, topic: str, size: tuple[int, int], *, is_rectified: bool) -> Lens:
    """The lens for images of this `size`, which may be binned, cropped or scaled."""
    lens, image_from_frame, warnings = _native.read_lens(cdr, topic, sides(size), is_rectified)
    return Lens(Intrinsics(**lens), image_from_frame, warnings)
