import os
from collections.abc import Callable, Iterator
from pathlib import Path

import bundleflow
import pytest
import rclpy
from robot import Clip, Robot

SIZE = (320, 240)


@pytest.fixture(scope="session")
def ros() -> Iterator[None]:
    if "BUNDLEFLOW_TEST_ISOLATED" not in os.environ:
        pytest.skip("needs a network of its own: run it through test/isolated")
    rclpy.init()
    yield
    rclpy.shutdown()


@pytest.fixture
def start(ros: None, tmp_path: Path) -> Iterator[Callable[..., Robot]]:
    """Starts the node with these parameters, beside a robot that feeds it and listens to it."""
    robots: list[Robot] = []

    def make(parameters: dict[str, object] | None = None, **options: object) -> Robot:
        robots.append(Robot(tmp_path, parameters or {}, **options))
        return robots[-1]

    yield make
    for robot in robots:
        robot.close()


@pytest.fixture(scope="session")
def room() -> Clip:
    """The generated room, into which a figure walks after about 80 frames."""
    recording = bundleflow.demo(SIZE)
    return Clip(
        list(recording.frames(0, 135)), recording.calibration, recording.reference, recording.imu
    )
