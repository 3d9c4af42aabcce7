"""Has Rerun's own reader compare what `--rerun` writes with the other files of the run.

Given BUNDLEFLOW, it logs two generated runs: the demo, and one that loses its way and finds it again.
"""

import argparse
import csv
import io
import json
import subprocess
import tempfile
from collections import defaultdict
from decimal import Decimal
from pathlib import Path
from typing import Any

import numpy as np
from checks import require
from PIL import Image
from rerun.experimental import RrdReader

CAMERA = "/world/camera"
IMAGE, DEPTH = f"{CAMERA}/image", f"{CAMERA}/depth"
PICTURES = {
    "colour": (f"{IMAGE}/colour", "EncodedImage:blob"),
    "depth": (f"{DEPTH}/tracked", "DepthImage:buffer"),
} | {
    name: (f"/pictures/{name}", "Image:buffer")
    for name in ("normals", "moving_mask", "scene_flow", "residual_flow", "dense_verify")
}
# What belongs to one frame, and so must be replaced or cleared by the next.
FLEETING = [
    *PICTURES.values(),
    (CAMERA, "Transform3D:translation"),
    (IMAGE, "Pinhole:resolution"),
    (DEPTH, "Pinhole:resolution"),
    (f"{CAMERA}/flow", "Arrows3D:vectors"),
    (f"{IMAGE}/keypoints", "Points2D:positions"),
    (f"{IMAGE}/matches/previous", "LineStrips2D:strips"),
    (f"{IMAGE}/matches/keyframe", "LineStrips2D:strips"),
    *((f"/plots/{name}", "Scalars:scalars") for name in ("matches", "time_ms", "sigma_mm")),
]
# The motion at which the colour of flow saturates.
FULL_FLOW_M = 0.03


class Log:
    """A file's temporal rows, beside its run."""

    def __init__(self, rrd: Path, run: Path) -> None:
        self.run, reader = run, RrdReader(rrd)
        require(len(reader.recordings()) == 1 and reader.blueprints(), "it has a blueprint")
        self.columns: dict[tuple[str, str], list[tuple[int, Any]]] = defaultdict(list)
        self.capture_ns: dict[int, int] = {}
        timelines = set()
        # Through the index at the file's end, which only a finished file has.
        for chunk in reader.store().stream():
            if chunk.is_static:
                continue
            timelines.add(frozenset(chunk.timeline_names))
            batch = chunk.to_record_batch()
            frames = batch["frame"].to_pylist()
            self.capture_ns |= zip(frames, batch["capture"].cast("int64").to_pylist(), strict=True)
            for name in (name for name in batch.schema.names if ":" in name):
                cells = zip(frames, batch[name], strict=True)
                self.columns[chunk.entity_path, name] += [
                    (frame, cell.values) for frame, cell in cells if cell.is_valid
                ]
        require(timelines == {frozenset({"frame", "capture"})}, "each row is on both timelines")
        with (run / "frames.csv").open() as table:
            self.table = {int(row["frame"]): row for row in csv.DictReader(table)}

    def rows(self, entity: str, component: str) -> list[tuple[int, Any]]:
        return sorted(self.columns.get((entity, component), []), key=lambda row: row[0])

    def at(self, entity: str, component: str) -> dict[int, Any]:
        return dict(self.rows(entity, component))

    def last(self, entity: str, component: str) -> list[Any]:
        return list(self.rows(entity, component)[-1][1].to_pylist())

    def under(self, prefix: str) -> set[str]:
        return {entity for entity, _ in self.columns if entity.startswith(prefix)}

    def pictures(self, name: str) -> dict[int, Any]:
        """By frame, without the black one that stands for a missing colour image."""
        (entity, component), found = PICTURES[name], {}
        cleared = self.at(entity, "Clear:is_recursive")
        formats = self.at(entity, component.replace("buffer", "format"))
        for at, cell in self.rows(entity, component):
            data = cell[0].values.to_numpy()
            if name != "colour":
                size = tuple(formats[at][0][side].as_py() for side in ("width", "height"))
                found[at] = Image.frombytes("I;16" if name == "depth" else "RGB", size, data)
            elif at not in cleared:
                found[at] = Image.open(io.BytesIO(data))
        return found

    def poses(self) -> dict[int, Any]:
        """In TUM's order: x y z, then the quaternion's x y z w."""
        turns = self.at(CAMERA, "Transform3D:quaternion")
        shifts = self.rows(CAMERA, "Transform3D:translation")
        return {at: np.array(shift[0].as_py() + turns[at][0].as_py()) for at, shift in shifts}

    def events(self) -> str:
        return "\n".join(text[0].as_py() for _, text in self.rows("/events", "TextLog:text"))


