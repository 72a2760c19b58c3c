"""Writing a signature as a SignatureDef."""

from tfc._formats import protos
from tfc._formats.description import SignatureSpec, TensorSpec
from tfc._formats.protos import Message
from tfc._runtime.graph import Graph

# TensorFlow Serving answers a request to predict only with a signature of this method.
_PREDICT = "tensorflow/serving/predict"


def signature_def(graph: Graph, spec: SignatureSpec) -> Message:
    return protos.new(
        "SignatureDef",
        inputs={key: _tensor_info(graph, key, item) for key, item in spec.inputs.items()},
        outputs={key: _tensor_info(graph, key, item) for key, item in spec.outputs.items()},
        defaults={key: protos.parse("TensorProto", data) for key, data in spec.defaults.items()},
        method_name=_PREDICT,
    )


def _tensor_info(graph: Graph, key: str, spec: TensorSpec) -> Message:
    if spec.kind == "operation":
        return protos.new("TensorInfo", name=graph.operation(spec.tensor_names[0]).name)
    parts = [
        protos.new(
            "TensorInfo",
            name=output.name,
            dtype=output.dtype.as_datatype_enum,
            tensor_shape=protos.shape_message(output.shape),
        )
        for output in map(graph.output, spec.tensor_names)
    ]
    shape = protos.shape_message(spec.shape)
    match spec.kind, parts:
        case "dense", [part]:
            return protos.new("TensorInfo", name=part.name, dtype=part.dtype, tensor_shape=shape)
        case "sparse", [indices, values, dense_shape]:
            names = {
                "indices_tensor_name": indices.name,
                "values_tensor_name": values.name,
                "dense_shape_tensor_name": dense_shape.name,
            }
            return protos.new(
                "TensorInfo", coo_sparse=names, dtype=values.dtype, tensor_shape=shape
            )
        case "ragged", [values, *splits] if splits:
            state = [
                {"tensor_shape_value": shape},
                {"tensor_dtype_value": values.dtype},
                {"int64_value": len(splits)},
                {"tensor_dtype_value": splits[0].dtype},
            ]
            type_spec = {
                "type_spec_class": "RAGGED_TENSOR_SPEC",
                "type_state": {"tuple_value": {"values": state}},
            }
            composite = {"type_spec": type_spec, "components": parts}
            return protos.new("TensorInfo", composite_tensor=composite)
    raise ValueError(
        f"cannot save {key!r}, a {spec.kind} value of {len(parts)} tensors. A signature holds "
        "dense values of 1, sparse values of 3, and ragged values of 2 or more"
    )
