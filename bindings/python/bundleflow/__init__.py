"""A real-time RGB-D SLAM front end, on CUDA or the CPU. Begin at `Tracker` and `open`.

Camera axes are x right, y down and z forward. Lengths are metres, a size is (width, height), and a
transform is named `target_from_source`. Warnings go to the logger `bundleflow`.
"""

from . import _native, messages
from ._arrays import StereoPair
from .calibration import Calibration, DepthCamera, Imu, Intrinsics, pose_matrix, pose_vector
from .dense import Occupancy, OccupancyGrid, Surface, Volume
from .errors import Error
from .evaluation import Evaluation, Statistics, Trajectory, evaluate
from .maps import merge_maps, read_keyframes
from .methods import (
    Features,
    Flow,
    Match,
    OpticalFlow,
    SceneFlow,
    Stereo,
    features,
    match,
    scene_flow,
)
from .reports import MovingObject, Odometry, Report, Result, Segment
from .setup import Backend, set_threads, settings
from .sources import Camera, Frame, ImuSample, OdometrySample, Recording, Source, demo, open
from .stamp import Stamp
from .tracker import Tracker

__version__ = _native.VERSION

__all__ = [
    "Backend",
    "Calibration",
    "Camera",
    "DepthCamera",
    "Error",
    "Evaluation",
    "Features",
    "Flow",
    "Frame",
    "Imu",
    "ImuSample",
    "Intrinsics",
    "Match",
    "MovingObject",
    "Occupancy",
    "OccupancyGrid",
    "Odometry",
    "OdometrySample",
    "OpticalFlow",
    "Recording",
    "Report",
    "Result",
    "SceneFlow",
    "Segment",
    "Source",
    "Stamp",
    "Statistics",
    "Stereo",
    "StereoPair",
    "Surface",
    "Tracker",
    "Trajectory",
    "Volume",
    "demo",
    "evaluate",
    "features",
    "match",
    "merge_maps",
    "messages",
    "open",
    "pose_matrix",
    "pose_vector",
    "read_keyframes",
    "scene_flow",
    "set_threads",
    "settings",
]
