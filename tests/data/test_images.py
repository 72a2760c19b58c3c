"""Columns of encoded images, and the format ``files``."""

import base64
import json
import struct
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import tfc
from tests.support import tf

GIF = base64.b64decode("R0lGODlhAQABAIAAAP8AAAAAACwAAAAAAQABAAACAkQBADs=")  # One red pixel.
BMP = b"BM" + struct.pack("<I4xIIiiHH24x", 58, 54, 40, 1, 1, 1, 24) + b"\0\0\xff\0"


@pytest.fixture(scope="module")
def encoded(oracle):
    def encode():
        random = np.random.default_rng(0)
        kinds = [("jpeg", 3), ("jpeg", 1), ("png", 3), ("png", 1), ("png", 4)]
        return [
            getattr(tf.io, f"encode_{kind}")(
                random.integers(0, 256, (5 + 9 * at, 30 - 5 * at, channels), np.uint8)
            )
            for at, (kind, channels) in enumerate(kinds)
        ]

    return oracle(encode)


@pytest.fixture(scope="module")
def photos(oracle, encoded):
    """Builds of TensorFlow differ in their JPEG decoder, so with another only PNGs compare."""

    def version():
        return tf.__version__

    return encoded if oracle(version) == tfc.library_info().version else encoded[2:]


def resized(images, channels, size):
    decoded = [tf.io.decode_image(data, channels, expand_animations=False) for data in images]
    return [tf.image.resize(image, size or image.shape[:2]) for image in decoded]


def pixels(signature, column, **options):
    return signature.score({"x": column}, **options).read_all()["y"].to_pylist()


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("ends", [(0, 1), (-1, 1), (0, 255)])
def test_images_are_resized_as_tensorflow_does(oracle, graph_signature, photos, channels, ends):
    signature = graph_signature(tfc.float32, [None, 8, 12, channels])
    expected = np.array(oracle(resized, photos, channels, (8, 12))) / 255 * np.ptp(ends) + ends[0]
    found = pixels(signature, photos * 60, pixel_range=ends)
    np.testing.assert_allclose(found, [*expected] * 60, atol=1e-6 * np.ptp(ends))


def test_other_forms_of_input(oracle, graph_signature, photos):
    def through(dtype, *shape, **options):
        return pixels(graph_signature(dtype, [None, *shape]), photos, **options)

    colour, grey = (np.array(oracle(resized, photos, count, (6, 7))) for count in (3, 1))
    assert through(tfc.uint8, 6, 7, 3) == np.rint(colour).tolist()
    assert through(tfc.uint8, 3, 6, 7) == np.rint(colour).transpose(0, 3, 1, 2).tolist()
    assert through(tfc.uint8, 6, 7) == np.rint(grey[..., 0]).tolist()
    assert through(tfc.uint8, None, None, 3) == [a.tolist() for a in oracle(resized, photos, 3, ())]
    with_alpha = np.array(through(tfc.float64, 6, 7, 4, pixel_range=(0, 255)))
    assert (with_alpha[:-1, ..., 3] == 255).all()
    np.testing.assert_allclose(with_alpha[..., :3], colour, atol=1e-4)


@pytest.mark.parametrize(("channels", "red"), [(1, [76]), (3, [255, 0, 0]), (4, [255, 0, 0, 255])])
def test_gif_and_bmp(graph_signature, channels, red):
    assert pixels(graph_signature(tfc.uint8, [None, 1, 1, channels]), [GIF, BMP]) == [[[red]]] * 2


@pytest.mark.parametrize("make", [list, pa.array], ids=["mapping", "arrow"])
def test_a_hugging_face_column_gives_its_bytes(graph_signature, make):
    column = make([{"bytes": GIF, "path": "a.gif"}, {"bytes": BMP, "path": None}])
    assert pixels(graph_signature(tfc.uint8, [None, 1, 1, 3]), column) == [[[[255, 0, 0]]]] * 2
    assert pixels(graph_signature(tfc.string, [None]), column, binary="y") == [GIF, BMP]


def test_batches_takes_images_too(graph_signature):
    signature = graph_signature(tfc.float32, [None, 1, 1, 3])
    (batch,) = signature.batches({"x": [GIF, BMP]}, pixel_range=(0, 1))
    assert batch["y"].tolist() == [[[[1, 0, 0]]]] * 2


