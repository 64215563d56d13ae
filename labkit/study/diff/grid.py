"""Where a tensor's divergences lie, counted on a coarse grid.

The tensor is seen as a matrix whose columns are its last axis.
"""

import math

import numpy as np
import pandas as pd

from labkit.display.diff import Map
from labkit.floats import Kind
from labkit.study.diff.tensors import Box

_MOST_ROWS, _MOST_COLUMNS = 64, 128
_CODES = Kind.INACCURATE + 1  # the later kinds are about a result as a whole


class Grid:
    def __init__(self, shape: tuple[int, ...]) -> None:
        self.shape = shape
        self._matrix = rows, columns = math.prod(shape[:-1]), math.prod(shape[-1:])
        self._cell = _cell_size(rows, _MOST_ROWS), _cell_size(columns, _MOST_COLUMNS)
        cells = math.ceil(rows / self._cell[0]), math.ceil(columns / self._cell[1])
        # A checkpoint may keep a thousand grids. A complex element counts twice.
        self._counts = np.zeros((*cells, _CODES), np.min_scalar_type(2 * math.prod(self._cell)))

    def add(self, box: Box, where: np.ndarray, codes: np.ndarray) -> dict[Kind, int]:
        """Count the kinds that some elements of a block have. Return their totals."""
        *leading, column = np.ix_(*(np.arange(part.start, part.stop) for part in box)) or [0]
        row = np.ravel_multi_index(leading, self.shape[:-1]) if leading else 0
        cell = row // self._cell[0] * self._counts.shape[1] + column // self._cell[1]
        slots = np.asarray(cell)[where] * _CODES + codes
        counts = np.bincount(slots, minlength=self._counts.size).reshape(self._counts.shape)
        counts[..., Kind.OK] = 0
        self._counts += counts.astype(self._counts.dtype)
        totals = enumerate(counts.sum(axis=(0, 1)).tolist())
        return {Kind(code): total for code, total in totals if total}

    def map(self, name: str, most_rows: int = _MOST_ROWS, most_columns: int = _MOST_COLUMNS) -> Map:
        """The cells that hold divergences, merged until they fit, each with its gravest kind."""
        counts, cell = self._counts.astype(np.int64), []
        for axis, most in enumerate((most_rows, most_columns)):
            merged = _cell_size(counts.shape[axis], most)
            counts = np.add.reduceat(counts, np.arange(0, counts.shape[axis], merged), axis)
            cell.append(self._cell[axis] * merged)
        rows, columns = np.nonzero(counts.any(axis=2))
        found = counts[rows, columns]
        heights = np.minimum(cell[0], self._matrix[0] - rows * cell[0])
        widths = np.minimum(cell[1], self._matrix[1] - columns * cell[1])
        cells = {
            "row": rows,
            "column": columns,
            "kind": [Kind(code).label for code in np.argmax(found > 0, axis=1)],
            "share": np.minimum(found.sum(axis=1) / (heights * widths), 1),
        }
        return Map(name, self.shape, self._matrix, (cell[0], cell[1]), pd.DataFrame(cells))


def _cell_size(length: int, most_cells: int) -> int:
    """A power of two, so that cells line up with a kernel's tiles."""
    return 1 << (max(math.ceil(length / most_cells), 1) - 1).bit_length()
