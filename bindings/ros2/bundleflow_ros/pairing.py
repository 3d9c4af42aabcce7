"""Pairs colour with depth by their stamps."""

import statistics
from collections import deque
from itertools import pairwise

from bundleflow.messages import ImageMessage

WAITING = 15
# Stamps this close are a pair at any rate.
SAME_MOMENT_NS = 1_000_000


class Stream:
    def __init__(self) -> None:
        self.waiting: deque[ImageMessage] = deque(maxlen=WAITING)
        self.stamps_ns: deque[int] = deque(maxlen=9)

    def period_ns(self) -> float | None:
        steps = [after - before for before, after in pairwise(self.stamps_ns) if after > before]
        return statistics.median_low(steps) if steps else None


class Pairing:
    """Images pair if they are within half a period, since no other can then be closer."""

    def __init__(self) -> None:
        self.colour, self.depth = Stream(), Stream()

    def add(
        self, own: Stream, image: ImageMessage, max_skew_s: float
    ) -> tuple[ImageMessage, ImageMessage] | None:
        """Returns the colour and the depth of a frame, if this image completes one."""
        other, stamp_ns = self.depth if own is self.colour else self.colour, image.stamp_s.ns
        own.stamps_ns.append(stamp_ns)
        periods_ns = filter(None, (own.period_ns(), other.period_ns()))
        reach_ns = min(min(periods_ns, default=2 * SAME_MOMENT_NS) / 2, max_skew_s * 1e9)
        partner = min(other.waiting, key=lambda it: abs(it.stamp_s.ns - stamp_ns), default=None)
        if partner is None or abs(partner.stamp_s.ns - stamp_ns) > reach_ns:
            own.waiting.append(image)
            return None
        own.waiting.clear()
        while other.waiting.popleft() is not partner:
            pass
        return (image, partner) if own is self.colour else (partner, image)

    def why_unpaired(self) -> str | None:
        """What the latest stamps show, if both streams have some."""
        for name, stream in (("colour", self.colour), ("depth", self.depth)):
            if len(stream.stamps_ns) < 2:
                return None
            if len(set(stream.stamps_ns)) == 1:
                stamp_s = stream.stamps_ns[0] / 1e9
                return (
                    f"the stamps of {name} stand still at {stamp_s:.3f} s; its driver must set them"
                )
        gaps_ns = (d - c for c in self.colour.stamps_ns for d in self.depth.stamps_ns)
        skew_s = min(gaps_ns, key=abs) / 1e9
        if skew_s == 0:
            return None
        return (
            f"colour and depth arrive, but their stamps are too far apart to pair: the nearest differ "
            f"by {skew_s:+.3f} s; stamp both by one clock, or raise `max_skew_s` for slow streams"
        )
