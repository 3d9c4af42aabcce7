"""Beside other users of CUDA in one process."""

import bundleflow
import numpy as np
import pytest
from bundleflow import Frame, Recording
from conftest import needs_gpu

pytestmark = needs_gpu


def poses(room: Recording, frames: list[Frame], convert: type) -> np.ndarray:
    with bundleflow.Tracker(room, backend="cuda") as tracker:
        for stamp_s, rgb, depth in frames[:10]:
            tracker.track(stamp_s, convert(rgb), convert(depth))
    return tracker.finish().poses


def test_pytorchs_tensors_are_read_after_the_work_that_makes_them(
    room: Recording, frames: list[Frame]
) -> None:
    torch = pytest.importorskip("torch")
    busy = torch.ones(4096, 4096, device="cuda")

    def late(array: np.ndarray) -> object:
        tensor = torch.from_numpy(array).cuda()
        out = torch.zeros_like(tensor.transpose(0, 1).contiguous())
        torch.cuda.synchronize()
        for _ in range(5):
            busy @ busy
        return out.transpose(0, 1).copy_(tensor)

    expected = poses(room, frames, np.asarray)
    assert len(expected) == 10 and np.array_equal(poses(room, frames, late), expected)
    with torch.cuda.stream(torch.cuda.Stream()):
        assert np.array_equal(poses(room, frames, late), expected)
    assert (busy @ busy)[0, 0].item() == 4096
    with pytest.raises(ValueError, match="type that NumPy lacks"):
        poses(
            room,
            frames,
            lambda array: torch.zeros(array.shape, dtype=torch.bfloat16, device="cuda"),
        )


def test_cupys_arrays_are_read_backwards_too(room: Recording, frames: list[Frame]) -> None:
    cupy = pytest.importorskip("cupy")
    found = poses(room, frames, lambda array: cupy.asarray(array[::-1].copy())[::-1])
    assert np.array_equal(found, poses(room, frames, np.asarray))
