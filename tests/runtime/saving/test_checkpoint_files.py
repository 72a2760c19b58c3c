"""Finding a checkpoint's files, and what happens when they are missing or damaged."""

import re
import struct

import pytest

import tfc
from tests.support import np, tf
from tfc._formats import protos, sorted_table


def step_of(path):
    return tfc.Checkpoint(path)["global_step"].item()


@pytest.mark.parametrize("suffix", ["", ".index", ".meta", ".data-00000-of-00001"])
def test_the_prefix_or_any_file_names_it(suffix, models, monkeypatch):
    monkeypatch.chdir(models("training_run"))
    checkpoint = tfc.Checkpoint(f"model.ckpt-900{suffix}")
    monkeypatch.chdir("/")
    assert checkpoint["global_step"].item() == 900


@pytest.mark.parametrize(
    "text",
    [
        'model_checkpoint_path: "model.ckpt-900"\nall_model_checkpoint_paths: "model.ckpt-1000"\n',
        'model_checkpoint_path: "/home/ada/run/model.ckpt-900"',
        'model_checkpoint_path: "./run/model.ckpt-900"',
        'model_checkpoint_path: "gs://bucket/run/model.ckpt-900"',
        '\ufeffmodel_checkpoint_path: "C:\\\\run\\\\model.ckpt-900"\r\n\r\n',
    ],
    ids=["relative", "absolute", "from its parent", "bucket", "windows"],
)
def test_a_folder_means_the_one_that_its_state_file_names(text, copy_of):
    (state := copy_of("training_run") / "checkpoint").write_bytes(text.encode())
    assert step_of(state.parent) == step_of(state) == 900


def test_a_copied_folder_means_its_own_files_before_the_originals(copy_of):
    original, copy = copy_of("training_run", "original"), copy_of("training_run", "copy")
    (copy / "checkpoint").write_text(f'model_checkpoint_path: "{original}/model.ckpt-900"')
    assert tfc.Checkpoint(copy).path == copy / "model.ckpt-900"
    for file in copy.glob("model.ckpt-900*"):
        file.unlink()
    assert tfc.Checkpoint(copy).path == original / "model.ckpt-900"


def test_a_folder_that_does_not_tell_lists_the_choices(copy_of):
    state = copy_of("training_run") / "checkpoint"
    for text, error, message in [
        ('model_checkpoint_path: "gone"', FileNotFoundError, "missing.*'model.ckpt-900'.*gone"),
        ("", ValueError, "names no checkpoint"),
        ("{", ValueError, "cannot read .*checkpoint"),
    ]:
        state.write_text(text)
        with pytest.raises(error, match=message):
            tfc.Checkpoint(state.parent)
    state.unlink()
    with pytest.raises(ValueError, match=r"'model\.ckpt-1000', 'model\.ckpt-900'"):
        tfc.Checkpoint(state.parent)


def test_what_is_no_checkpoint(tmp_path):
    for path in (tmp_path, tmp_path / "nothing"):
        with pytest.raises(FileNotFoundError, match=re.escape(str(path))):
            tfc.Checkpoint(path)
    (tmp_path / "other.ckpt").write_text("PK")
    with pytest.raises(ValueError, match=r"other\.ckpt is not a TensorFlow checkpoint"):
        tfc.Checkpoint(tmp_path / "other.ckpt")


@pytest.mark.parametrize("kind", ["training_run", "old_checkpoint", "old_sharded_checkpoint"])
def test_a_path_is_not_a_pattern(kind, copy_of):
    assert step_of(copy_of(kind, "run [1]\\* é")) == 1000


def read_all(folder):
    return {name: tensor.to_proto() for name, tensor in tfc.Checkpoint(folder).items()}


def files_of(folder):
    return sorted(file for file in folder.glob("model.ckpt*") if file.suffix != ".meta")


