"""The package's exception. A bad argument is a `TypeError` or a `ValueError` instead."""

from typing import Any


class Error(RuntimeError):
    """Work has failed. Losing track is no error: it is a report's `state`."""

    result: Any = None
    """If a run failed, its `Result` up to then."""