def rotation(pose: np.ndarray) -> np.ndarray:
    x, y, z, w = pose[3:]
    cross = np.array([[0, -z, y], [z, 0, -x], [-y, x, 0]])
    matrix: np.ndarray = np.eye(3) + 2 * w * cross + 2 * cross @ cross
    return matrix


def check_frames(log: Log) -> None:
    missing = [entity for entity, component in FLEETING if not log.rows(entity, component)]
    require(not missing, f"it has the camera, its pictures and the plots (missing: {missing})")
    stamps_ns = {frame: int(Decimal(row["stamp"]) * 10**9) for frame, row in log.table.items()}
    require(
        stamps_ns.keys() == log.capture_ns.keys()
        and all(abs(stamps_ns[frame] - ns) <= 1000 for frame, ns in log.capture_ns.items()),
        f"its times are those of the {len(stamps_ns)} frames",
    )
    accounts = log.at("/frame", "TextDocument:text")
    require(
        all(f"{at}: {row['state']}" in accounts[at][0].as_py() for at, row in log.table.items()),
        "each frame's text gives its state",
    )
    following, stale = dict(zip(log.table, list(log.table)[1:], strict=False)), []
    for entity, component in FLEETING:
        cleared = log.at(entity, "Clear:is_recursive").keys()
        shown = log.at(entity, component).keys() - cleared
        settled = shown | cleared
        stale += [(entity, at) for at in shown if following.get(at, at) not in settled]
    require(not stale, f"nothing outlasts its frame (stale: {stale[:3]})")

    with_pose = ("tracked", "weak", "origin", "unlocalised", "suspect")
    measured = [at for at, row in log.table.items() if row["state"] in with_pose]
    logged = [at for at, _ in log.rows(CAMERA, "Transform3D:translation")]
    require(logged == measured, f"one pose for each of {len(measured)} tracked frames, no other")
    poses = np.array(list(log.poses().values()))
    live = np.loadtxt(log.run / "trajectory_live.txt")[:, 1:]
    poses[:, 3:] *= np.sign((poses[:, 3:] * live[:, 3:]).sum(axis=1, keepdims=True))
    apart = np.abs(poses - live).max()
    require(apart < 1e-5, f"they are those of trajectory_live.txt to {apart:.1e}")
    keypoints = log.at(f"{IMAGE}/keypoints", "Points2D:positions")

    def is_counted(row: dict[str, str], found: int) -> bool:
        """The points that optical flow followed come besides."""
        counted = int(row["keypoints"])
        return found > counted if row["optical_flow"].startswith("matches") else found == counted

    require(
        all(is_counted(log.table[at], len(found)) for at, found in keypoints.items()),
        f"{len(keypoints)} frames have the keypoints that frames.csv counts",
    )


