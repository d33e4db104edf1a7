"""Numbers that stand for texts in a stage's state."""

from urnstream.base.arrays import Bytes, Floats, Int64s
from urnstream.kernels.runtime.jit import lean_kernel


@lean_kernel
def fill_hashes(offsets: Int64s, data: Bytes, hashes: Floats) -> None:
    """FNV-1a, mixed down to a whole float above 0. Checkpoints hold these, so it is fixed."""
    for row in range(len(hashes)):
        state = -0x340D631B7BDDDCDB
        for place in range(offsets[row], offsets[row + 1]):
            state = (state ^ data[place]) * 0x100000001B3
        state = (state ^ state >> 29) * 0x2545F4914F6CDD1D
        hashes[row] = (state >> 11 & (1 << 52) - 1) + 1
