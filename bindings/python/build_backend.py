"""Builds the wheel with maturin, after putting the `bundleflow` command among its scripts.

BUNDLEFLOW_FEATURES names the cargo features. The kernels are compiled by the machine's CUDA toolkit if
it has one, and otherwise by NVIDIA's compiler from PyPI.
"""

import importlib.util
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import maturin
from maturin import build_sdist, prepare_metadata_for_build_wheel

__all__ = ["build_sdist", "prepare_metadata_for_build_wheel"]

HERE = Path(__file__).resolve().parent
# Maturin adds a folder of this name to the wheel.
DATA = HERE / "bundleflow._native.data"
ALL_FEATURES = "gui,rerun,realsense" + (",cuda" if sys.platform == "linux" else "")
FEATURES = os.environ.get("BUNDLEFLOW_FEATURES", ALL_FEATURES)
COMPILER = "cuda-toolkit[nvcc,nvvm,crt,cudart,cccl]==13.0.*"


os.environ["MATURIN_NO_MISSING_BUILD_BACKEND_WARNING"] = "1"


def lacks_toolkit() -> bool:
    is_found = os.environ.get("CUDA_LIBRARY_PATH") or Path("/usr/local/cuda/bin/nvcc").is_file()
    return "cuda" in FEATURES and not is_found


def get_requires_for_build_wheel(config_settings: dict[str, Any] | None = None) -> list[str]:
    return [COMPILER] if lacks_toolkit() else []


def use_compiler_from_pypi(scratch: Path) -> None:
    spec = importlib.util.find_spec("nvidia.cu13")
    if spec is None or not spec.submodule_search_locations:
        sys.exit(f"the kernels need a CUDA toolkit in CUDA_LIBRARY_PATH, or {COMPILER}")
    os.environ["NVCC"] = str(Path(spec.submodule_search_locations[0], "bin/nvcc"))
    # `cust` must find a library to link. Nothing is taken from it, so an empty archive serves.
    (scratch / "lib64").mkdir()
    (scratch / "lib64/libcuda.a").write_bytes(b"!<arch>\n")
    os.environ["CUDA_LIBRARY_PATH"] = str(scratch)


def build_command() -> Path:
    """With both packages selected, the command and the module share one build of the library."""
    if not shutil.which("cargo"):
        sys.exit("building from source needs Rust; see https://rustup.rs")
    flags = "--locked --release --workspace --no-default-features --bin bundleflow"
    features = ",".join(f"bundleflow-python/{name}" for name in FEATURES.replace(",", " ").split())
    command = ["cargo", "build", *flags.split(), f"--features={features}"]
    command.append("--message-format=json-render-diagnostics")
    built = subprocess.run(command, cwd=HERE, check=True, stdout=subprocess.PIPE, text=True)
    programs = (json.loads(line).get("executable") for line in built.stdout.splitlines())
    return Path(next(filter(None, programs)))


@contextmanager
def prepared(config_settings: dict[str, Any] | None) -> Iterator[dict[str, Any]]:
    """Yields the settings for maturin."""
    with tempfile.TemporaryDirectory() as scratch:
        if lacks_toolkit():
            use_compiler_from_pypi(Path(scratch))
        program = build_command()
        (DATA / "scripts").mkdir(parents=True, exist_ok=True)
        try:
            copy = shutil.copy(program, DATA / "scripts")
            if strip := shutil.which("strip"):
                subprocess.run([strip, copy], check=True)
            arguments = [
                *maturin.get_maturin_pep517_args(config_settings),
                f"--features={FEATURES}",
            ]
            yield {"maturin.build-args": arguments}
        finally:
            shutil.rmtree(DATA)


def build_wheel(
    wheel_directory: str,
    config_settings: dict[str, Any] | None = None,
    metadata_directory: str | None = None,
) -> str:
    with prepared(config_settings) as settings:
        return str(maturin.build_wheel(wheel_directory, settings, metadata_directory))
