"""Shapes as users give them, and the shapes of views."""

import math
import operator
import reprlib
from collections.abc import Iterable
from itertools import islice
from typing import Any, SupportsIndex, TypeAlias

from tfc._capi.native import MAX_RANK
from tfc._formats.protos import PartialShape

Shape: TypeAlias = tuple[int, ...]
ShapeLike: TypeAlias = SupportsIndex | Iterable[SupportsIndex]

_INT64_MAX = 2**63 - 1


def _items(shape: Any) -> tuple[Any, ...]:
    if isinstance(shape, str | bytes | set | dict):
        raise TypeError(f"a shape is a sequence of sizes, not {type(shape).__name__}")
    try:
        items = iter(shape)
    except TypeError:
        return (shape,)
    sizes = tuple(islice(items, MAX_RANK + 1))
    if len(sizes) > MAX_RANK:
        raise ValueError(f"the rank of a shape is at most {MAX_RANK}")
    return sizes


def _size(item: Any) -> int:
    try:
        size = operator.index(item)
    except TypeError:
        raise TypeError(f"a size in a shape is an integer, not {reprlib.repr(item)}") from None
    if abs(size) > _INT64_MAX:
        raise ValueError("a size in the shape is too large for any tensor")
    return size


def as_shape(shape: ShapeLike) -> Shape:
    """Return a tuple of sizes. The extension checks their signs and their product."""
    return tuple(map(_size, _items(shape)))


def as_partial_shape(shape: Any) -> PartialShape:
    """Return a checked shape, in which None or -1 stood for an unknown size."""
    if shape is None or getattr(shape, "rank", 0) is None:
        return None
    sizes = tuple(-1 if item is None else _size(item) for item in _items(shape))
    if min(sizes, default=0) < -1:
        raise ValueError(f"the shape {reprlib.repr(sizes)} has a negative size other than -1")
    if math.prod(size for size in sizes if size > 0) > _INT64_MAX:
        raise ValueError(f"the shape {reprlib.repr(sizes)} is too large for any tensor")
    return tuple(None if size == -1 else size for size in sizes)


def fits(shape: Shape, wanted: PartialShape) -> bool:
    return wanted is None or (
        len(shape) == len(wanted)
        and all(want in (None, size) for size, want in zip(shape, wanted, strict=True))
    )


def shape_holding(count: int, shape: ShapeLike) -> Shape:
    """Return `shape` with its -1 worked out, provided that it has `count` elements."""
    sizes = as_shape(shape)
    if sizes.count(-1) > 1 or min(sizes, default=0) < -1:
        raise ValueError(f"the shape {sizes} may have one -1, and no other negative size")
    known = math.prod(size for size in sizes if size != -1)
    if -1 not in sizes:
        if known != count:
            raise ValueError(f"the tensor has {count} elements, but the shape {sizes} has {known}")
        return sizes
    if known == 0 or count % known:
        raise ValueError(
            f"the tensor has {count} elements, and the shape {sizes} has {known} for each step of "
            "its -1, so no one size fits"
        )
    return tuple(count // known if size == -1 else size for size in sizes)


def bitcast_shape(shape: Shape, old_size: int, new_size: int, wanted: ShapeLike | None) -> Shape:
    """Return the shape for the same bytes as elements of `new_size` bytes."""
    byte_count = math.prod(shape) * old_size
    if wanted is not None:
        sizes = as_shape(wanted)
        needed = math.prod(size for size in sizes if size != -1) * new_size
        if min(sizes, default=0) >= 0 and needed != byte_count:
            raise ValueError(f"the tensor has {byte_count} bytes, but {sizes} needs {needed}")
        if byte_count % new_size:
            raise ValueError(f"the tensor has {byte_count} bytes, not a multiple of {new_size}")
        return shape_holding(byte_count // new_size, sizes)
    if new_size <= old_size:
        return shape if new_size == old_size else (*shape, old_size // new_size)
    if shape[-1:] != (new_size // old_size,):
        raise ValueError(
            f"each new element takes {new_size // old_size} old ones from the last axis, "
            f"but the shape is {shape}; pass the shape that you want"
        )
    return shape[:-1]


def flattened_shape(shape: Shape, begin: int, rank: int) -> Shape:
    """Keep `rank` axes from `begin`, merging the others into the nearest or adding axes of 1."""
    if not 1 <= rank <= MAX_RANK:
        raise ValueError(f"the rank must be from 1 to {MAX_RANK}, not {rank}")
    if not -rank <= begin <= len(shape):
        raise ValueError(f"{rank} axes from axis {begin} lie outside the shape {shape}")
    sizes = [1] * rank
    for axis, size in enumerate(shape):
        sizes[min(max(axis - begin, 0), rank - 1)] *= size
    return tuple(sizes)


def indexed(shape: Shape, key: object) -> tuple[Shape, int]:
    """Return the shape and first element of ``tensor[key]``: integers, then at most one slice."""
    parts = key if isinstance(key, tuple) else (key,)
    start = 0
    for axis, part in enumerate(parts):
        is_slice = isinstance(part, slice) and part.step in (None, 1) and axis == len(parts) - 1
        if not (is_slice or _is_integer(part)):
            raise TypeError(
                "a Tensor is indexed by integers, then at most one slice with no step; "
                "use .numpy() for richer indexing"
            )
        if axis == len(shape):
            raise IndexError(f"{len(parts)} indices are too many for the shape {shape}")
        length, inner = shape[axis], shape[axis + 1 :]
        if is_slice:
            first, stop, _ = part.indices(length)
            return (max(stop - first, 0), *inner), start + first * math.prod(inner)
        index = operator.index(part)
        if not -length <= index < length:
            raise IndexError(f"index {index} is outside axis {axis}, which has size {length}")
        start += index % length * math.prod(inner)
    return shape[len(parts) :], start


def _is_integer(value: object) -> bool:
    return (
        isinstance(value, SupportsIndex)
        and not isinstance(value, bool)
        and getattr(value, "ndim", 0) == 0
    )
