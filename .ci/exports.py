"""Exports the demo, and has trimesh, the Khronos validator, pycolmap and PyYAML read the results.

usage: exports.py BUNDLEFLOW FOLDER_OF_NODE_MODULES
"""

import json
import os
import sys
import tempfile
from pathlib import Path

import numpy as np
import pycolmap
import trimesh
import yaml
from checks import output_of, require
from PIL import Image

TRIANGLES = 200_000
VALIDATE = """
const bytes = new Uint8Array(require("fs").readFileSync(process.argv[1]));
require("gltf-validator").validateBytes(bytes).then(own => console.log(JSON.stringify(own.issues)));
"""


def check_mesh(path: Path, triangles: int) -> None:
    mesh = trimesh.load(path, force="mesh", process=False)
    require(
        0.95 * triangles <= len(mesh.faces) <= triangles, f"{path.name}: {len(mesh.faces)} faces"
    )
    require(len(mesh.visual.uv) == len(mesh.vertices), "each vertex has a place in the texture")
    # The camera began 1.4 m above the floor.
    low = mesh.triangles_center[:, 1] < -1.3
    floor = np.average(mesh.face_normals[low], axis=0, weights=mesh.area_faces[low])
    require(floor[1] > 0.7 and abs(mesh.bounds[0][1] + 1.45) < 0.15, "its floor faces y")


def check_glb(path: Path) -> None:
    check_mesh(path, TRIANGLES)
    require(path.stat().st_size < 15e6, f"it has {path.stat().st_size / 1e6:.1f} MB")
    issues = json.loads(output_of("node", "-e", VALIDATE, path))
    require(issues["numErrors"] + issues["numWarnings"] == 0, f"the validator finds {issues}")


def check_photos(colmap: Path, nerfstudio: Path) -> None:
    model = pycolmap.Reconstruction(colmap / "sparse/0")
    model.update_point_3d_errors()
    error_px, points = model.compute_mean_reprojection_error(), model.num_points3D()
    require(0 < error_px < 1.5 and points > 5000, f"{points} points reproject to {error_px:.2f} px")
    frames = json.loads((nerfstudio / "transforms.json").read_text())["frames"]
    worst = 0.0
    for frame in frames:
        image = model.find_image_with_name(Path(frame["file_path"]).name)
        pose = (np.array(frame["transform_matrix"]) @ np.diag([1, -1, -1, 1]))[:3]
        worst = max(worst, np.abs(pose - image.cam_from_world().inverse().matrix()).max())
        files = [frame[key] for key in ("file_path", "depth_file_path", "mask_path")]
        assert {Image.open(nerfstudio / name).size for name in files} == {(640, 480)}
    require(worst < 1e-6, f"nerfstudio's {len(frames)} photos have the poses of COLMAP's")


def check_nav2(path: Path) -> None:
    described = yaml.safe_load(path.read_text())
    cells = np.array(Image.open(path.parent / described["image"]))
    occupancy = 1 - cells / 255
    free = occupancy < described["free_thresh"]
    occupied = occupancy > described["occupied_thresh"]
    free_m2 = free.sum() * described["resolution"] ** 2
    require(
        free_m2 > 10 and occupied.any() and not (free | occupied).all(), f"{free_m2:.1f} m2 is free"
    )


def main() -> None:
    binary, os.environ["NODE_PATH"] = sys.argv[1:]
    with tempfile.TemporaryDirectory() as name:
        run = Path(name)
        output_of(binary, "demo", "--headless", "--out", run)
        export = [binary, "export", name, "--triangles"]
        others = ["--colmap", run / "c", "--nerfstudio", run / "n", "--occupancy", run / "map.yaml"]
        output_of(*export, str(TRIANGLES), "--mesh", run / "room.glb", *map(str, others))
        output_of(*export, "20000", "--mesh", run / "a room.obj", "--voxel", "0.04")
        check_glb(run / "room.glb")
        check_mesh(run / "a room.obj", 20_000)
        check_photos(run / "c", run / "n")
        check_nav2(run / "map.yaml")


if __name__ == "__main__":
    main()
