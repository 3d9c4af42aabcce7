"""The tracker through its restarts, and the thread that takes its reports."""

import tempfile
import threading
from collections.abc import Callable
from pathlib import Path

import bundleflow
from bundleflow import Report, Tracker, Volume

from .frames import Frames, Placed
from .geometry import Matrix
from .parameters import Parameters
from .rig import Rig


class Session:
    """The executor's thread calls all but `volume`. `on_report` is called on a thread of its own."""

    def __init__(
        self,
        parameters: Parameters,
        on_report: Callable[[Report, Placed | None], None],
        warn: Callable[[str], None],
    ) -> None:
        self._parameters, self._on_report, self._warn = parameters, on_report, warn
        self.tracker: Tracker | None = None
        self.rig: Rig | None = None
        self.has_failed = False
        self._frames = Frames()
        # It guards `tracker` and `_frames` against the other threads.
        self._lock = threading.Lock()
        self._threads: list[threading.Thread] = []
        self._scratch = tempfile.TemporaryDirectory(prefix="bundleflow-")
        self._loaded: Path | None = None
        self._kept: Path | None = None
        self._near: Matrix | None = None
        self._is_frozen = False

    def start(self, rig: Rig) -> None:
        """Begins to track, or begins again in the map so far."""
        self._keep_map()
        self._stop()
        try:
            tracker = self._new_tracker(rig, self._kept or self._loaded, self._loaded is not None)
        except bundleflow.Error as error:
            if self._loaded or not self._kept:
                raise
            self._warn(f"the map so far does not fit the new images, so a new one begins: {error}")
            self._kept = None
            tracker = self._new_tracker(rig, None, False)
        self._run(tracker, rig)

    def reset(self) -> None:
        """Forgets the poses, and all of the map that is not in a loaded file."""
        self._stop()
        self._frames, self._kept, self._near = Frames(), None, None
        if self._loaded:
            self._frames.load_map()

    def load_map(self, path: Path) -> None:
        """If it cannot be used, the present run goes on."""
        bundleflow.read_keyframes(path)
        tracker = self.rig and self._new_tracker(self.rig, path, True)
        self._stop()
        self._loaded, self._kept = path, None
        self._frames.load_map()
        if tracker and self.rig:
            self._run(tracker, self.rig)

    def save_map(self, path: Path) -> None:
        if self.tracker is None:
            raise bundleflow.Error("there is no map to save, since no frame has been tracked yet")
        self.tracker.save_map(path)

    def set_pose(self, map_from_base: Matrix) -> None:
        """In a loaded map it says where to look. Otherwise it moves the map."""
        if self._loaded:
            self._keep_map()
            self._stop()
            self._near = map_from_base
        with self._lock:
            self._frames.set_pose(map_from_base, moves_map=not self._loaded)

    def volume(self) -> tuple[Volume, Matrix] | None:
        """The dense map, with the transform from its frame to `map`."""
        tracker = self.tracker
        try:
            volume = tracker and tracker.volume()
        except bundleflow.Error:
            return None
        with self._lock:
            anchor = self._frames.map_from_segment(volume.segment) if volume else None
            is_current = tracker is self.tracker
        return (volume, anchor) if volume and anchor is not None and is_current else None

    def close(self) -> None:
        self._stop()
        for thread in self._threads:
            thread.join()
        self._scratch.cleanup()

    def _new_tracker(self, rig: Rig, saved: Path | None, is_loaded: bool) -> Tracker:
        return Tracker(
            calibration=rig.calibration,
            size=rig.size,
            backend=self._parameters.backend,
            settings=self._parameters.settings(),
            imu=bundleflow.Imu(rig.camera_from_imu),
            base_from_camera=rig.base_from_camera,
            wheels_from_camera=rig.wheels_from_camera,
            world="level",
            map=saved,
            localize_only=is_loaded and self._parameters["localize_only"],
            start_near=self._near,
            masks=True,
            dense=self._parameters["dense_map"],
            realtime=True,
        )

    def _run(self, tracker: Tracker, rig: Rig) -> None:
        with self._lock:
            self.tracker, self.rig, self.has_failed, self._near = tracker, rig, False, None
            self._frames.begin_run(has_map=bool(self._kept or self._loaded))
        self._is_frozen = bool(self._loaded) and self._parameters["localize_only"]
        self._threads = [thread for thread in self._threads if thread.is_alive()]
        self._threads.append(
            threading.Thread(target=self._take_reports, args=[tracker], name="reports")
        )
        self._threads[-1].start()

    def _stop(self) -> None:
        """The run's thread finishes it, so that nothing waits for its last solve."""
        with self._lock:
            self.tracker = None

    def _keep_map(self) -> None:
        if self.tracker is None or self._is_frozen:
            return
        # A run may not save over the file that it began with.
        path = Path(self._scratch.name, "b" if self._kept and self._kept.name == "a" else "a")
        try:
            self.tracker.save_map(path)
        except bundleflow.Error as error:
            self._warn(f"the run's map is not kept: {error}")
            return
        with self._lock:
            self._kept = path
            self._frames.keep_map()

    def _take_reports(self, tracker: Tracker) -> None:
        try:
            with tracker:
                while tracker is self.tracker:
                    if report := tracker.poll(0.1):
                        with self._lock:
                            if tracker is self.tracker:
                                self._on_report(report, self._frames.place(report))
        except bundleflow.Error as error:
            self._warn(f"tracking has failed, and begins again: {error}")
        finally:
            self.has_failed |= tracker is self.tracker
