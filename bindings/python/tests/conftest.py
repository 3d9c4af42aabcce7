"""The tests run on an installed wheel. BUNDLEFLOW_TEST_BACKEND=cuda moves them to the GPU."""

import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TypeAlias

import bundleflow
import pytest

ROOT = Path(__file__).resolve().parents[3]
SAMPLE = ROOT / "recordings/sample"
BACKEND = os.environ.get("BUNDLEFLOW_TEST_BACKEND", "cpu")
SMALL = (320, 240)

Command: TypeAlias = Callable[..., str]

needs_gpu = pytest.mark.skipif(BACKEND != "cuda", reason="needs a GPU")
needs_data = pytest.mark.skipif("BUNDLEFLOW_DATA" not in os.environ, reason="needs real data")


@pytest.fixture(scope="session")
def command() -> Command:
    """Runs the wheel's own `bundleflow`."""
    folders = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    program = shutil.which("bundleflow", path=folders)
    assert program, "the wheel's command is not installed"

    def run(*arguments: str | Path) -> str:
        return subprocess.run(
            [program, *arguments], check=True, stdout=subprocess.PIPE, text=True
        ).stdout

    return run


@pytest.fixture(scope="session")
def room() -> bundleflow.Recording:
    return bundleflow.demo(SMALL)


@pytest.fixture(scope="session")
def frames(room: bundleflow.Recording) -> list[bundleflow.Frame]:
    return list(room.frames(0, 40))


@pytest.fixture(scope="session")
def with_figure(room: bundleflow.Recording) -> list[bundleflow.Frame]:
    return list(room.frames(70, 130))
