"""Our schema against TensorFlow's own descriptors, and the helpers around it."""

import pytest
from google.protobuf import descriptor_pb2, descriptor_pool

from tests.support import run_python
from tfc._formats import protos
from tfc._formats.protos.schema import MESSAGES, POOL

# Our name and TensorFlow's, for each message that no other one leads to.
ROOTS = {
    **{name: name for name in ["GraphDef", "SavedModel", "OpList", "Example", "VariableDef"]},
    **{name: name for name in ["ConfigProto", "RunOptions", "RunMetadata", "KernelList"]},
    **{name: name for name in ["BundleHeaderProto", "BundleEntryProto", "SavedTensorSlices"]},
    "CheckpointState": "CheckpointState",
}
OURS_ALONE = {"Varints", "PackedVarints"}
INT32, ENUM = (getattr(descriptor_pb2.FieldDescriptorProto, f"TYPE_{x}") for x in ("INT32", "ENUM"))


@pytest.fixture(scope="module")
def official(oracle):
    def descriptor_files():
        from tensorflow.core.example import example_pb2
        from tensorflow.core.framework import kernel_def_pb2, variable_pb2
        from tensorflow.core.protobuf import config_pb2, saved_model_pb2, tensor_bundle_pb2
        from tensorflow.core.util import saved_tensor_slice_pb2
        from tensorflow.python.training import checkpoint_state_pb2

        def with_dependencies(file):
            for dependency in file.dependencies:
                yield from with_dependencies(dependency)
            yield file.serialized_pb

        modules = [example_pb2, kernel_def_pb2, variable_pb2, config_pb2, saved_model_pb2]
        modules += [tensor_bundle_pb2, saved_tensor_slice_pb2, checkpoint_state_pb2]
        return list(dict.fromkeys(f for m in modules for f in with_dependencies(m.DESCRIPTOR)))

    pool = descriptor_pool.DescriptorPool()
    for file in oracle(descriptor_files):
        pool.AddSerializedFile(file)
    return pool


def pairs_from(roots, official):
    """Return each of our messages that `roots` lead to, with TensorFlow's at the same place."""
    pairs = [
        (
            POOL.FindMessageTypeByName(f"tensorflow.{root}"),
            official.FindMessageTypeByName(f"tensorflow.{ROOTS[root]}"),
        )
        for root in roots
    ]
    for ours, theirs in pairs:
        for field in ours.fields:
            pair = field.message_type, theirs.fields_by_number[field.number].message_type
            if field.message_type and pair not in pairs:
                pairs.append(pair)
    return pairs


def facts_of(field):
    is_repeated = field.is_repeated if hasattr(field, "is_repeated") else field.label == 3
    return field.name, INT32 if field.type == ENUM else field.type, is_repeated


def numbers_of(enum):
    return {value.name: value.number for value in enum.values}


def test_every_field_is_declared_as_in_tensorflow(official):
    pairs = pairs_from(ROOTS, official)
    assert {ours.name for ours, _ in pairs} >= MESSAGES.keys() - OURS_ALONE
    for ours, theirs in pairs:
        for field in ours.fields:
            other = theirs.fields_by_number[field.number]
            assert facts_of(field) == facts_of(other), field.full_name
            assert bool(field.containing_oneof) == bool(other.containing_oneof), field.full_name
            if field.enum_type:
                assert numbers_of(field.enum_type) == numbers_of(other.enum_type)


def test_graph_def_is_whole(official):
    for ours, theirs in pairs_from(["GraphDef"], official):
        assert set(ours.fields_by_name) == set(theirs.fields_by_name)


def test_fields_that_the_schema_lacks_survive():
    data = b"\x10\x02\xf8\x07\x05"
    assert protos.serialize(protos.parse("ConfigProto", data)) == data


@pytest.mark.parametrize("shape", [None, (), (0, None, 2**40)])
def test_shapes_round_trip(shape):
    assert protos.shape_of(protos.shape_message(shape)) == shape


def test_bad_input_is_a_value_error():
    with pytest.raises(ValueError, match="not a GraphDef"):
        protos.parse("GraphDef", b"\x0a\x05ab")
    for text in ("node {", "nope: 1", "node { experimental_type {" + "args {" * 5000):
        with pytest.raises(ValueError, match="not a GraphDef"):
            protos.parse_text("GraphDef", text)
    assert protos.parse_text("GraphDef", "nope: 1 version: 2", skip_unknown=True).version == 2


def test_the_pure_python_runtime_takes_the_schema():
    code = """
        import tfc

        for value in [[1.5, 2.5], [b"a", b"b" * 200]]:
            for form in ["content", "fields"]:
                assert tfc.Tensor.from_proto(tfc.Tensor(value).to_proto(form)).tolist() == value
        print("done")
    """
    assert run_python(code, env={"PROTOCOL_BUFFERS_PYTHON_IMPLEMENTATION": "python"}) == "done\n"
