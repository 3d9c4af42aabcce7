"""Replays a recording, and has evo, GTSAM and plyfile read the results.

usage: readers.py BUNDLEFLOW [TUM_FOLDER]

Without a folder it generates the demo.
"""

import json
import math
import sys
import tempfile
from pathlib import Path

import gtsam
from checks import output_of, require
from evo.core import metrics, sync
from evo.tools import file_interface
from plyfile import PlyData

MAX_DISAGREEMENT_M = 1e-5
MAX_MOVE_M = 0.005


def check_with_evo(binary: str, trajectory: Path, reference: Path) -> None:
    """As `evo_ape tum --align --t_max_diff 0.02` does."""
    truth, estimate = map(file_interface.read_tum_trajectory_file, (reference, trajectory))
    valid, details = estimate.check()
    require(valid, f"evo accepts {trajectory.name}: {details}")
    truth, estimate = sync.associate_trajectories(truth, estimate, max_diff=0.02)
    estimate.align(truth)
    error = metrics.APE(metrics.PoseRelation.translation_part)
    error.process_data((truth, estimate))
    theirs_m = error.get_statistic(metrics.StatisticsType.rmse)
    ours_m = json.loads(output_of(binary, "eval", trajectory, reference, "--json"))["ate_m"]["rmse"]
    require(
        abs(theirs_m - ours_m) <= MAX_DISAGREEMENT_M,
        f"its ATE is {theirs_m:.7f} m by evo and {ours_m:.7f} m by eval",
    )


def by_angle(record: str) -> str:
    """g2o's information is of half the angle, which GTSAM would take for the whole."""
    words = record.split()
    if words[0] != "EDGE_SE3:QUAT":
        return record
    scale = [1.0] * 3 + [0.5] * 3
    scales = [scale[row] * scale[column] for row in range(6) for column in range(row, 6)]
    scaled = (float(word) * by for word, by in zip(words[10:], scales, strict=True))
    return " ".join([*words[:10], *map(repr, scaled)])


def check_with_gtsam(run: Path) -> None:
    path = run / "graph.g2o"
    keyframes = json.loads((run / "report.json").read_text())["keyframes"]
    edges = path.read_text().count("EDGE_SE3:QUAT")
    graph, written = gtsam.readG2o(str(path), True)
    require(
        written.size() == keyframes > 1 and graph.size() == edges >= keyframes - 1,
        f"GTSAM reads {written.size()} of {keyframes} poses and {graph.size()} of {edges} edges",
    )
    converted = run / "gtsam.g2o"
    converted.write_text("\n".join(map(by_angle, path.read_text().splitlines())) + "\n")
    graph, _ = gtsam.readG2o(str(converted), True)
    graph.add(gtsam.NonlinearEqualityPose3(0, written.atPose3(0)))

    # From a disturbed start, so that an optimiser which gives up at once cannot pass.
    start = gtsam.Values()
    for key in range(keyframes):
        nudge_m = 0.05 if key else 0.0
        start.insert(key, written.atPose3(key).retract([0, 0, 0, nudge_m, 0, 0]))
    solved = gtsam.LevenbergMarquardtOptimizer(graph, start).optimize()
    moved_m = max(
        math.dist(written.atPose3(key).translation(), solved.atPose3(key).translation())
        for key in range(keyframes)
    )
    require(moved_m <= MAX_MOVE_M, f"its optimum is {1000 * moved_m:.2f} mm from the poses")


def check_exports(binary: str, run: Path) -> None:
    names = {"kitti": "kitti.txt", "euroc": "euroc.csv", "cloud": "cloud.ply", "mesh": "mesh.ply"}
    flags = (f"--{flag}={run / name}" for flag, name in names.items())
    output_of(binary, "export", run, "--voxel", "0.03", *flags)
    tum = file_interface.read_tum_trajectory_file(run / "trajectory.txt")
    for name, read in (
        ("kitti.txt", file_interface.read_kitti_poses_file),
        ("euroc.csv", file_interface.read_euroc_csv_trajectory),
    ):
        poses = zip(read(run / name).poses_se3, tum.poses_se3, strict=True)
        apart = max(abs(ours - same).max() for ours, same in poses)
        require(apart < 1e-7, f"evo reads the same poses from {name}, to {apart:.0e}")

    cloud, mesh = (PlyData.read(run / name) for name in ("cloud.ply", "mesh.ply"))
    points, vertices = cloud["vertex"].count, mesh["vertex"].count
    corners = {int(corner) for face in mesh["face"]["vertex_indices"] for corner in face}
    require(
        points >= vertices > 5000 and corners == set(range(vertices)),
        f"plyfile reads {points} points, and {mesh['face'].count} triangles on {vertices} vertices",
    )


def main(binary: str, given: str | None = None) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        run = Path(scratch, "run")
        recording = Path(given) if given else Path(scratch, "demo")
        if not given:
            output_of(binary, "synth", recording, "--size", "320x240", "--colour", "jpg")
        output_of(binary, "replay", recording, "--headless", "--backend", "cpu", "--out", run)
        for name in ("trajectory.txt", "trajectory_live.txt"):
            check_with_evo(binary, run / name, recording / "groundtruth.txt")
        check_with_gtsam(run)
        check_exports(binary, run)


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    main(*sys.argv[1:])
