"""Loops over runs and places in an array, where NumPy would be slow."""

import numpy as np
from numpy.typing import NDArray

from urnstream.base.arrays import Floats, Int32s, Int64s
from urnstream.kernels.counting.layout import copy
from urnstream.kernels.runtime.jit import lean_kernel
from urnstream.kernels.runtime.views import prefetch

_AHEAD = 16


@lean_kernel
def gather(arena: Floats, starts: Int64s, offsets: Int64s, flat: Floats) -> None:
    for i in range(len(starts)):
        coming = starts[min(i + _AHEAD, len(starts) - 1)]
        prefetch(arena, coming)
        prefetch(arena, coming + offsets[i + 1] - offsets[i])
        copy(arena, starts[i], flat, offsets[i], offsets[i + 1] - offsets[i])


@lean_kernel
def scatter(arena: Floats, starts: Int64s, offsets: Int64s, flat: Floats) -> None:
    for i in range(len(starts)):
        copy(flat, offsets[i], arena, starts[i], offsets[i + 1] - offsets[i])


@lean_kernel
def mark(flags: NDArray[np.bool_], places: Int32s) -> None:
    for place in places:
        flags[place] = True


@lean_kernel
def rank_cells(p: Floats, offsets: Int64s, kept: Int64s, cells: Int64s) -> None:
    """Fill cells[kept[i]:kept[i + 1]] with forecast i's likeliest cells. Ties keep their order."""
    for i in range(len(offsets) - 1):
        first = end = kept[i]
        for cell in range(offsets[i], offsets[i + 1]):
            if end < kept[i + 1]:
                end += 1
            elif p[cell] <= p[cells[end - 1]]:
                continue
            place = end - 1
            while place > first and p[cells[place - 1]] < p[cell]:
                cells[place] = cells[place - 1]
                place -= 1
            cells[place] = cell
