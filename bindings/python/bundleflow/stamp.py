"""Times, which keep their nanoseconds."""

import math
import numbers
from decimal import Decimal

_MAX_S = 9e9


class Stamp(float):
    """Seconds, as a float that also keeps the nanoseconds which a float of Unix time loses."""

    __slots__ = ("ns",)
    ns: int

    @classmethod
    def from_ns(cls, ns: int) -> "Stamp":
        """The time that is so many nanoseconds after the clock's zero."""
        stamp = cls(ns / 1_000_000_000)
        stamp.ns = int(ns)
        return stamp


def nanoseconds(stamp_s: float) -> int:
    """A plain float counts as the shortest decimal that it prints as."""
    if not isinstance(stamp_s, float) and not isinstance(stamp_s, numbers.Real):
        raise TypeError(f"a stamp must be a number of seconds, not {type(stamp_s).__name__}")
    if not (math.isfinite(stamp_s) and abs(stamp_s) < _MAX_S):
        raise ValueError(f"{stamp_s} is no time in seconds; for nanoseconds, use Stamp.from_ns")
    exact: int | None = getattr(stamp_s, "ns", None)
    return round(Decimal(repr(float(stamp_s))) * 1_000_000_000) if exact is None else exact
