"""A path that is not what the caller thinks gets an answer that says what it is."""

import shutil

import pytest

import tfc
from tests.support import run_python

LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n"


def touch(folder, names):
    for name in names.split():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(b"")


@pytest.mark.parametrize("load", [tfc.load, tfc.Graph.load])
@pytest.mark.parametrize(
    ("files", "path", "hint"),
    [
        ("m.keras", "m.keras", r"Keras archive.*\.export\(folder\)"),
        ("m/model.weights.h5 m/config.json", "m", r"unpacked Keras archive.*\.export"),
        ("m.H5", "m.H5", r"HDF5.*\.export\(folder\)"),
        ("m.weights.h5", "m.weights.h5", "holds weights but no model"),
        ("m.tflite", "m.tflite", "TensorFlow Lite.*SavedModel"),
        ("m.onnx", "m.onnx", "ONNX"),
        ("m.pt", "m.pt", "PyTorch"),
        ("m/model.json m/group1-shard1of1.bin", "m", r"TensorFlow\.js"),
        ("m/saved_model.cpb", "m", "chunked"),
        ("m/checkpoint", "m", r"a checkpoint.*tf\.saved_model\.save"),
        ("ckpt-1.index", "ckpt-1", "a checkpoint"),
        ("ckpt-1.index", "ckpt-1.index", "a checkpoint"),
        ("c.data-00000-of-00001", "c.data-00000-of-00001", "a checkpoint"),
        ("", "a\0b", "NUL"),
    ],
)
def test_another_format_is_named(tmp_path, load, files, path, hint):
    touch(tmp_path, files)
    with pytest.raises(ValueError, match=hint):
        load(tmp_path / path)


@pytest.mark.parametrize(("name", "hint"), [("keras_archive", "Keras"), ("checkpoint", "weights")])
def test_real_files_of_other_formats_are_named(models, name, hint):
    with pytest.raises(ValueError, match=hint):
        tfc.load(models(name))


@pytest.mark.parametrize(
    ("files", "path", "hint"),
    [
        ("", "absent", "No such file"),
        ("", "absent.keras", "No such file"),
        ("m/notes.txt", "m", r"No saved_model\.pb in the folder: "),
        ("m/10/saved_model.pb m/9/saved_model.pbtxt m/x/y", "m", "'9', '10' are.*such as .*m/10"),
        ("m/checkpoint m/graph.pb m/saved_model/saved_model.pb", "m", "such as .*m/saved_model"),
        ("m/checkpoint m/export/best/17/saved_model.pb", "m", "such as .*m/export/best/17"),
        ("m/checkpoint m/frozen.pb", "m", r"'frozen\.pb' may be, give its own file"),
        (
            "m/variables/x m/fingerprint.pb",
            "m",
            "only a model's 'variables', 'fingerprint.pb'; its",
        ),
        ("m/variables/variables.index", "m/saved_model.pb", "export or copy did not finish"),
        ("m/temp-123/saved_model.pb", "m", "only 'temp-123', from an export that failed"),
        ("m/export/best/temp-9/variables/x", "m", "only 'export/best/temp-9', from an export"),
        ("m/5/saved_model.pb m/temp-123/saved_model.pb", "m", "subfolders '5' are models"),
        ("m/saved_model.pb m/variables/variables.index", "m/variables", "part of a model; load"),
    ],
)
def test_a_folder_with_no_model_points_to_those_nearby(tmp_path, files, path, hint):
    touch(tmp_path, files)
    with pytest.raises(FileNotFoundError, match=hint):
        tfc.load(tmp_path / path)


def test_an_unknown_scheme_is_named():
    with pytest.raises(ValueError, match=r"must start with s3://.*not scheme://"):
        tfc.load("scheme://bucket/model")


def test_a_model_of_one_kind_in_the_place_of_another_is_named(models, tmp_path):
    for path in (models("affine"), models("affine") / "saved_model.pb"):
        with pytest.raises(ValueError, match=r"open it with tfc\.load"):
            tfc.Graph.load(path)
    shutil.copy(models("frozen"), tmp_path / "saved_model.pb")
    with pytest.raises(ValueError, match=r"rename it and load that file"):
        tfc.load(tmp_path)


@pytest.mark.parametrize(
    ("file", "data", "hint"),
    [
        ("saved_model.pb", b"", "is empty"),
        ("saved_model.pb", b"\xff" * 9, "cannot read.*corrupt"),
        ("saved_model.pb", LFS_POINTER, "git lfs pull"),
        ("saved_model.pbtxt", b"meta_graphs {", "cannot read"),
        ("saved_model.pbtxt", b"\xff", "cannot read"),
        ("graph.pb", b"", "is empty"),
        ("graph.pbtxt", b"version: 1", "no nodes"),
        ("graph.pb", LFS_POINTER, "git lfs pull"),
        ("graph.pbtxt", b"node { nome: 1 }", "nome"),
    ],
)
def test_a_bad_file_is_explained(tmp_path, file, data, hint):
    (tmp_path / file).write_bytes(data)
    with pytest.raises(ValueError, match=hint):
        (tfc.Graph.load if file.startswith("graph") else tfc.load)(tmp_path / file)


def test_paths_and_signatures_are_read_without_the_library(models):
    code = """
        import sys
        from tfc._formats import description
        print(*description.read(sys.argv[1]).description.signatures, "tfc._capi" in sys.modules)
    """
    assert run_python(code, models("unknown_op")) == "serving_default False\n"
