"""Pickles, which are a stored format: those in ``pickles/`` must load in every later release."""

import pickle
import shutil
import weakref
from pathlib import Path

import pytest

import tfc

STORED = Path(__file__).with_name("pickles")
CONFIG = tfc.Config(inter_op_threads=2, visible_devices=[], xla=False, proto=b"\x40\x00")


def stored(name):
    return pickle.loads((STORED / f"{name}-1.pickle").read_bytes())


def clone(value):
    return pickle.loads(pickle.dumps(value))


@pytest.fixture
def counter(models, tmp_path):
    """A model at a path of its own, so that no other test has unpickled it."""
    return tfc.load(shutil.copytree(models("ref_counter"), tmp_path / "model"))


def test_a_stored_config_loads():
    assert stored("config") == clone(CONFIG) == CONFIG


def test_a_stored_model_loads(models, monkeypatch):
    # It holds a relative path, so that it suits any machine.
    monkeypatch.chdir(models("several_metagraphs").parent)
    with stored("model") as model:
        assert (model.tags, model.session.config) == (("serve", "gpu"), CONFIG)
        assert model(x=[1])["y"].tolist() == [3]


def test_a_stored_sparse_tensor_loads(models):
    price = tfc.load(models("sparse_features")).default_signature.select("price")
    for sparse in (stored("sparse"), clone(stored("sparse"))):
        assert sparse.dtype == tfc.float32
        assert price(price=sparse)["price"].tolist() == [[0, 0.1, 0], [0.2, 0, 0]]


def test_a_stored_ragged_tensor_loads():
    for ragged in (stored("ragged"), clone(stored("ragged"))):
        assert ragged.tolist() == [[[b"a", b"b" * 30], []], []]


@pytest.mark.parametrize("name", ["config", "model", "signature", "sparse", "ragged"])
def test_a_newer_format_is_refused(name):
    restore, (_, *fields) = stored(name).__reduce__()
    with pytest.raises(pickle.UnpicklingError, match="format 99 needs a newer tfc"):
        restore(99, *fields)


def test_a_shared_load_is_closed_with_the_last_copy(models, tmp_path):
    original = tfc.load(shutil.copytree(models("affine"), tmp_path / "model"), lazy=True)
    first, second = clone(original), clone(original)
    session = first.session
    assert second.session is session
    first.close()
    assert not session.closed
    second.close()
    assert session.closed
    assert not clone(original).session.closed


def test_unpickling_loads_nothing(counter):
    data = pickle.dumps(counter)
    shutil.rmtree(counter.path)
    model = pickle.loads(data)
    with pytest.raises(FileNotFoundError):
        model(amount=1)


def test_what_cannot_travel_says_what_can(counter):
    with pytest.raises(TypeError, match="its model"):
        pickle.dumps(counter.session)


@pytest.mark.parametrize("name", tfc.errors.__all__)
def test_every_error_pickles(name):
    error = getattr(tfc.errors, name)("what went wrong")
    assert (type(clone(error)), clone(error).message) == (type(error), "what went wrong")


def test_a_signature_keeps_its_outputs_and_timeout(models):
    signature = tfc.load(models("two_heads")).default_signature
    assert list(clone(signature)(a=[1], b=[2])) == ["double", "sum"]
    assert clone(clone(signature).select("double"))(a=[1])["double"].tolist() == [2]
    slow = clone(tfc.load(models("slow")).default_signature.with_options(timeout=0.05))
    with pytest.raises(tfc.errors.DeadlineExceededError):
        slow(2**62)


def test_a_pruned_signature_pickles_under_public_names(models):
    signature = tfc.load(models("frozen")).prune({"z": "logits"}, ["y", "logits"]).select("y")
    assert b"tfc._" not in pickle.dumps(signature)
    assert clone(signature)(z=[[0, 0, -999]])["y"].tolist() == [[0.5, 0.5, 0]]


def test_a_stored_signature_loads(models, monkeypatch):
    monkeypatch.chdir(models("two_heads").parent)
    signature = stored("signature")
    assert signature(first=[1])["twice"].tolist() == [2]


def test_an_unpickled_signature_keeps_a_shared_load_open(models, tmp_path):
    original = tfc.load(shutil.copytree(models("affine"), tmp_path / "model"))
    model, signature = clone(original), clone(original.default_signature).select("y")
    session = model.session
    model.close()
    assert not session.closed
    assert signature([2])["y"].tolist() == [3]


def test_unpickling_a_signature_loads_nothing(counter):
    data = pickle.dumps(counter.signatures["add"])
    shutil.rmtree(counter.path)
    signature = clone(pickle.loads(data))
    assert "'add'" in repr(signature)
    with pytest.raises(FileNotFoundError):
        signature(1)


def test_only_the_last_few_unused_models_stay_loaded(models, tmp_path):
    def session_of(version):
        folder = shutil.copytree(models("affine"), tmp_path / str(version))
        return weakref.ref(clone(tfc.load(folder, lazy=True)).session)

    held = clone(tfc.load(models("two_heads"), lazy=True))
    assert not held.session.closed
    sessions = [session_of(version) for version in range(8)]
    assert [session() is not None for session in sessions] == [False] * 5 + [True] * 3
    assert clone(held).session is held.session