@pytest.mark.parametrize("kind", ["sharded_checkpoint", "old_sharded_checkpoint"])
def test_damage_names_the_file_and_changes_no_value(kind, copy_of):
    folder, random = copy_of(kind), np.random.default_rng(0)
    for file in files_of(folder):
        whole = file.read_bytes()
        # The footer of a table is mostly padding.
        for place in random.integers(len(whole) - 48, size=4):
            flipped = whole[:place] + bytes([whole[place] ^ 0x81]) + whole[place + 1 :]
            for data in (flipped, whole[:place], b""):
                file.write_bytes(data)
                with pytest.raises(tfc.errors.DataLossError, match=re.escape(str(file))):
                    read_all(folder)
        file.unlink()
        with pytest.raises(FileNotFoundError, match=re.escape(str(file))):
            read_all(folder)
        file.write_bytes(whole)


def test_damage_to_a_large_tensor_of_the_old_format(oracle, tmp_path):
    def write(file):
        tf.raw_ops.Save(filename=file, tensor_names=["big"], data=[tf.ones([400_000])])

    oracle(write, str(file := tmp_path / "big.ckpt"))
    assert tfc.Checkpoint(file)["big"].numpy().sum() == 400_000
    with file.open("r+b") as stream:
        stream.seek(800_000)
        stream.write(b"oops")
    with pytest.raises(tfc.errors.DataLossError, match=r"big\.ckpt"):
        tfc.Checkpoint(file)["big"]


def write_table(path, records, snappy=None):
    """Write one small block of `records`, with true checksums."""
    data = b""

    def add_block(entries):
        nonlocal data
        block = b"".join(bytes([0, len(key), len(value)]) + key + value for key, value in entries)
        block += struct.pack("<II", 0, 1)
        block = snappy.compress(block, asbytes=True) + b"\1" if snappy else block + b"\0"
        varints = protos.new("Varints", values=[len(data), len(block) - 1])
        location = protos.parse("PackedVarints", protos.serialize(varints)).data
        data += block + struct.pack("<I", sorted_table.checksum(block))
        return location

    location = add_block(records)
    footer = (add_block([]) + add_block([(b"z", location)])).ljust(40, b"\0")
    path.write_bytes(data + footer + struct.pack("<Q", 0xDB4775248B80FB57))


@pytest.mark.parametrize(
    "fields",
    [
        {"shape": {"dim": [{"size": -2}]}},
        {"shape": {"dim": [{"size": 2**40}, {"size": 2**40}, {"size": 0}]}},
        {"shape": {"dim": [{"size": 2**40}]}},
        {"shape": {"unknown_rank": True}},
        {"shard_id": 1},
    ],
    ids=["negative", "overflow", "more than its bytes", "unknown", "shard"],
)
def test_an_impossible_entry_never_reaches_the_library(fields, tmp_path):
    def write(**fields):
        entry = protos.new("BundleEntryProto", dtype="DT_FLOAT", size=4, **fields)
        write_table(tmp_path / "odd.index", [(b"", b"\x08\x01"), (b"x", protos.serialize(entry))])

    write()
    assert list(tfc.Checkpoint(tmp_path)) == ["x"]
    write(**fields)
    with pytest.raises(tfc.errors.DataLossError, match=r"odd\.index.*impossible"):
        tfc.Checkpoint(tmp_path)


def test_a_compressed_index(tmp_path):
    pyarrow = pytest.importorskip("pyarrow")
    entry = protos.serialize(protos.new("BundleEntryProto", dtype="DT_FLOAT", size=4))
    unrepeated = np.random.default_rng(0).bytes(40).hex()
    names = ["a" * 100, "ab" * 50, *(f"layer_{i}/kernel" for i in range(9)), f"z{unrepeated}"]
    records = [(b"", b"\x08\x01"), *((name.encode(), entry) for name in names)]
    write_table(tmp_path / "small.index", records, pyarrow.Codec("snappy"))
    assert list(tfc.Checkpoint(tmp_path)) == names
