"""Numbers that a file holds as text, read as the dtype of the input that they feed."""

import reprlib

import pyarrow as pa
import pyarrow.compute as pc

from tfc._formats.dtypes import DType, Kind, kind_of, uint64


def read_numbers(cells: pa.Array, dtype: DType, *, decimal_comma: bool = False) -> pa.Array:
    """Return `cells` as bools, integers or doubles, for the encoder to narrow."""
    cells = spelled = pc.utf8_trim_whitespace(cells)
    if decimal_comma:
        if pc.any(pc.match_substring(cells, ".")).as_py():
            raise ValueError(f"{_show(cells)} has a point, but the decimal mark is a comma")
        spelled = pc.replace_substring(cells, ",", ".")
    try:
        match kind_of(dtype):
            case Kind.BOOL:
                return spelled.cast(pa.bool_())
            case Kind.INTEGER:
                return _integers(spelled, pa.uint64() if dtype is uint64 else pa.int64())
            case _:
                return _doubles(spelled)
    except pa.ArrowInvalid:
        raise ValueError(_complaint(cells, dtype, decimal_comma)) from None


def _integers(cells: pa.Array, kind: pa.DataType) -> pa.Array:
    if not pc.any(pc.match_substring(cells, "x", ignore_case=True)).as_py():  # Hex would wrap.
        try:
            return cells.cast(kind)
        except pa.ArrowInvalid:
            cells = pc.replace_substring_regex(cells, r"^\+?(-?\d+)(\.0*)?$", r"\1")
            if pc.all(pc.match_substring_regex(cells, r"^-?\d+$")).as_py():
                return cells.cast(kind)
    return _doubles(cells)


def _doubles(cells: pa.Array) -> pa.Array:
    numbers = cells.cast(pa.float64())
    if pc.any(is_infinite := pc.is_inf(numbers)).as_py():
        written = cells.filter(is_infinite)
        if not pc.all(pc.match_substring(written, "inf", ignore_case=True)).as_py():
            raise OverflowError(f"{_show(written)} is beyond the range of float64")
    return numbers


def _complaint(cells: pa.Array, dtype: DType, decimal_comma: bool) -> str:
    if not (cell := cells[0].as_py()):
        return "the cell is empty; fill it or drop the row"
    remedy = ""
    if "," in cell and not decimal_comma:
        remedy = (
            ". If its comma is the decimal mark, pass --decimal-comma; "
            "if it groups thousands, save the number without it"
        )
    return f"{_show(cells)} is not a value of {dtype}{remedy}"


def _show(cells: pa.Array) -> str:
    """A batch that fails is halved, so only the message for a single row is ever shown."""
    return reprlib.repr(cells[0].as_py())
