"""Holds optical flow to OpenCV's DeepFlow, on generated scenes of the kinds that it finds hard.

usage: flow_scenes.py BUNDLEFLOW [FLAG...]

It needs opencv-contrib-python-headless. The flags are passed to `bundleflow flow`.
"""

import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import TypeAlias

import cv2
import numpy as np
from checks import output_of
from numpy.typing import NDArray

Array: TypeAlias = NDArray[np.float64]
# A scene gives the colour and the point that each ray sees, from an origin and in a frame.
Scene = Callable[[Array, Array, int], tuple[Array, Array]]

WIDTH, HEIGHT, FOCAL_PX = 640, 480, 600.0
NOISE_LEVELS = 0.5
MAX_RATIO = 1.1


def noise(random: np.random.Generator, cell: float) -> Callable[[Array, Array], Array]:
    """Smooth, from about -1 to 1, and with features the size of `cell`."""
    table = random.uniform(-1, 1, (256, 256))

    def sample(u: Array, v: Array) -> Array:
        x, y = ((at / cell % 256).astype(np.float32) for at in (u, v))
        return np.asarray(cv2.remap(table, x, y, cv2.INTER_CUBIC, borderMode=cv2.BORDER_WRAP))

    return sample


def city(random: np.random.Generator) -> Scene:
    """Blocks that hide each other, each with a grid of equal windows."""
    stains = noise(random, 1.5)
    boxes = [(np.array([-500.0, 14, 0]), np.array([500.0, 15, 500]), np.full(3, 90.0), 1e6)]
    boxes.append(
        (np.array([-500.0, -500, 200]), np.array([500.0, 15, 201]), np.full(3, 200.0), 1e6)
    )
    for _ in range(22):
        corner = np.asarray(random.uniform([-45, -22, 28], [35, 4, 90]))
        far = np.array([corner[0] + random.uniform(6, 16), 15, corner[2] + random.uniform(6, 14)])
        boxes.append((corner, far, random.uniform(70, 220, 3), random.uniform(0.7, 1.8)))

    def see(origin: Array, rays: Array, _frame: int) -> tuple[Array, Array]:
        nearest, owner = np.full(rays.shape[:2], np.inf), np.zeros(rays.shape[:2], int)
        for index, (low, high, _, _) in enumerate(boxes):
            ends = [(bound - origin) / rays for bound in (low, high)]
            enters, leaves = np.minimum(*ends).max(2), np.maximum(*ends).min(2)
            is_hit = (enters < leaves) & (enters > 0) & (enters < nearest)
            nearest[is_hit], owner[is_hit] = enters[is_hit], index
        points = origin + nearest[..., None] * rays
        paint, period = (np.array([box[field] for box in boxes])[owner] for field in (2, 3))
        along, up = points[..., 0] + points[..., 2], points[..., 1] + points[..., 2] * (owner == 0)
        is_window = (along / period % 1 > 0.4) & (up / period % 1 > 0.45) & (owner > 1)
        shade = np.where(is_window, 0.35, 1.0) * (1 + 0.05 * stains(along, up))
        return paint * shade[..., None], points

    return see


def smooth_surface(random: np.random.Generator) -> Scene:
    """Gentle hills with a faint texture, on which the light moves more or less."""
    hills, grain, tint = noise(random, 9.0), noise(random, 0.25), random.uniform(150, 220, 3)
    contrast, drift = random.uniform(0.015, 0.04), 0.3 * random.uniform() ** 4

    def see(origin: Array, rays: Array, frame: int) -> tuple[Array, Array]:
        points = origin + 30 * rays
        for _ in range(8):
            depth = 30 + 2.5 * hills(points[..., 0], points[..., 1])
            points = origin + ((depth - origin[2]) / rays[..., 2])[..., None] * rays
        x, y = points[..., 0], points[..., 1]
        slope = hills(x + 1, y + drift * frame) - hills(x - 1, y - drift * frame)
        shade = (0.8 + 0.5 * slope) * (1 + contrast * grain(x, y))
        return tint * shade[..., None], points

    return see


def rays(samples: int) -> Array:
    """So many along each side of a pixel."""
    x, y = ((np.arange(side * samples) + 0.5) / samples - side / 2 for side in (WIDTH, HEIGHT))
    return np.dstack([*np.meshgrid(x / FOCAL_PX, y / FOCAL_PX), np.ones((len(y), len(x)))])


def render(scene: Scene, random: np.random.Generator, paths: list[Path]) -> Array:
    """Writes two views, and returns the true flow."""
    origin = random.uniform(-1, 1, 3) * [0.9, 0.4, 0.8]
    world_from_camera = np.asarray(cv2.Rodrigues(random.uniform(-0.012, 0.012, 3))[0])
    views = [(np.zeros(3), rays(2)), (origin, rays(2) @ world_from_camera.T)]
    for frame, (path, view) in enumerate(zip(paths, views, strict=True)):
        colour = cv2.resize(scene(*view, frame)[0], (WIDTH, HEIGHT), interpolation=cv2.INTER_AREA)
        colour = colour + random.normal(0, NOISE_LEVELS, colour.shape)
        cv2.imwrite(str(path), colour.round().clip(0, 255).astype(np.uint8))
    moved = (scene(np.zeros(3), rays(1), 0)[1] - origin) @ world_from_camera
    return np.asarray(FOCAL_PX * (moved / moved[..., 2:] - rays(1))[..., :2])


def holds(binary: str, flags: tuple[str, ...], name: str, paths: list[Path], truth: Array) -> bool:
    out = paths[0].with_name("flow.flo")
    output_of(binary, "flow", *paths, "-o", out, "--force", *flags)
    grey = [cv2.imread(str(path), cv2.IMREAD_GRAYSCALE) for path in paths]
    flows = cv2.readOpticalFlow(str(out)), cv2.optflow.createOptFlow_DeepFlow().calc(*grey, None)
    ours, theirs = (float(np.linalg.norm(flow - truth, axis=2).mean()) for flow in flows)
    is_close = ours <= MAX_RATIO * theirs
    print(
        f"{'ok' if is_close else 'MISSED':7}{name:20}{ours:7.3f} px, the peer {theirs:7.3f} px: "
        f"{ours / theirs:.2f} times its error"
    )
    return is_close


def main(binary: str, *flags: str) -> None:
    results = []
    with tempfile.TemporaryDirectory() as scratch:
        paths = [Path(scratch, name) for name in ("first.png", "second.png")]
        for kind, count in ((city, 48), (smooth_surface, 18)):
            for seed in range(count):
                random = np.random.default_rng(seed)
                truth = render(kind(random), random, paths)
                results.append(holds(binary, flags, f"{kind.__name__} {seed}", paths, truth))
    sys.exit(not all(results))


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    main(*sys.argv[1:])
