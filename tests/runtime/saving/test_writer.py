"""The writer of SavedModels, whose folders both tfc and TensorFlow must load."""

import pytest

import tfc
from tests.support import np, tf
from tfc._formats import description
from tfc._runtime.session.core import pruned_spec
from tfc._runtime.session.saving import write_saved_model
from tfc._runtime.session.session import core_of


def rewrite(model, folder, **options):
    """Write a loaded model's session as a new SavedModel, with the same signatures."""
    original = description.read(model.path).description
    write_saved_model(folder, core_of(model.session), original.signatures.values(), **options)
    return tfc.load(folder)


@pytest.mark.parametrize(
    "name",
    ["dense", "ref_counter", "sparse_tf1", "nested_ragged_tf1", "ragged_pairs", "trainable_tf1"],
)
def test_signatures_come_back_as_they_were(name, models, tmp_path):
    model = tfc.load(models(name))
    copy = rewrite(model, tmp_path)
    assert copy.signatures.keys() == model.signatures.keys()
    for key, signature in model.signatures.items():
        assert copy.signatures[key].inputs == signature.inputs
        assert copy.signatures[key].outputs == signature.outputs


def test_defaults_are_kept(models, tmp_path):
    assert rewrite(tfc.load(models("signature_defaults")), tmp_path)(x=[3])["y"].tolist() == [6]


def test_tensorflow_loads_sparse_and_ragged_signatures(models, oracle, tmp_path):
    def call(folder):
        rows = tf.ragged.constant([[1.0, 2.0], [3.0]])
        results = {}
        for name, value in [("sparse_tf1", rows.to_sparse()), ("ragged_tf1", rows)]:
            with tf.Graph().as_default(), tf.compat.v1.Session() as session:
                meta_graph = tf.compat.v1.saved_model.load(session, ["serve"], f"{folder}/{name}")
                signature = meta_graph.signature_def["serving_default"]
                find = tf.compat.v1.saved_model.get_tensor_from_tensor_info
                x, y = find(signature.inputs["x"]), find(signature.outputs["doubled"])
                parts = [tf.nest.flatten(item, expand_composites=True) for item in (x, value)]
                feeds = {key: part.numpy() for key, part in zip(*parts, strict=True)}
                results[type(y).__name__] = session.run(y.values, feeds).tolist()
            tf.saved_model.load(f"{folder}/{name}")
        return results

    for name in ("sparse_tf1", "ragged_tf1"):
        rewrite(tfc.load(models(name)), tmp_path / name)
    assert oracle(call, str(tmp_path)) == {"SparseTensor": [2, 4, 6], "RaggedTensor": [2, 4, 6]}


def test_an_init_op_and_extra_files(oracle, tmp_path):
    def call(folder):
        signature = tf.saved_model.load(folder).signatures["serving_default"]
        return signature(words=tf.constant(["cherry", "fig"]))["ids"]

    ops = (graph := tfc.Graph()).ops
    table = ops.HashTableV2(tfc.string, tfc.int32)
    fill = ops.LookupTableImportV2(table, ["fig", "cherry"], [0, 1])
    words = ops.Placeholder(tfc.string, [None])
    core = core_of(tfc.Session(graph))
    ids = ops.LookupTableFindV2(table, words, -1)
    spec = pruned_spec(core, "serving_default", {"words": words}, {"ids": ids})
    write_saved_model(tmp_path, core, [spec], init_ops=[fill.name], extra={"notes": b"kept"})
    assert tfc.load(tmp_path)(words=["cherry", "fig"])["ids"].tolist() == [1, 0]
    np.testing.assert_array_equal(oracle(call, str(tmp_path)), [1, 0])
    assert (tmp_path / "assets.extra" / "notes").read_bytes() == b"kept"


def test_a_composite_that_tensorflow_could_not_load_is_refused(models, tmp_path):
    with pytest.raises(ValueError, match="cannot save 'slices', a composite value"):
        rewrite(tfc.load(models("indexed_slices")), tmp_path)
