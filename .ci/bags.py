"""Has the `rosbags` package write the sample as ROS 1 and ROS 2 bags, and replays them.

usage: bags.py BUNDLEFLOW

Each must give the folder's trajectory, byte for byte.
"""

import sys
import tempfile
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from checks import output_of, require
from PIL import Image
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_typestore

Writer: TypeAlias = rosbag1.Writer | rosbag2.Writer

SAMPLE = Path(__file__).parent.parent / "recordings/sample"
CALIBRATION = tomllib.loads((SAMPLE / "calibration.toml").read_text())


def listed(name: str) -> list[tuple[int, Path]]:
    rows = (line.split() for line in (SAMPLE / name).read_text().splitlines() if line[0] != "#")
    return [(round(float(seconds) * 1e6) * 1000, SAMPLE / path) for seconds, path in rows]


def messages(types: dict[str, Any], ros1: bool, compressed: bool) -> Iterator[tuple[str, int, Any]]:
    """Topic, time and message. Depth is in metres, or else the sample's own PNG."""
    fx, fy, cx, cy = (CALIBRATION["colour"][key] for key in ("fx", "fy", "cx", "cy"))

    def sensor(kind: str, nanos: int, *fields: object) -> object:
        time = types["builtin_interfaces/msg/Time"](*divmod(nanos, 10**9))
        header = types["std_msgs/msg/Header"](*[0] * ros1, time, "camera_optical_frame")
        return types[f"sensor_msgs/msg/{kind}"](header, *fields)

    for (nanos, colour), (_, depth) in zip(listed("rgb.txt"), listed("depth.txt"), strict=True):
        steps = np.asarray(Image.open(depth))
        height, width = steps.shape
        k = np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]], float)
        matrices = np.zeros(5), k.ravel(), np.eye(3).ravel(), (k @ np.eye(3, 4)).ravel()
        region = types["sensor_msgs/msg/RegionOfInterest"](0, 0, 0, 0, False)
        info = sensor("CameraInfo", nanos, height, width, "plumb_bob", *matrices, 0, 0, region)
        yield "/camera/rgb/camera_info", nanos, info

        jpeg = sensor("CompressedImage", nanos, "jpeg", np.fromfile(colour, np.uint8))
        yield "/camera/rgb/image_raw/compressed", nanos, jpeg
        if compressed:
            data = np.frombuffer(bytes(12) + depth.read_bytes(), np.uint8)
            png = sensor("CompressedImage", nanos, "16UC1; compressedDepth png", data)
            yield "/camera/depth/image/compressedDepth", nanos, png
        else:
            metres = (steps / CALIBRATION["depth_units_per_metre"]).astype("<f4")
            fields = height, width, "32FC1", 0, 4 * width, metres.ravel().view(np.uint8)
            yield "/camera/depth/image", nanos, sensor("Image", nanos, *fields)


def write(writer: Writer, compressed: bool) -> None:
    ros1 = isinstance(writer, rosbag1.Writer)
    store = get_typestore(Stores.ROS1_NOETIC if ros1 else Stores.ROS2_JAZZY)
    serialise = store.serialize_ros1 if ros1 else store.serialize_cdr
    connections = {}
    with writer:
        for topic, nanos, message in messages(store.types, ros1, compressed):
            if topic not in connections:
                connections[topic] = writer.add_connection(
                    topic, message.__msgtype__, typestore=store
                )
            writer.write(connections[topic], nanos, serialise(message, message.__msgtype__))


def writers(folder: Path) -> Iterator[tuple[Path, Writer]]:
    for codec in (None, *rosbag1.Writer.CompressionFormat):
        path = folder / f"ros1_{codec.name.lower() if codec else 'plain'}.bag"
        first = rosbag1.Writer(path)
        if codec:
            first.set_compression(codec)
        yield path, first
    for storage, mode in [
        ("SQLITE3", "NONE"),
        ("SQLITE3", "MESSAGE"),
        ("MCAP", "NONE"),
        ("MCAP", "MESSAGE"),
        ("MCAP", "STORAGE"),
    ]:
        path = folder / f"ros2_{storage}_{mode}".lower()
        second = rosbag2.Writer(path, version=9, storage_plugin=rosbag2.StoragePlugin[storage])
        second.set_compression(rosbag2.CompressionMode[mode], rosbag2.CompressionFormat.ZSTD)
        yield path, second


def main(binary: str) -> None:
    with tempfile.TemporaryDirectory() as scratch:

        def trajectory(recording: Path, *flags: str) -> str:
            run = Path(scratch, f"{recording.name}.run")
            output_of(
                binary, "replay", recording, "--headless", "--backend=cpu", "--out", run, *flags
            )
            return (run / "trajectory.txt").read_text()

        expected = trajectory(SAMPLE)
        for number, (path, writer) in enumerate(writers(Path(scratch))):
            compressed = number % 2 == 1
            write(writer, compressed)
            flags = [f"--depth-scale={CALIBRATION['depth_units_per_metre']}"] * compressed
            require(trajectory(path, *flags) == expected, f"{path.name} replays as the folder does")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(sys.argv[1])
