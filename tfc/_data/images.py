"""Encoded images as a model's input, decoded and resized by TensorFlow's ops while the model runs.

The size in an image's header is checked first, since a few kilobytes can decode to gigabytes.
"""

import math
import os
import struct
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tfc import errors
from tfc._data import json_values
from tfc._data.columns import FULL_BATCH_BYTES, MISSING, Chunk
from tfc._data.selection import Binding, Feature, Selection
from tfc._formats import dtypes
from tfc._formats.description import TensorSpec
from tfc._formats.dtypes import Kind, kind_of
from tfc._formats.problems import with_fields
from tfc._runtime.eager import eager_op
from tfc._runtime.tensor import Tensor

MOST_PIXELS = 80_000_000

_MOST_IMAGES = 256
_CHANNELS = (1, 3, 4)
_LUMA = np.array([0.2989, 0.5870, 0.1140], np.float32)  # As in tf.image.rgb_to_grayscale.
_JPEG, _PNG = b"\xff\xd8\xff", b"\x89PNG\r\n\x1a\n"
_ENCODED = TensorSpec(dtypes.string, (None,), "dense", ())


class Canvas(NamedTuple):
    """What an input wants of an image. A size of None is the image's own."""

    height: int | None
    width: int | None
    channels: int
    channel_axis: int | None
    """Within one image: the last, the first, or none for plain grey."""
    dtype: np.dtype[Any]

    @classmethod
    def of(cls, spec: TensorSpec) -> "Canvas | None":
        """Return None for an input that cannot hold a batch of images."""
        if spec.kind != "dense" or not spec.dtype:
            return None
        if kind_of(spec.dtype) not in (Kind.INTEGER, Kind.REAL):
            return None
        dtype = spec.dtype.as_numpy_dtype
        match spec.shape or (None,) * 4 * (spec.shape is None):
            case (_, height, width, channels) if channels in _CHANNELS:
                return cls(height, width, channels or 3, -1, dtype)
            case (_, channels, height, width) if channels in _CHANNELS:
                return cls(height, width, channels or 3, 0, dtype)
            case (_, height, width, None):
                return cls(height, width, 3, -1, dtype)
            case (None | 1, height, width) if width not in _CHANNELS:
                return cls(height, width, 1, None, dtype)
        return None

    @property
    def batch_size(self) -> int:
        """Images of their own size run alone, since they seldom match, and may be large."""
        if not (self.height and self.width):
            return 1
        fitting = 2 * FULL_BATCH_BYTES // (4 * self.height * self.width * self.channels)
        return min(1 << max(fitting.bit_length() - 1, 0), _MOST_IMAGES)

    def filled(self, data: bytes, pixel_range: tuple[float, float]) -> NDArray[Any]:
        """Return the image in `data`, with black and white at the ends of `pixel_range`."""
        image = _decoded(data, self.channels)
        size = [self.height or image.shape[0], self.width or image.shape[1]]
        batch = eager_op("ExpandDims")(image, 0)
        resized = eager_op("ResizeBilinear")(batch, size, half_pixel_centers=True)
        pixels, (low, high) = _with_channels(resized.numpy()[0], self.channels), pixel_range
        if (low, high) != (0, 255):
            pixels /= np.float32(255 / (high - low))
            pixels += np.float32(low)
        pixels = np.rint(pixels) if self.dtype.kind in "iu" else pixels
        pixels = pixels.astype(self.dtype, copy=False)
        if self.channel_axis is None:
            return pixels[..., 0]
        return np.moveaxis(pixels, -1, self.channel_axis)

    def checked(self, pixel_range: tuple[float, float] | None) -> tuple[float, float]:
        """Return the range to fill. Only an input of integers has one that goes without saying."""
        if self.dtype.kind in "iu":
            ends, limits = pixel_range or (0, 255), np.iinfo(self.dtype)
            if limits.min <= ends[0] and ends[1] <= limits.max:
                return ends
            problem = f"an input of {self.dtype} cannot hold pixels from {ends[0]:g} to {ends[1]:g}"
        elif pixel_range:
            return pixel_range
        else:
            problem = "these are encoded images, and tfc cannot know the model's range of pixels"
        raise with_fields(ValueError(problem), hint="pixel_range")


