"""Reads our MCAP files with the `mcap` and `rosbags` packages, which share no code with ours.

Usage: mcap_check.py BINARY STREAMS, where STREAMS is what the `every_stream` test records.
"""

import subprocess
import sys
import tempfile
import tomllib
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
from mcap.reader import NonSeekingReader, make_reader
from PIL import Image
from rosbags.highlevel import AnyReader
from rosbags.typesys import Stores, get_typestore

SAMPLE = Path("recordings/sample")
PREFIX = "/camera/camera/"
STOCK = get_typestore(Stores.ROS2_JAZZY)


def read(path: Path) -> dict[str, list[Any]]:
    """The messages of each topic, on which both packages must agree."""
    topics: dict[str, list[Any]] = defaultdict(list)
    payloads = []
    with AnyReader([path]) as bag:
        for connection, _, payload in bag.messages():
            kind = connection.msgtype
            assert bag.typestore.hash_rihs01(kind) == STOCK.hash_rihs01(kind), kind
            message = bag.deserialize(payload, kind)
            assert bytes(bag.typestore.serialize_cdr(message, kind)) == bytes(payload), kind
            topics[connection.topic.removeprefix(PREFIX)].append(message)
            payloads.append(bytes(payload))
    for reader in (make_reader, NonSeekingReader):
        with path.open("rb") as file:
            found = [m.data for _, _, m in reader(file, validate_crcs=True).iter_messages()]
        assert sorted(found) == sorted(payloads), reader
    return topics


def pixels(image: Any, dtype: str) -> Any:
    return image.data.view(dtype).reshape(image.height, image.width, -1).squeeze()


def steps(image: Any, per_metre: int) -> Any:
    """Depth in a camera's unit, read by ROS's rule alone: integers are millimetres, floats metres."""
    if image.encoding == "16UC1":
        return pixels(image, "<u2") * (per_metre / 1000)
    assert image.encoding == "32FC1", image.encoding
    return np.rint(np.nan_to_num(pixels(image, "<f4")) * per_metre)


def check_conversion(binary: str, scratch: Path) -> None:
    file, folder = scratch / "sample.mcap", scratch / "sample"
    for out in (file, folder):
        subprocess.run([binary, "convert", SAMPLE, out], check=True, capture_output=True)
    topics = read(file)
    for topic, images in [
        ("color/image_raw", folder / "rgb"),
        ("aligned_depth_to_color/image_raw", SAMPLE / "depth"),
    ]:
        for message, path in zip(topics[topic], sorted(images.iterdir()), strict=True):
            stamp = message.header.stamp
            assert f"{stamp.sec}.{stamp.nanosec:09}" == path.stem + "000"
            found = pixels(message, "u1") if "rgb" in images.name else steps(message, 5000)
            assert np.array_equal(found, np.asarray(Image.open(path))), path
    lens = tomllib.loads((SAMPLE / "calibration.toml").read_text())["colour"]
    matrix = topics["color/camera_info"][0].k
    assert list(matrix[[0, 4, 2, 5]]) == [lens[name] for name in ("fx", "fy", "cx", "cy")]
    print(f"converted: {len(topics['color/image_raw'])} frames read back exactly")


def check_streams(path: Path) -> None:
    topics = read(path)
    assert all(len(found) == 3 for topic, found in topics.items() if topic != "/tf_static")
    depth = steps(topics["depth/image_rect_raw"][0], 10000)
    assert np.array_equal(depth, np.arange(33) * 2000 + np.arange(19)[:, None])
    for index in (1, 2):
        assert (pixels(topics[f"infra{index}/image_rect_raw"][0], "u1") == index).all()
    assert topics["infra2/camera_info"][0].p[3] == -30 * 0.05
    assert list(topics["color/camera_info"][0].d) == [-0.05, 0.06, 0.001, -0.002, -0.02]
    gyro, accel = topics["gyro/sample"][0], topics["accel/sample"][0]
    assert (gyro.angular_velocity.z, gyro.linear_acceleration_covariance[0]) == (0.3, -1)
    assert (accel.linear_acceleration.y, accel.angular_velocity_covariance[0]) == (-9.8, -1)
    links = {link.child_frame_id: link.transform for link in topics["/tf_static"][0].transforms}
    assert abs(links["camera_color_optical_frame"].translation.x + 0.015) < 1e-4
    assert links["camera_infra2_optical_frame"].translation.x == 0.05
    with path.open("rb") as file:
        summary = make_reader(file).get_summary()
    assert summary
    facts = {channel.topic: channel.metadata for channel in summary.channels.values()}
    assert facts[PREFIX + "depth/image_rect_raw"]["depth_steps_per_metre"] == "10000"
    print(f"recorded: {len(topics)} topics hold what was offered")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        check_conversion(sys.argv[1], Path(folder))
    check_streams(Path(sys.argv[2]))
