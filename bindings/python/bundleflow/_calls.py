"""What surrounds a call into the native module."""

import logging
import os
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

from . import _native
from .errors import Error

T = TypeVar("T")

log = logging.getLogger("bundleflow")
_process_with_threads: int | None = None


def pass_on_log() -> None:
    for line in _native.take_log():
        log.warning("%s", line)


def refuse_after_fork() -> None:
    """A fork copies neither the library's threads nor its CUDA context, so work there would hang."""
    global _process_with_threads
    _process_with_threads = _process_with_threads or os.getpid()
    if _process_with_threads != os.getpid():
        raise Error("bundleflow was in use before this process was forked; start it by `spawn`")


def interruptibly(work: Callable[[], T]) -> T:
    """Does long work on another thread, so that Ctrl-C is raised at once."""
    return result_of_work(in_background(work))


def result_of_work(future: Future[T]) -> T:
    try:
        return future.result()
    finally:
        pass_on_log()


def in_background(work: Callable[[], T], *, must_end: bool = False) -> Future[T]:
    """If it `must_end`, as when it writes a file, Python waits for it before it exits."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:  # noqa: BLE001 (the caller raises it)
            future.set_exception(error)

    threading.Thread(target=run, name="bundleflow", daemon=not must_end).start()
    return future
