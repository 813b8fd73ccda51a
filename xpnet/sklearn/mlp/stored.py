"""The classes that a saved or pickled MLP holds, by the names that the format gives them."""

from typing import Any

from scipy.sparse import csr_array, csr_matrix

from ...data.scaling import Moments, Scaler
from ...data.survey import Columns
from ...state.packing import Part
from .data import Rows
from .descent import Course
from .draws import Shuffles
from .replay import Replay
from .slips import Slips
from .tally import Tally
from .units import Units
from .weights import Weights


def _sparse_part(cls: type) -> Part:
    """A stream keeps some of its rows, which may be sparse."""

    def fields(matrix: Any) -> dict[str, Any]:
        return {name: getattr(matrix, name) for name in ("data", "indices", "indptr", "shape")}

    def build(data: Any, indices: Any, indptr: Any, shape: tuple[int, int]) -> Any:
        matrix = cls((data, indices, indptr), shape, copy=True)
        matrix.check_format(full_check=True)  # SciPy's compiled code trusts the indices
        return matrix

    return Part(cls, fields, build)


PARTS = {
    "columns": Part.of(Columns),
    "course": Part.of(Course),
    "csr_array": _sparse_part(csr_array),
    "csr_matrix": _sparse_part(csr_matrix),
    "moments": Part.of(Moments),
    "replay": Part.of(Replay),
    "rows": Part.of(Rows),
    "scaler": Part.of(Scaler),
    "shuffles": Part.of(Shuffles),
    "slips": Part.of(Slips),
    "tally": Part.of(Tally),
    "units": Part.of(Units),
    "weights": Part(Weights, Weights.stored_fields, Weights),
}
