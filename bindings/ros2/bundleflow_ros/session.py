"""The tracker through its restarts, and the thread that takes its reports."""

import itertools
import shutil
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import bundleflow
from bundleflow import Report, Tracker, Volume

from .frames import Anchors, Frames, Placed
from .geometry import Matrix
from .parameters import Parameters
from .rig import Rig


class StoredMap(NamedTuple):
    """A map in the session's own folder, in which a run can begin."""

    path: Path
    keyframes: int
    anchors: Anchors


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
        self._folder = tempfile.TemporaryDirectory(prefix="bundleflow-")
        self._new_paths = (
            Path(self._folder.name, f"{number}.bfmap") for number in itertools.count()
        )
        self._loaded: StoredMap | None = None
        # What the run began in, and the maps that did not suit it.
        self._current: StoredMap | None = None
        self._set_aside: list[StoredMap] = []
        self._written: set[Path] = set()
        self._near: Matrix | None = None
        self._is_frozen = False

    def start(self, rig: Rig) -> None:
        """Begins to track, in the largest map so far that suits the images and the settings."""
        self._pause()
        stored = sorted(
            filter(None, [self._current, *self._set_aside]), key=lambda own: -own.keyframes
        )
        for saved in [*stored, None]:
            try:
                tracker = self._new_tracker(rig, saved, self._loaded is not None)
                break
            except bundleflow.Error as error:
                if self._loaded or saved is None:
                    raise
                self._warn(
                    f"the map so far is set aside, and another begins: {str(error).replace(str(saved.path), 'it')}"
                )
        self._current, self._set_aside = saved, [own for own in stored if own is not saved]
        self._run(tracker, rig)

    def reset(self) -> None:
        """Forgets the poses, and all of the map that is not in a loaded file."""
        self._begin_anew(Frames())

    def load_map(self, path: Path) -> None:
        """If it cannot be used, the present run goes on. It is copied, so that it can be saved over."""
        segments = bundleflow.read_keyframes(path)
        copy = shutil.copyfile(path / "map.bfmap" if path.is_dir() else path, next(self._new_paths))
        loaded = StoredMap(copy, sum(map(len, segments.values())), Anchors.of_file(segments))
        tracker = self.rig and self._new_tracker(self.rig, loaded, True)
        if len(segments) > 1:
            self._warn(
                f"{path} has {len(segments)} parts that nothing joins; only the first is the frame `map`"
            )
        self._loaded = loaded
        self._begin_anew(self._frames)
        if tracker and self.rig:
            self._run(tracker, self.rig)

    def unload_map(self) -> None:
        if self._loaded:
            self._loaded = None
            self.reset()

    def save_map(self, path: Path) -> list[Path]:
        """Any maps that were set aside go beside the largest. A file of an earlier session becomes `.old`."""
        own = (
            self._store() if self.tracker and not self.has_failed and not self._is_frozen else None
        )
        stored = sorted(
            filter(None, [own or self._current, *self._set_aside]), key=lambda own: -own.keyframes
        )
        if not stored:
            raise bundleflow.Error("there is no map to save, since no frame has been tracked yet")
        paths = [
            path,
            *(path.with_stem(f"{path.stem}-{number}") for number in range(2, len(stored) + 1)),
        ]
        for saved, target in zip(stored, paths, strict=True):
            whole = shutil.copyfile(saved.path, target.with_name(f"{target.name}.part"))
            if target.is_file() and target not in self._written:
                target.replace(target.with_name(f"{target.name}.old"))
            self._written.add(whole.replace(target))
        self._tidy()
        return paths

    def set_pose(self, map_from_base: Matrix) -> None:
        """In a loaded map it says where to look. Otherwise it moves the map."""
        if self._loaded:
            self._pause()
            self._near = map_from_base
        with self._lock:
            change = self._frames.set_pose(map_from_base)
        if kept := self._current:
            anchors = (
                kept.anchors.only([kept.anchors.measured])
                if self._loaded
                else kept.anchors.moved(change)
            )
            self._current = kept._replace(anchors=anchors)

    def volume(self) -> tuple[Volume, Matrix] | None:
        """The dense map, with the transform from its frame to `map`."""
        tracker = self.tracker
        try:
            volume = tracker and tracker.volume()
        except bundleflow.Error:
            return None
        with self._lock:
            anchor = self._frames.anchors.map_from_segment.get(volume.segment) if volume else None
            is_current = tracker is self.tracker
        return (volume, anchor) if volume and anchor is not None and is_current else None

    def close(self) -> None:
        self._stop()
        for thread in self._threads:
            thread.join()
        self._folder.cleanup()

    def _new_tracker(self, rig: Rig, saved: StoredMap | None, is_loaded: bool) -> Tracker:
        return Tracker(
            calibration=rig.calibration,
            size=rig.size,
            backend=self._parameters.backend,
            settings=self._parameters.settings(),
            imu=bundleflow.Imu(rig.camera_from_imu),
            base_from_camera=rig.base_from_camera,
            wheels_from_camera=rig.wheels_from_camera,
            world="level",
            map=saved and saved.path,
            localize_only=is_loaded and self._parameters["localize_only"],
            start_near=self._near,
            masks=True,
            dense=self._parameters["dense_map"],
            realtime=True,
        )

    def _run(self, tracker: Tracker, rig: Rig) -> None:
        with self._lock:
            self.tracker, self.rig, self.has_failed = tracker, rig, False
            self._frames.begin_run(self._current and self._current.anchors)
        self._is_frozen = self._loaded is not None and self._parameters["localize_only"]
        thread = threading.Thread(target=self._take_reports, args=[tracker], name="reports")
        self._threads = [*(own for own in self._threads if own.is_alive()), thread]
        thread.start()
        self._tidy()

    def _stop(self) -> None:
        """The run's thread finishes it, so that nothing waits for its last solve."""
        with self._lock:
            self.tracker = None

    def _pause(self) -> None:
        """Stops, and keeps the run's map for the next."""
        if self.tracker and not self._is_frozen:
            try:
                self._current = self._store()
            except bundleflow.Error as error:
                self._warn(f"what this run has mapped is not kept: {error}")
        self._stop()

    def _begin_anew(self, frames: Frames) -> None:
        self._stop()
        self._frames, self._current, self._set_aside, self._near = frames, self._loaded, [], None
        if self._loaded:
            frames.forget_place()

    def _store(self) -> StoredMap:
        assert self.tracker, "only a run has a map to store"
        self.tracker.save_map(path := next(self._new_paths))
        segments = bundleflow.read_keyframes(path)
        with self._lock:
            return StoredMap(
                path, sum(map(len, segments.values())), self._frames.anchors.only(segments)
            )

    def _tidy(self) -> None:
        needed = {own.path for own in (self._loaded, self._current, *self._set_aside) if own}
        for path in set(Path(self._folder.name).iterdir()) - needed:
            path.unlink()

    def _take_reports(self, tracker: Tracker) -> None:
        try:
            with tracker:
                try:
                    while tracker is self.tracker:
                        if report := tracker.poll(0.1):
                            self._pass_on(tracker, report)
                finally:
                    self.has_failed |= tracker is self.tracker
        except bundleflow.Error as error:
            self._warn(f"tracking has failed, and begins again: {error}")

    def _pass_on(self, tracker: Tracker, report: Report) -> None:
        with self._lock:
            if tracker is self.tracker:
                placed = self._frames.place(report)
                if placed and placed.map_covariance is not None:
                    self._near = None
                self._on_report(report, placed)
