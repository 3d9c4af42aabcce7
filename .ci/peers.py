"""Times the CPU backend beside OpenCV, Open3D and ORB-SLAM3, in turns, and holds it to its targets.

usage: peers.py BUNDLEFLOW DATA [ORB_SLAM3_COMMAND...]

It needs opencv-contrib-python-headless, open3d, and a machine that does nothing else. The command,
if given, gets the clips as further arguments, and must print `CLIP: ... median N ms` for each.
"""

import json
import re
import statistics
import sys
import tempfile
import timeit
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np
import open3d
from checks import output_of

SIZE = (640, 480)
DISPARITIES = 128
TURNS = 3
# The most of the peer's time that each row may take.
LIMITS = {"sift": 1 / 3, "stereo": 1.0, "flow": 1.0, "fusion": 1.0, "replay": 0.75}


def median_ms(work: Callable[[], object]) -> float:
    return 1000 * statistics.median(timeit.repeat(work, number=1, repeat=TURNS))


def compare(name: str, ours_ms: float, theirs_ms: float) -> bool:
    holds = ours_ms <= LIMITS[name.split()[0]] * theirs_ms
    print(
        f"{'ok' if holds else 'MISSED':7}{name:40}{ours_ms:8.1f} ms, the peer {theirs_ms:8.1f} ms: "
        f"{theirs_ms / ours_ms:.2f} times as fast"
    )
    return holds


def on_one_thread(binary: str, data: Path, scratch: Path) -> list[bool]:
    stereo = [scratch / name for name in ("left.png", "right.png")]
    for path in stereo:
        image = cv2.imread(str(data / "stereo/motorcycle" / path.name))
        cv2.imwrite(str(path), cv2.resize(image, SIZE, interpolation=cv2.INTER_AREA))
    flow = [data / "flow/urban2" / name for name in ("frame0.png", "frame1.png")]
    clip = data / "sequences/redkitchen"
    flags = ("--json", "--backend", "cpu", "--threads", "1")
    pairs: list[str | Path] = ["--stereo-pair", *stereo, "--flow-pair", *flow]
    ours = json.loads(output_of(binary, "bench", clip, *flags, *pairs))

    cv2.setNumThreads(1)
    views = sorted(clip.rglob("*.color.*"))[::16]
    left, right, first, second, *frames = (
        cv2.imread(str(path), cv2.IMREAD_GRAYSCALE) for path in (*stereo, *flow, *views)
    )
    sift, deep_flow = cv2.SIFT_create(1024), cv2.optflow.createOptFlow_DeepFlow()
    sgbm = cv2.StereoSGBM_create(0, DISPARITIES, 5, 200, 800, mode=cv2.STEREO_SGBM_MODE_HH)
    theirs = {
        "sift": median_ms(lambda: [sift.detectAndCompute(f, None) for f in frames]) / len(frames),
        "stereo": median_ms(lambda: sgbm.compute(left, right)),
        "flow": median_ms(lambda: deep_flow.calc(first, second, None)),
    }
    return [compare(name, ours[name], time_ms) for name, time_ms in theirs.items()]


def fusion(binary: str, data: Path) -> bool:
    """Both fuse redkitchen at 1 cm on all cores. The peer is given the reference's poses."""
    clip = data / "sequences/redkitchen"
    ours = json.loads(output_of(binary, "bench", clip, "--json", "--backend", "cpu"))
    tensor, real = open3d.core.Tensor, open3d.core.float32
    grid = open3d.t.geometry.VoxelBlockGrid(
        ("tsdf", "weight", "color"), (real,) * 3, (1, 1, 3), 0.01, 8, 80_000
    )
    lenses = [tensor([[f, 0, 320], [0, f, 240], [0, 0, 1]]) for f in (585.0, 525.0)]
    times_ms = []
    files = (sorted(clip.rglob(f"*.{kind}.*"))[:100] for kind in ("depth", "color", "pose"))
    for *paths, pose in zip(*files, strict=True):
        depth, colour = (open3d.t.io.read_image(str(path)) for path in paths)
        view = (tensor(np.linalg.inv(np.loadtxt(pose))), 1000.0, 5.0, 4.0)
        start = timeit.default_timer()
        blocks = grid.compute_unique_block_coordinates(depth, lenses[0], *view)
        grid.integrate(blocks, depth, colour, *lenses, *view)
        times_ms.append(1000 * (timeit.default_timer() - start))
    return compare("fusion", ours["integrate_1cm"], statistics.median(times_ms))


def replays(binary: str, data: Path, scratch: Path, peer: tuple[str, ...]) -> list[bool]:
    def frame_ms(clip: Path) -> float:
        flags = ("--headless", "--backend", "cpu", "--force")
        output_of(binary, "replay", clip, *flags, "--out", scratch / "run")
        return 1000 / float(json.loads((scratch / "run/report.json").read_text())["fps"])

    def peers_ms(clip: Path, said: str) -> float:
        found = re.search(rf"{re.escape(clip.name)}: .*median ([\d.]+) ms", said)
        if not found:
            sys.exit(f"the peer printed no time for {clip.name}")
        return float(found[1])

    clips = sorted((data / "sequences").iterdir())
    # A shared machine's speed drifts from minute to minute, so the two take turns.
    turns = [({own: frame_ms(own) for own in clips}, output_of(*peer, *clips)) for _ in range(5)]
    return [
        compare(
            f"replay {clip.name}",
            statistics.median(ours[clip] for ours, _ in turns),
            statistics.median(peers_ms(clip, said) for _, said in turns),
        )
        for clip in clips
    ]


def main(binary: str, data: str, *peer: str) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        results = on_one_thread(binary, Path(data), Path(scratch))
        results.append(fusion(binary, Path(data)))
        if peer:
            results += replays(binary, Path(data), Path(scratch), peer)
        else:
            print("skipped: the replays, as there is no command for ORB-SLAM3")
    sys.exit(not all(results))


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    main(*sys.argv[1:])
