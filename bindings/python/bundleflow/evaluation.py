"""Trajectories, and their errors."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _native
from ._arrays import Floats, packed
from .setup import StrPath
from .stamp import nanoseconds


@dataclass(frozen=True, eq=False)
class Trajectory:
    """Poses in order of time."""

    stamps_ns: NDArray[np.int64]
    poses: Floats
    """Nx4x4."""

    def __post_init__(self) -> None:
        stamps, poses = np.asarray(self.stamps_ns), np.asarray(self.poses)
        if stamps.size and stamps.dtype.kind == "f":
            raise TypeError("stamps_ns must be whole numbers; for seconds, use Trajectory.of")
        if stamps.ndim != 1 or poses.shape != (len(stamps), 4, 4):
            raise ValueError(
                f"N stamps and Nx4x4 poses are needed, not {stamps.shape} and {poses.shape}"
            )
        object.__setattr__(self, "stamps_ns", packed(stamps, np.int64))
        object.__setattr__(self, "poses", packed(poses, np.float64))

    @classmethod
    def of(cls, stamps_s: ArrayLike, poses: ArrayLike) -> "Trajectory":
        """From stamps in seconds."""
        stamps = [nanoseconds(stamp) for stamp in np.asarray(stamps_s, object).flat]
        return cls(np.array(stamps, np.int64), np.asarray(poses))

    @classmethod
    def read(cls, path: StrPath) -> "Trajectory":
        """Reads a TUM or EuRoC file, or the `trajectory.txt` in a run's folder."""
        file = Path(path, "trajectory.txt") if Path(path).is_dir() else path
        return cls(**_native.read_trajectory(file))

    @property
    def stamps(self) -> Floats:
        """The stamps in seconds."""
        return self.stamps_ns / 1e9

    def write(self, path: StrPath) -> None:
        """Writes a TUM file, in place of any that is there."""
        _native.write_trajectory(self, path)

    def __len__(self) -> int:
        return len(self.stamps_ns)

    def __repr__(self) -> str:
        return f"<bundleflow.Trajectory of {len(self)} poses>"


class Statistics(NamedTuple):
    """A summary of errors."""

    rmse: float
    mean: float
    median: float
    max: float


@dataclass(frozen=True, eq=False)
class Evaluation:
    """How far an estimate lies from a reference."""

    matched: int
    """The poses that have a reference pose. All errors are of these."""
    coverage: float
    """The share of the reference's duration that the estimate spans, without its gaps."""
    ate_m: Statistics
    """The distances after a rigid alignment, without scale."""
    rpe_step: int
    """How many poses apart the relative errors are taken. With fewer poses, they are `None`."""
    rpe_m: Statistics | None
    turn_error_deg: Statistics | None
    aligned: Trajectory
    """The matched poses, in the reference's world."""
    reference: Trajectory
    """Their reference poses."""


def evaluate(
    estimate: Trajectory | StrPath, reference: Trajectory | StrPath, max_diff_s: float | None = None
) -> Evaluation:
    """Scores a trajectory as `bundleflow eval` does, pairing stamps at most `max_diff_s` apart."""
    found = _native.evaluate(
        _trajectory(estimate, "estimate"), _trajectory(reference, "reference"), max_diff_s
    )
    stamps_ns = found.pop("stamps_ns")
    for key in ("ate_m", "rpe_m", "turn_error_deg"):
        found[key] = found[key] and Statistics(*found[key])
    for key in ("aligned", "reference"):
        found[key] = Trajectory(stamps_ns, found[key])
    return Evaluation(**found)


def _trajectory(given: Trajectory | StrPath | None, name: str) -> Trajectory:
    if given is None:
        raise TypeError(f"the {name} is None; a recording may have no reference poses")
    return given if isinstance(given, Trajectory) else Trajectory.read(given)
