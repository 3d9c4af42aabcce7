"""Has the RealSense SDK write freiburg1_rpy as a .bag and as a .db3, and replays both.

usage: sdk_bags.py BUNDLEFLOW TUM_FOLDER MAKE_BAG NEWER_SDK

MAKE_BAG is a script that records a TUM folder through the SDK. The installed pyrealsense2 writes
.bag files, and the one in the folder NEWER_SDK writes .db3 files.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from checks import output_of, require

FRAMES = 150
INTRINSICS = ["517.3", "516.5", "318.6", "255.3"]
MAX_DIFFERENCE_M = 0.003


def main(binary: str, sequence: str, make_bag: str, newer_sdk: str) -> None:
    with tempfile.TemporaryDirectory() as scratch:

        def replay(recording: Path) -> Path:
            run = Path(scratch, f"{recording.name}.run")
            flags = [f"--intrinsics={','.join(INTRINSICS)}", f"--frames=..{FRAMES}"]
            output_of(
                binary, "replay", recording, "--headless", "--backend=cpu", "--out", run, *flags
            )
            return run / "trajectory.txt"

        expected = replay(Path(sequence))
        for name, python_path in [("rpy.bag", ""), ("rpy.db3", newer_sdk)]:
            path = Path(scratch, name)
            flags = [f"--frames={FRAMES}", "--identity", "--k", *INTRINSICS]
            environment = os.environ | {"PYTHONPATH": python_path}
            command = [sys.executable, make_bag, sequence, str(path), *flags]
            subprocess.run(command, check=True, env=environment)
            kind = json.loads(output_of(binary, "info", path, "--json"))["format"]
            require(kind == f"RealSense {path.suffix}", f"{name} is a {kind}")
            scores = json.loads(output_of(binary, "eval", replay(path), expected, "--json"))
            matched, difference_m = scores["matched"], scores["ate_m"]["rmse"]
            require(
                matched == FRAMES and difference_m <= MAX_DIFFERENCE_M,
                f"{matched} of {FRAMES} poses lie {1000 * difference_m:.3f} mm from the folder's",
            )
            path.unlink()


if __name__ == "__main__":
    if len(sys.argv) != 5:
        sys.exit(__doc__)
    main(*sys.argv[1:])
