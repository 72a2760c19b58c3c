"""Reaching objects from a model, and how long they live."""

import copy
import gc
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest

import tfc


def test_a_name_that_model_lacks_is_looked_up_on_the_root(load):
    model = load("state")
    assert model.count is model.root.count is model.child.parent.count
    assert model.child.parent is model.root
    assert {"count", "increase", "close"} <= set(dir(model))
    assert (model.path.is_dir(), model.root.path.numpy()) == (True, 5)


def test_an_unknown_name_lists_the_known_ones(load):
    model = load("tagger")
    with pytest.raises(AttributeError, match=r"'encodr'.*'encoder'"):
        model.encodr  # noqa: B018
    with pytest.raises(AttributeError, match=r"encoder has no saved attribute 'x'.*'encode'"):
        model.encoder.x  # noqa: B018


def test_containers_are_pythons_own(load):
    model = load("state")
    assert [type(c) for c in (model.same_names, model.pair, model.by_key)] == [list, tuple, dict]
    assert model.same_names[1] is None


def test_an_asset_is_a_path(load):
    assert load("tagger").encoder.vocabulary.read_text().split() == ["apple", "banana", "cherry"]


def test_a_model_without_signatures_calls_its_root(load):
    assert load("arguments")(x=[1.5]).tolist() == [3]


def test_nothing_is_built_until_it_is_used(models):
    model = tfc.load(models("tagger"))
    size = len(model.graph.operations)
    encode = model.encoder.encode
    assert len(model.graph.operations) == size
    encode(["apple"])
    grown = len(model.graph.operations)
    encode(["banana", "kiwi"])
    assert len(model.graph.operations) == grown > size


def test_probing_a_lazy_model_does_not_load_it(models, tmp_path):
    (tmp_path / "saved_model.pb").symlink_to(models("tagger") / "saved_model.pb")
    model = tfc.load(tmp_path, lazy=True)
    assert not hasattr(model, "_repr_html_")
    assert "encoder" in dir(model)
    with pytest.raises(FileNotFoundError):
        model.encoder  # noqa: B018


def test_a_pickled_model_has_its_objects(load):
    with pickle.loads(pickle.dumps(load("arguments"))) as model:
        assert model.twice(2).item() == 4


def test_objects_refuse_to_be_copied(load):
    model = load("tagger")
    for item in (model.root, model.encoder.encode, model.layers[0].bias):
        with pytest.raises(TypeError, match="cannot be copied or pickled"):
            copy.deepcopy(item)


def test_the_root_outlives_its_model_and_frees_it_with_no_collection(models):
    gc.disable()
    try:
        model = tfc.load(models("tagger"))
        root, graph = model.root, weakref.ref(model.graph)
        del model
        assert root([[0, 0]]).tolist() == [root.layers[0].bias.numpy().tolist()]
        del root
        assert graph() is None
    finally:
        gc.enable()


def test_a_closed_model_says_so(load):
    model = load("tagger")
    root, bias = model.root, model.layers[0].bias
    root([[1, 1]])
    model.close()
    for use in (
        lambda: root([[1, 1]]),
        lambda: root.encoder.encode(["first use"]),
        lambda: bias.assign([1, 2]),
        lambda: model.encoder,
        lambda: model.layers,
        bias.numpy,
        model.named_variables,
    ):
        with pytest.raises(ValueError, match="is closed"):
            use()


def test_threads_share_a_model_from_its_first_use(load):
    model = load("state")

    def work(_):
        for _ in range(50):
            model.increase()
        return model.count

    with ThreadPoolExecutor(8) as pool:
        (count,) = set(pool.map(work, range(8)))
    assert count.numpy() == 400
