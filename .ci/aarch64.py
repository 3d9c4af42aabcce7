"""Checks under qemu that an aarch64 build gives the bytes of this machine's.

usage: aarch64.py BUNDLEFLOW BUNDLEFLOW_FOR_AARCH64

The second must be built with `--features cuda`.
"""

import os
import sys
import tempfile
from pathlib import Path

from checks import output_of, require

# The first has the dot product instruction, as an Orin does, and the second has not.
PROCESSORS = ("cortex-a76", "cortex-a53")
RUN_FILES = (
    "trajectory.txt",
    "odometry.txt",
    "frames.csv",
    "objects.csv",
    "graph.g2o",
    "map.bfmap",
    "mesh_live.ply",
)
# A driver that prints the arguments that reach it, and then has no device.
DRIVER = """#include <stdio.h>
int cuInit(unsigned flags) { printf("cuInit(%u) ", flags); return 100; }
int cuGetErrorString(int error, const char** text) { *text = error == 100 ? "code 100" : "?"; return 0; }
"""


def results(program: list[str], inputs: Path, out: Path) -> dict[str, bytes]:
    """Tracking with an IMU, a figure and the dense map, and then each dense method alone."""
    cpu = ("--backend", "cpu")
    dense = ("--dense", "--set", "dense.voxel_m=0.05", "--world", "level")
    output_of(
        *program, "replay", "recordings/sample", *cpu, *dense, "--headless", "--out", out / "sample"
    )
    output_of(
        *program,
        "replay",
        inputs,
        *cpu,
        *dense,
        "--frames",
        "70..",
        "--headless",
        "--out",
        out / "room",
    )
    images = sorted(Path("recordings/sample/rgb").iterdir())[:4:3]
    output_of(*program, "flow", *images, *cpu, "-o", out / "flow.flo")
    output_of(*program, "stereo", *images, *cpu, "-o", out / "disparity.pfm")
    files = [
        *(f"{run}/{name}" for run in ("sample", "room") for name in RUN_FILES),
        "flow.flo",
        "disparity.pfm",
    ]
    return {name: (out / name).read_bytes() for name in files}


def main(native: str, foreign: str) -> None:
    emulator = ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu"]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        output_of(native, "synth", folder / "room", "--size", "160x120", "--frames", "110")
        expected = results([native], folder / "room", folder / "native")
        for processor in PROCESSORS:
            found = results(
                [*emulator, "-cpu", processor, foreign], folder / "room", folder / processor
            )
            different = [file for file in expected if found[file] != expected[file]]
            require(
                not different,
                f"{processor} gives the same bytes in {different or 'every file'}",
            )

        (folder / "driver.c").write_text(DRIVER)
        output_of(
            "aarch64-linux-gnu-gcc",
            "-shared",
            "-fPIC",
            folder / "driver.c",
            "-o",
            folder / "driver.so",
        )
        require(
            "loading the NVIDIA driver failed" in output_of(*emulator, foreign, "doctor"),
            "it starts without a driver",
        )
        os.environ["BUNDLEFLOW_CUDA_LIBRARY"] = str(folder / "driver.so")
        said = output_of(*emulator, foreign, "doctor")
        require(
            "cuInit(0)" in said and "code 100" in said, "calls reach a driver with their arguments"
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
