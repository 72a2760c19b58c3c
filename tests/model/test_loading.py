"""Choosing a graph, and loading what real exports hold."""

import codecs
import re
import shutil
import tempfile

import pytest

import tfc
from tfc._formats import protos


@pytest.fixture
def copy(models, tmp_path):
    return lambda name, folder="model": shutil.copytree(models(name), tmp_path / folder)


@pytest.fixture(autouse=True)
def no_temporary_files_stay(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("temporary")
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    yield
    assert not any(folder.iterdir())


@pytest.mark.parametrize(
    ("tags", "factor"),
    [(None, 2), ("serve", 2), (["gpu", "serve"], 3), ({"serve", "gpu"}, 3), ("train", 4)],
)
def test_tags_choose_the_graph(models, tags, factor):
    assert tfc.load(models("several_metagraphs"), tags)(x=[1])["y"].item() == factor


@pytest.mark.parametrize("tags", [None, [], ()])
def test_the_empty_tag_set_loads(models, tags):
    model = tfc.load(models("no_tags"), tags)
    assert (model.tags, model(x=[2])["y"].item()) == ((), 3)


@pytest.mark.parametrize(
    ("name", "tags", "known"),
    [
        ("affine", [], "['serve']"),
        ("no_tags", "serve", "[]"),
        ("several_metagraphs", "gpu", "['serve'], ['serve', 'gpu'], ['train']"),
        ("affine", "serve\0", "['serve']"),
    ],
)
def test_wrong_tags_list_the_right_ones(models, name, tags, known):
    with pytest.raises(ValueError, match=re.escape(f"its tag sets are {known}")):
        tfc.load(models(name), tags, lazy=True)


def test_tags_are_strings(models):
    with pytest.raises(TypeError, match="tags are strings"):
        tfc.load(models("affine"), b"serve")


def test_a_hub_module_serves_from_its_graph_without_tags(models):
    assert tfc.load(models("hub_module"), lazy=True).tags == ()


def test_a_model_without_signatures_runs_by_tensor_names(models):
    model = tfc.load(models("no_signatures"))
    assert model.session.run("y:0", {"x:0": [2]}).tolist() == [3]
    with pytest.raises(KeyError, match=r"no signatures.*model\.session.*signatures="):
        model(x=[2])


def test_the_init_op_is_not_a_signature(models):
    assert not tfc.load(models("no_signatures_tf2")).signatures
    assert list(tfc.load(models("keras3")).signatures) == ["serve", "serving_default"]


def test_nodes_pinned_to_other_machines_run_here(models):
    model = tfc.load(models("pinned_to_jobs"))
    assert model(x=[2])["y"].tolist() == [3]
    assert model.path == models("pinned_to_jobs")


def as_windows_text(file):
    file.write_bytes(codecs.BOM_UTF8 + file.read_bytes().replace(b"\n", b"\r\n"))


def pin_text(file):
    file.write_text(re.sub(r'(\n +op: ".*")', r'\1\ndevice: "/job:ps/task:2"', file.read_text()))


@pytest.mark.parametrize("change", [as_windows_text, pin_text])
def test_a_text_model_keeps_its_variables_and_assets(copy, change):
    affine, table = copy("pbtxt", "affine"), copy("pbtxt_assets", "table")
    assert "[type.googleapis.com/" in (table / "saved_model.pbtxt").read_text()
    for folder in (affine, table):
        change(folder / "saved_model.pbtxt")
    assert tfc.load(affine)(x=[2])["y"].tolist() == [3]
    assert tfc.load(table)(["banana"])["ids"].tolist() == [1]


@pytest.mark.parametrize("folder", ["with space", "modèle", "run[1]", "a\\b*?", "x.keras"])
@pytest.mark.parametrize("name", ["affine", "table_main_op", "table_tf2", "hub_module"])
def test_a_folder_may_have_any_name(models, copy, folder, name):
    value = [2] if name == "affine" else ["cherry"]
    assert repr(tfc.load(copy(name, folder))(value)) == repr(tfc.load(models(name))(value))


def test_the_path_may_be_relative_or_the_file_itself(models, monkeypatch, tmp_path):
    monkeypatch.chdir(models("affine").parent)
    loaded = [tfc.load(path, lazy=True) for path in ("affine", "affine/saved_model.pb")]
    monkeypatch.chdir(tmp_path)
    assert [model(x=[2])["y"].item() for model in loaded] == [3, 3]


@pytest.mark.parametrize("name", ["affine", "affine_tf2", "hub_module", "mutable_table"])
def test_missing_variables_are_caught_at_load(copy, name):
    folder = copy(name)
    shutil.rmtree(folder / "variables")
    with pytest.raises(FileNotFoundError, match="has variables, but their values are missing"):
        tfc.load(folder)


def test_a_model_without_variables_needs_no_such_folder(copy):
    folder = copy("two_heads")
    shutil.rmtree(folder / "variables")
    assert tfc.load(folder)(a=[1], b=[2])["sum"].item() == 3


@pytest.mark.parametrize(
    ("name", "file"),
    [
        ("affine", "variables/variables.data-00000-of-00001"),
        ("table_main_op", "assets/vocabulary.txt"),
        ("table_no_init_op", "assets/vocabulary.txt"),
    ],
)
def test_a_missing_file_is_named(copy, name, file):
    folder = copy(name)
    (folder / file).unlink()
    with pytest.raises(tfc.errors.NotFoundError, match=file):
        tfc.load(folder)


@pytest.mark.parametrize(
    ("file", "error"),
    [
        ("saved_model.pb", ValueError),
        ("variables/variables.index", tfc.errors.Error),
        ("variables/variables.data-00000-of-00001", tfc.errors.Error),
    ],
)
def test_a_cut_file_is_refused(copy, file, error):
    folder = copy("dense")
    path = folder / file
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(error):
        tfc.load(folder)


def test_an_unknown_op_in_a_function_that_nothing_calls_is_harmless(copy):
    file = copy("ragged_tf2") / "saved_model.pb"
    saved = protos.parse("SavedModel", file.read_bytes())
    function = saved.meta_graphs[0].graph_def.library.function.add(signature={"name": "unused"})
    function.node_def.add(name="node", op="NoSuchOp")
    file.write_bytes(protos.serialize(saved))
    assert tfc.load(file)([[1, 2]])["sums"].tolist() == [3]


def test_the_graph_of_a_model_can_grow(models):
    model = tfc.load(models("affine_tf2"))
    signature = model.default_signature
    (x,), (y,) = signature.inputs["x"].tensor_names, signature.outputs["y"].tensor_names
    assert model.session.run(model.graph.ops.Neg(model.graph.output(y)), {x: [2]}).tolist() == [-3]


@pytest.mark.parametrize("name", ["affine", "affine_tf2", "hub_module"])
@pytest.mark.parametrize(
    ("pattern", "content"),
    [("*.data-*", None), ("*.data-*", b""), ("*.data-*", b"x" * 999), ("*.index", b"x" * 999)],
    ids=["absent", "cut", "overwritten", "bad index"],
)
def test_damaged_variables_are_explained(models, tmp_path, name, pattern, content):
    folder = shutil.copytree(models(name), tmp_path / "model")
    for file in (folder / "variables").glob(pattern):
        file.unlink()
        if content is not None:
            file.write_bytes(content)
    with pytest.raises(tfc.errors.Error, match="Copy the whole folder again") as caught:
        tfc.load(folder)
    assert f"A file in {folder / 'variables'} is missing" in str(caught.value)


@pytest.mark.parametrize("folder", ["plain", "run[1]", "a\\b"])
def test_an_asset_can_be_read_after_the_load(copy, folder):
    model = tfc.load(copy("asset_reader", folder))
    assert model(x=[0])["text"].item() == b"apple\nbanana\ncherry\n"


@pytest.mark.parametrize("name", ["table_main_op", "table_tf2"])
def test_an_empty_asset_is_named(copy, name):
    folder = copy(name)
    (folder / "assets" / "vocabulary.txt").write_bytes(b"")
    with pytest.raises(tfc.errors.Error, match=r"asset .*vocabulary\.txt is empty"):
        tfc.load(folder)(["apple"])


@pytest.mark.parametrize(
    ("name", "other"),
    [
        ("three_weights", "five_weights"),
        ("three_weights_tf1", "five_weights_tf1"),
        ("three_weights_ref", "five_weights_tf1"),
    ],
)
def test_variables_of_another_shape_are_refused(copy, models, name, other):
    folder = copy(name)
    assert tfc.load(folder)([1])["y"].item() == 3
    shutil.copytree(models(other) / "variables", folder / "variables", dirs_exist_ok=True)
    with pytest.raises(ValueError, match=r"'weights' has the shape \(3,\).*\(5,\)"):
        tfc.load(folder)


def test_a_model_without_a_saver_is_restored(load):
    assert load("skipped_saver")([2])["y"].tolist() == [6]


@pytest.mark.parametrize("config", [b"\x40\x00", tfc.Config(proto=b"")])
def test_a_config_proto_leaves_soft_placement_on(load, config):
    assert load("pinned_to_gpus", config=config)([2])["y"].tolist() == [3]


def test_soft_placement_can_be_turned_off(load):
    with pytest.raises(tfc.errors.InvalidArgumentError, match="GPU"):
        load("pinned_to_gpus", config=tfc.Config(soft_placement=False))


def test_each_of_many_signatures_is_still_optimised(load):
    signatures = load("many_signatures").signatures
    assert [signatures[f"s{n}"]([[2]])["y"].item() for n in range(20)] == list(range(1, 41, 2))
    assert "BiasAdd" not in {op.type for op in signatures["s7"].trace([[2]]).ops}
    assert any("FusedMatMul" in op.type for op in signatures["s7"].trace([[2]]).ops)