@pytest.mark.parametrize(
    ("dtype", "shape", "ends", "complaint"),
    [
        (tfc.float32, [None, 2, 2, 3], None, r"pixel_range=\(0, 1\)"),
        (tfc.int8, [None, 2, 2, 3], None, "int8 cannot hold"),
        (tfc.float32, [None, 2, 2, 3], (1, 0), "the lower first"),
        (tfc.float32, [None, 2, 2, 3], "01", "two numbers"),
        (tfc.string, [None], (0, 1), "no input has numbers"),
    ],
)
def test_the_range_of_pixels_is_never_guessed(graph_signature, dtype, shape, ends, complaint):
    with pytest.raises(ValueError, match=complaint):
        pixels(graph_signature(dtype, shape), [GIF], pixel_range=ends, on_error="keep")


def test_bombs_and_broken_images_are_bad_rows(graph_signature, encoded):
    jpeg, png, side = encoded[0], encoded[2], 30_000
    frame = jpeg.index(b"\xff\xc0") + 5
    large_frame = b",\0\0\0\0" + struct.pack("<HH", 4000, 4000) + GIF[28:-1]
    bombs = [
        jpeg[:frame] + struct.pack(">HH", side, side) + jpeg[frame + 4 :],
        png[:16] + struct.pack(">II", side, side) + png[24:],
        BMP[:18] + struct.pack("<ii", side, -side) + BMP[26:],
        GIF[:6] + struct.pack("<HH", side, side) + GIF[10:],
        GIF[:19] + large_frame * 6 + b";",
        b"RIFF\0\0\0\0WEBPVP8X" + bytes(8) + side.to_bytes(3, "little") * 2,
    ]
    broken = [b"", b"words", jpeg[: len(jpeg) // 2], png[:40], png[:18], GIF[:22], None]
    signature = graph_signature(tfc.uint8, [None, 1, 1, 3])
    scores = signature.score(pa.table({"x": [*bombs, GIF, *broken]}), on_error="keep").read_all()
    assert scores["y"].to_pylist() == [None] * 6 + [[[[255, 0, 0]]]] + [None] * 7
    assert all("over the limit of 80,000,000" in e for e in scores["error"].to_pylist()[:6])


def test_a_folder_of_files(command, graph_signature):
    graph_signature(tfc.float32, [None, 1, 1, 3])
    files = {"b/a.gif": GIF, "_DSC1.BMP": BMP, "a.txt": b"notes", "c.gif": GIF}
    for name, data in (files | dict.fromkeys([".DS_Store", ".git/x", "_SUCCESS"], b"")).items():
        Path("photos", name).parent.mkdir(parents=True, exist_ok=True)
        Path("photos", name).write_bytes(data)
    Path("photos/b/gone.gif").symlink_to("nowhere")

    def run(*options):
        return command("run", "graph.pb", "--rows=photos/", "--keep=path", *options)

    assert "--rows-format" in run().stderr
    assert "--pixel-range 0,1" in run("--rows-format=files").stderr
    options = "--rows-format=files", "--pixel-range", "-1,1"
    assert run(*options).stderr.startswith("tfc: photos/a.txt: value is not a JPEG")
    rows = list(map(json.loads, run(*options, "--on-error=keep").stdout.splitlines()))
    red = [[[1, -1, -1]]]
    assert [(row["path"].removeprefix("photos/"), row["y"]) for row in rows] == [
        ("_DSC1.BMP", red),
        ("a.txt", None),
        ("b/a.gif", red),
        ("b/gone.gif", None),
        ("c.gif", red),
    ]


def test_files_feed_a_model_of_bytes_as_they_are(run_rows):
    Path("a.gz").write_bytes(b"abc")
    Path("b.gz").touch()
    results, _ = run_rows("strings", "*.gz", "--rows-format=files", "--fetch=length")
    assert results == '{"length": 3}\n{"length": 0}\n'


def test_json_gives_an_image_in_base64(command, graph_signature):
    graph_signature(tfc.uint8, [None, 1, 1, 3])
    Path("in.jsonl").write_text(json.dumps({"x": {"b64": base64.b64encode(GIF).decode()}}))
    assert command("run", "graph.pb", "--rows=in.jsonl").stdout == '{"y": [[[255, 0, 0]]]}\n'