class Decoder:
    """Decodes the columns of `bindings` that hold images, on threads of its own."""

    def __init__(self, selection: Selection, bindings: Mapping[str, Binding]) -> None:
        self._pixel_range = selection.pixel_range
        self._canvases = {
            (binding.columns[0], binding.spec): canvas
            for binding in bindings.values()
            if len(binding.columns) == 1 and (canvas := Canvas.of(binding.spec))
        }
        if self._pixel_range and not self._canvases:
            problem = "a range of pixels is given, but no input has numbers in the shape of images"
            raise with_fields(ValueError(problem), hint="no_images")
        threads = selection.runner.core.config.intra_op_threads or os.cpu_count()
        self._pool = ThreadPoolExecutor(threads, "tfc-images") if self._canvases else None

    def reading(self, chunk: Chunk, batch_size: int | None) -> Chunk:
        """Return `chunk` with pixels for its images, of which the first start to decode now."""
        found = {key: item for key, item in self._canvases.items() if chunk.holds_bytes(key[0])}
        if not (found and self._pool):
            return chunk
        size = batch_size or min(canvas.batch_size for canvas in found.values())
        columns = {
            key: _Column(chunk, key[0], canvas, self._pixel_range, self._pool, size)
            for key, canvas in found.items()
        }
        return _ImageChunk(chunk, columns, size)


class _Column:
    """Keeps the images of the batch at hand, which may be tried in parts, and starts the next."""

    def __init__(
        self,
        chunk: Chunk,
        name: str,
        canvas: Canvas,
        pixel_range: tuple[float, float] | None,
        pool: ThreadPoolExecutor,
        size: int,
    ) -> None:
        self._chunk, self._name, self._canvas, self._range = chunk, name, canvas, pixel_range
        self._pool, self._size = pool, size
        self._images: dict[int, Future[NDArray[Any]]] = {}
        self._start(chunk.rows[:size])

    def pixels(self, rows: range) -> NDArray[Any]:
        self._canvas.checked(self._range)
        self._images = {row: item for row, item in self._images.items() if row >= rows.start}
        self._start(self._chunk.rows[rows.start : rows.stop + self._size])
        images = [self._images[row].result() for row in rows]
        if len({image.shape for image in images}) > 1:
            raise ValueError("the images differ in size")
        return np.stack(images)

    def _start(self, rows: range) -> None:
        for row in rows:
            if row not in self._images:
                self._images[row] = self._pool.submit(self._image, row)

    def _image(self, row: int) -> NDArray[Any]:
        cells = self._chunk.cells(self._name, range(row, row + 1), _ENCODED)
        (data,) = cells.tolist() if isinstance(cells, Tensor) else cells
        if (data := json_values.decode(data, _ENCODED)) is None:
            raise ValueError(MISSING)
        if not isinstance(data, bytes | bytearray):
            raise TypeError(f"value is {type(data).__name__}, but others are encoded images")
        return self._canvas.filled(bytes(data), self._canvas.checked(self._range))


class _ImageChunk(Chunk):
    def __init__(
        self, chunk: Chunk, columns: Mapping[tuple[str, TensorSpec], _Column], size: int
    ) -> None:
        super().__init__(chunk.place)
        self._chunk, self._columns, self.most_rows = chunk, columns, size

    def cells(self, name: str, rows: range, spec: TensorSpec) -> Any:
        column = self._columns.get((name, spec))
        return column.pixels(rows) if column else self._chunk.cells(name, rows, spec)

    def kept(self, name: str, rows: range) -> Any:
        return self._chunk.kept(name, rows)

    def side_by_side(self, names: Sequence[str], rows: range, spec: TensorSpec) -> Tensor:
        return self._chunk.side_by_side(names, rows, spec)

    def examples(self, features: Mapping[str, Feature], rows: range) -> Any:
        return self._chunk.examples(features, rows)


