"""Times `track` and the reading of its pose, to set beside `track_time.rs` on the same frames.

usage: track_time.py RECORDING [BACKEND]
"""

import statistics
import sys
import time

import bundleflow


def main(path: str, backend: str = "auto") -> None:
    recording = bundleflow.open(path)
    frames = list(recording)
    times_ms = []
    with bundleflow.Tracker(recording, backend=backend) as tracker:
        for stamp_s, rgb, depth in frames:
            began = time.perf_counter()
            _ = tracker.track(stamp_s, rgb, depth).pose
            times_ms.append(1000 * (time.perf_counter() - began))
    print(f"{statistics.median(times_ms[5:]):.3f} ms on {tracker.backend.name}")


if __name__ == "__main__":
    main(*sys.argv[1:])
