"""Where the work runs, and with which settings."""

import numbers
import os
import re
from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np

from . import _native
from ._calls import log, pass_on_log, refuse_after_fork
from .errors import Error

StrPath: TypeAlias = str | os.PathLike[str]
SettingsLike: TypeAlias = Mapping[str, Any] | StrPath | None
"""Values by `table.key`, as in `{"sift.max_keypoints": 500}`, or a TOML file of them."""


class Backend:
    """The CPU or a GPU. Keep one and pass it on, if a method is called many times.

    `choice` is `cpu`, `cuda`, `cuda:N`, or `auto`, which takes a GPU if one works.
    """

    def __init__(self, choice: str = "auto") -> None:
        refuse_after_fork()
        named = re.fullmatch(r"auto|cpu|cuda(?::(\d{1,4}))?", str(choice))
        if not named:
            raise ValueError(f"the backend is {choice!r}, but must be auto, cpu, cuda or cuda:N")
        try:
            self._native = _native.Backend(None if named[0] == "cpu" else int(named[1] or 0))
        except Error as error:
            if choice != "auto":
                raise
            say = log.warning if os.path.exists("/dev/nvidiactl") else log.info
            say("running on the CPU, since %s", error)
            self._native = _native.Backend(None)

    @property
    def name(self) -> str:
        """`cpu` or `cuda`."""
        return self._native.name()

    @property
    def device(self) -> str:
        """A description of the hardware."""
        return self._native.device()

    def __repr__(self) -> str:
        return f"<bundleflow.Backend {self.name}: {self.device}>"


def backend_of(backend: "Backend | str") -> Backend:
    refuse_after_fork()
    return backend if isinstance(backend, Backend) else Backend(backend)


def set_threads(count: int) -> None:
    """Limits the threads of the CPU backend, which has one for each core. Call it before all else."""
    if not 0 < count <= 1024:
        raise ValueError(f"the threads must be from 1 to 1024, not {count}")
    refuse_after_fork()
    _native.set_threads(count)


def settings(changes: SettingsLike = None, *, camera: str | None = None) -> dict[str, Any]:
    """Every setting by `table.key`: the defaults, under the preset of a `camera` and the `changes`.

    The command `bundleflow config` explains each.
    """
    if camera and not _native.Settings.has_preset(camera):
        raise ValueError(f"there is no preset for {camera!r}; try D405, D435, D455 or L515")
    tables = native_settings(changes, camera).tables().items()
    return {
        f"{table}.{key}": _as_written(value)
        for table, values in tables
        if table not in ("calibration", "change")
        for key, value in values.items()
    }


def _as_written(value: object) -> object:
    """Many settings have 32 bits, in which 0.1 would show as 0.10000000149."""
    is_narrow = isinstance(value, float) and float(np.float32(value)) == value
    return float(str(np.array(value, np.float32))) if is_narrow else value


def native_settings(changes: SettingsLike, camera: str | None = None) -> _native.Settings:
    if isinstance(changes, Mapping):
        made = _native.Settings(camera, None, [_assignment(*item) for item in changes.items()])
    else:
        made = _native.Settings(camera, changes, [])
    pass_on_log()
    return made


def _assignment(key: str, value: object) -> str:
    if not re.fullmatch(r"\w+\.\w+", key, re.ASCII):
        raise ValueError(f"{key!r} is not a setting; write table.key, as in sift.max_keypoints")
    if isinstance(value, bool | np.bool_):
        return f"{key}={'true' if value else 'false'}"
    if isinstance(value, numbers.Integral):
        return f"{key}={int(value)}"
    if isinstance(value, numbers.Real):
        return f"{key}={float(value)!r}"
    raise TypeError(f"`{key}` must be a number, True or False, not {value!r}")