def _decoded(data: bytes, channels: int) -> Any:
    """Return the first frame. Only the decoders of PNG and JPEG convert channels themselves."""
    encoded = Tensor(data, dtypes.string)
    converts = data.startswith(_PNG) or (data.startswith(_JPEG) and channels != 4)
    try:
        if (count := _pixel_count(data, encoded)) > MOST_PIXELS:
            raise ValueError(f"the image has {count:,} pixels, over the limit of {MOST_PIXELS:,}")
        image = eager_op("DecodeImage")(
            encoded, channels=channels if converts else 0, expand_animations=False
        )
    except (struct.error, IndexError):
        raise ValueError("the image is cut short") from None
    except errors.InvalidArgumentError as error:
        raise ValueError(f"the image cannot be decoded: {error}") from None
    if not image.size:
        raise ValueError("the image has no pixels")
    return image


def _with_channels(pixels: NDArray[Any], channels: int) -> NDArray[Any]:
    if pixels.shape[-1] == channels:
        return pixels
    colours = pixels[..., :3] if pixels.shape[-1] > 2 else pixels[..., :1].repeat(3, axis=-1)
    if channels == 1:
        return np.asarray(colours @ _LUMA)[..., None]
    opaque = np.full((*colours.shape[:2], channels - 3), 255, np.float32)
    return np.concatenate([colours, opaque], axis=-1)


def _pixel_count(data: bytes, encoded: Tensor) -> int:
    """Return how many pixels a decoder would make, from the header alone."""
    if data.startswith(_JPEG):
        return math.prod(eager_op("ExtractJpegShape")(encoded).tolist()[:2])
    if data.startswith(_PNG) and data[12:16] == b"IHDR":
        return math.prod(struct.unpack_from(">II", data, 16))
    if data.startswith(b"BM"):
        return abs(math.prod(struct.unpack_from("<ii", data, 18)))
    if data.startswith(b"GIF8"):
        return _gif_pixels(data)
    if data.startswith(b"RIFF") and data[8:12] == b"WEBP":
        return _webp_pixels(data)
    start = f"it starts {data[:12]!r}" if data else "it is empty"
    raise ValueError(f"value is not a JPEG, PNG, GIF, BMP or WebP image; {start}")


def _gif_pixels(data: bytes) -> int:
    """Count every frame, since all are unpacked, and each may be larger than the header says."""

    def palette_bytes(flags: int) -> int:
        return 6 << (flags & 7) if flags & 0x80 else 0

    width, height, flags = struct.unpack_from("<HHB", data, 6)
    at, total = 13 + palette_bytes(flags), 0
    while (mark := data[at : at + 1]) in (b",", b"!"):
        if mark == b",":
            across, down, flags = struct.unpack_from("<HHB", data, at + 5)
            width, height, total = max(width, across), max(height, down), total + across * down
            at += 9 + palette_bytes(flags)
        at += 2
        while at < len(data) and data[at]:
            at += data[at] + 1
        at += 1
    return int(max(total, width * height))


def _webp_pixels(data: bytes) -> int:
    if data[12:16] == b"VP8X":  # An animation has a whole canvas for each frame.
        width, height = (int.from_bytes(data[at : at + 3], "little") + 1 for at in (24, 27))
        return width * height * max(data.count(b"ANMF"), 1)
    if data[12:16] == b"VP8L":
        (bits,) = struct.unpack_from("<I", data, 21)
        return int(((bits & 0x3FFF) + 1) * ((bits >> 14 & 0x3FFF) + 1))
    return math.prod(size & 0x3FFF for size in struct.unpack_from("<HH", data, 26))
