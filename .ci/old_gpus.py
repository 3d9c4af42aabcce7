"""Checks the advice for no driver, no card, and a card or a driver that is too old.

usage: old_gpus.py BUNDLEFLOW FOLDER_OF_THE_STUB_DRIVER

The binary must be built with `--features cuda`.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from checks import built_shim, output_of, require

# The card's compute capability, the driver's version, and the advice for them.
CASES = [
    (61, 13000, "the Old Card has compute capability 6.1, but the kernels need 7.5"),
    (90, 11040, "a driver for CUDA 11.4 that cannot load these kernels; update the driver"),
]


def check(binary: str, environment: dict[str, str], advice: str, folder: Path) -> None:
    def run(*arguments: str | Path) -> tuple[int, str]:
        ended = subprocess.run(
            [binary, *arguments], capture_output=True, text=True, check=False, env=environment
        )
        return ended.returncode, " ".join((ended.stdout + ended.stderr).split())

    require(advice in run("doctor")[1], f"doctor says: {advice}")
    replay = ["replay", "recordings/sample", "--frames", "..2", "--force", "--out", str(folder)]
    status, said = run(*replay, "--backend", "cuda")
    require(status == 1 and advice in said, "so does --backend cuda, which fails")
    status, said = run(*replay, "--backend", "auto")
    require(status == 0 and advice in said and "on cpu" in said, "auto says so, and uses the CPU")


def main() -> None:
    binary, stub = sys.argv[1], Path(sys.argv[2], "libcuda.so.1")
    require(
        "libcuda" not in output_of("ldd", binary), "the program does not need the driver to start"
    )
    with tempfile.TemporaryDirectory() as name:
        for driver_file, advice in ("libabsent.so", "loading"), (stub, "starting"):
            chosen = {**os.environ, "BUNDLEFLOW_CUDA_LIBRARY": str(driver_file)}
            check(binary, chosen, f"{advice} the NVIDIA driver failed", Path(name) / "run")
        shim = built_shim("cuda", Path(name), stub)
        for capability, driver, advice in CASES:
            card = {"SHIM_CAPABILITY": str(capability), "SHIM_DRIVER": str(driver)}
            check(binary, {**os.environ, **shim, **card}, advice, Path(name) / "run")


if __name__ == "__main__":
    main()