def check_world(log: Log) -> None:
    paths = [entity for entity in log.under("/world/segments") if entity.endswith("/optimised")]
    largest = max(paths, key=lambda entity: len(log.last(entity, "LineStrips3D:strips")[0]))
    segment = largest.removesuffix("/optimised")
    path = np.array(log.last(largest, "LineStrips3D:strips")[0])
    final = np.loadtxt(log.run / "trajectory.txt")[:, 1:4]
    require(
        path.shape == final.shape and np.abs(path - final).max() < 1e-5,
        "the optimised path ends as trajectory.txt",
    )
    pieces = [entity for entity in log.under("/world/segments") if "/live/" in entity]
    drawn = {tuple(at) for piece in pieces for at in log.last(piece, "LineStrips3D:strips")[0]}
    require(drawn == {tuple(pose[:3]) for pose in log.poses().values()}, "the live path is whole")

    graph = [line.split() for line in (log.run / "graph.g2o").read_text().splitlines()]
    vertices = np.array([line[2:5] for line in graph if line[0].startswith("VERTEX")], float)
    frusta, edges, loops = (
        len(log.last(f"{segment}/{name}", "LineStrips3D:strips"))
        for name in ("keyframes", "edges", "loops")
    )
    require(
        frusta == len(vertices) and edges + loops == sum("EDGE" in line[0] for line in graph),
        f"its {frusta} keyframes, {edges} edges and {loops} loops are those of graph.g2o",
    )
    clouds = [
        log.last(cloud, "Transform3D:translation")[0]
        for cloud in log.under("/world/cloud")
        if log.last(cloud, "Transform3D:parent_frame") == [f"tf#{segment}"]
        and log.last(cloud, "Points3D:positions")
    ]
    require(
        clouds and all(np.linalg.norm(vertices - at, axis=1).min() <= 0.0021 for at in clouds),
        f"{len(clouds)} of them have a cloud, at their final pose",
    )


def check_pictures(log: Log) -> None:
    """Each against what it follows from, so that a shifted or scrambled buffer cannot pass."""
    pictures, poses = {name: log.pictures(name) for name in PICTURES}, log.poses()
    lenses = log.at(DEPTH, "Pinhole:image_from_camera")
    before = dict(zip(list(log.table)[1:], log.table, strict=False))
    whole = [at for at in poses if all(at in kind for kind in pictures.values())]
    whole = [at for at in whole if before.get(at) in poses]
    require(whole, f"{len(whole)} of {len(log.table)} frames have a pose and every picture")
    found = defaultdict(list)
    for at in whole[:: max(len(whole) // 40, 1)]:
        seen = {name: np.asarray(kind[at], float) for name, kind in pictures.items()}
        fx, _, _, _, fy, _, cx, cy, _ = lenses[at][0].as_py()
        step = round(seen["depth"].shape[1] / seen["normals"].shape[1])
        y, x = np.indices(seen["depth"].shape) + 0.5
        rays = np.dstack([(x - cx) / fx, (y - cy) / fy, np.ones_like(x)])
        height, width, _ = seen["normals"].shape
        points = (rays * seen["depth"][..., None] / 1000)[::step, ::step][:height, :width]
        has_depth = points[..., 2] > 0
        found["contrast"].append(seen["colour"].std())
        found["with depth"].append(has_depth.mean())

        normals = (seen["normals"] - 128) / 127 * [1, -1, -1]
        own = np.cross(np.gradient(points, axis=0), np.gradient(points, axis=1))
        cosines = (own * normals).sum(axis=2) / (np.linalg.norm(own, axis=2) + 1e-12)
        found["normals"].append(np.median(cosines[has_depth & seen["normals"].any(axis=2)]))

        mask = seen["moving_mask"]
        is_moving, is_known = mask[..., 0] > mask[..., 2], mask.any(axis=2)
        share = float(log.table[at]["moving_share"])
        found["mask"].append(abs(is_moving[is_known].mean() - share))

        now, then = poses[at], poses[before[at]]
        earlier = (points @ rotation(now).T + now[:3] - then[:3]) @ rotation(then)
        expected_m = np.clip(points - earlier, -FULL_FLOW_M, FULL_FLOW_M)
        still = has_depth & ~is_moving & seen["scene_flow"].any(axis=2)
        for name, truth_m in (("scene_flow", expected_m), ("residual_flow", 0)):
            flow_m = (seen[name] - 128) / 127 * FULL_FLOW_M
            found[name].append(np.median(np.linalg.norm(flow_m - truth_m, axis=2)[still]))
        found["motion"].append(np.median(np.linalg.norm(expected_m, axis=2)[still]))

        red, green, blue = seen["dense_verify"].transpose(2, 0, 1)
        tested = (red != green) | (green != blue)  # Black has no depth, and grey is left out.
        found["agrees"].append(((green >= 190) & (blue < 140)).sum() / tested.sum())

    typical = {name: float(np.median(values)) for name, values in found.items()}
    require(typical["contrast"] > 15, f"colour spreads over {typical['contrast']:.0f} levels")
    require(typical["with depth"] > 0.4, f"{typical['with depth']:.0%} of the pixels have depth")
    require(typical["normals"] > 0.8, f"normals fit the depth, cosine {typical['normals']:.2f}")
    require(max(found["mask"]) < 0.03, f"masks fit frames.csv to {max(found['mask']):.3f}")
    flow, residual, motion = (1000 * typical[n] for n in ("scene_flow", "residual_flow", "motion"))
    require(
        max(flow, residual) < max(0.5 * motion, 8),
        f"the still scene moves {motion:.1f} mm by the poses; scene flow misses that by "
        f"{flow:.1f} mm, and {residual:.1f} mm is left as residual",
    )
    require(typical["agrees"] > 0.5, f"{typical['agrees']:.0%} agree in dense verify")


def check(rrd: Path, run: Path, save_to: Path | None = None) -> Log:
    log = Log(rrd, run)
    if save_to:
        save_to.mkdir(parents=True, exist_ok=True)
        for name in PICTURES:
            for frame, picture in log.pictures(name).items():
                picture.save(save_to / f"{frame:06}_{name}.png", compress_level=1)
    check_frames(log)
    check_world(log)
    check_pictures(log)
    return log


def run_of(binary: str, recording: Path, name: str, *flags: str) -> Log:
    rrd, run = recording.parent / f"{name}.rrd", recording.parent / name
    replay = [binary, "replay", str(recording), "--headless", "--backend", "cpu", "--speed", "1"]
    subprocess.run([*replay, *flags, "--out", run, "--rerun", rrd], check=True)
    return check(rrd, run)


def check_dense(log: Log) -> None:
    faces = 0
    for patch in log.under("/world/mesh/"):
        for frame, triangles in log.rows(patch, "Mesh3D:triangle_indices")[-1:]:
            is_gone = any(at >= frame for at in log.at(patch, "Clear:is_recursive"))
            faces += 0 if is_gone else len(triangles)
    header = (log.run / "mesh_live.ply").read_bytes().split(b"end_header")[0].decode()
    written = int(header.split("element face ")[1].split()[0])
    require(written <= faces < 1.01 * written, f"the patches have {faces} of {written} faces")
    require(log.last("/world/grid", "Mesh3D:triangle_indices"), "the grid is drawn")
    with (log.run / "objects.csv").open() as table:
        rows = list(csv.DictReader(table))
    boxes = log.at("/world/segments/0/objects", "Boxes3D:centers")
    apart_m = max(
        np.abs(np.array(boxes[int(row["frame"])].to_pylist()) - [float(row[at]) for at in "xyz"])
        .max(axis=1)
        .min()
        for row in rows
    )
    require(apart_m < 1e-3, f"the {len(rows)} boxes are those of objects.csv")


def check_demo(binary: str, recording: Path) -> None:
    log = run_of(binary, recording, "whole", "--dense")
    check_dense(log)
    files = sorted((recording / "rgb").iterdir(), key=lambda file: float(file.stem))
    apart = max(
        np.abs(np.asarray(picture, float) - np.asarray(Image.open(files[frame]))).mean()
        for frame, picture in log.pictures("colour").items()
    )
    require(apart < 3, f"each colour image is its frame's own, to {apart:.1f} levels")
    arrows = log.at(f"{CAMERA}/flow", "Arrows3D:vectors")
    moving = [frame for frame, vectors in arrows.items() if len(vectors) > 50]
    require(moving and 85 <= min(moving) <= max(moving) < 170, "arrows show the figure alone")
    loops = json.loads((log.run / "report.json").read_text())["loops"]
    drawn = log.last("/world/segments/0/loops", "LineStrips3D:strips")
    require(loops and drawn and "closed a loop" in log.events(), "the loop is drawn and told")
    error_cm = max(error[0].as_py() for _, error in log.rows("/plots/error_cm", "Scalars:scalars"))
    require(
        log.under("/world/segments/0/reference") and 0 < error_cm < 10,
        f"the reference path is at most {error_cm:.1f} cm from the live one",
    )


def check_losses(binary: str, recording: Path) -> None:
    """Spoils the demo: a covered lens, an unreadable file, and a jump across its circle."""
    colour, depth = (sorted((recording / kind).iterdir()) for kind in ("rgb", "depth"))
    for file in colour[20:31]:
        Image.new("RGB", (320, 240)).save(file)
    for file in depth[20:31]:
        Image.new("I;16", (320, 240)).save(file)
    depth[31].write_bytes(b"")
    for file in colour[32:190] + depth[32:190]:
        file.unlink()
    log = run_of(binary, recording, "spoilt", "--imu", "off")
    for words in ("are left out", "lost: no depth", "skipped: ", "1 joined segment 0"):
        require(words in log.events(), f"an event says `{words}`")
    over = log.at(*PICTURES["colour"])[31][0].values.to_numpy()
    require(not np.any(Image.open(io.BytesIO(over))), "the unreadable frame's colour is black")

    began = min(at for at, row in log.table.items() if row["segment"] == "1")
    shifts = log.at("/world/segments/0", "Transform3D:translation")
    label = log.at("/world/segments/0/label", "Points3D:labels")
    require(
        shifts[began][0].as_py()[0] > 10 and "set aside" in label[began][0].as_py(),
        f"segment 0 is set aside and labelled when segment 1 begins, at frame {began}",
    )
    first, second = (
        np.array(
            log.last(entity, "Transform3D:translation")[0]
            + log.last(entity, "Transform3D:quaternion")[0]
        )
        for entity in ("/world/segments/0", "/world/segments/1")
    )
    placed = rotation(second) @ log.poses()[began][:3] + second[:3]
    final = np.loadtxt(log.run / "trajectory.txt")[list(log.poses()).index(began), 1:4]
    apart_m = np.linalg.norm(placed - final)
    require(
        not first[:6].any() and apart_m < 0.03 < np.linalg.norm(final),
        f"once joined, its live path begins {100 * apart_m:.1f} cm from the optimised one",
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundleflow", nargs="?", help="the binary that makes the runs")
    parser.add_argument("--rrd", type=Path, help="check this file instead")
    parser.add_argument("--run", type=Path, help="the folder of the run that wrote it")
    parser.add_argument("--pictures", type=Path, help="a folder in which to save its pictures")
    given = parser.parse_args()
    if given.rrd and given.run and not given.bundleflow:
        check(given.rrd, given.run, given.pictures)
    elif given.bundleflow and not (given.rrd or given.run or given.pictures):
        with tempfile.TemporaryDirectory() as scratch:
            demo = Path(scratch, "demo")
            synth = [given.bundleflow, "synth", demo, "--size", "320x240", "--colour", "jpg"]
            subprocess.run(synth, check=True)
            check_demo(given.bundleflow, demo)
            check_losses(given.bundleflow, demo)
    else:
        parser.error("give BUNDLEFLOW, or else --rrd and --run")


if __name__ == "__main__":
    main()
