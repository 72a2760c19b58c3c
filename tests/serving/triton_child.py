"""Checks a server with Triton's client, in its own environment, since it pins protobuf.

Its arguments are "http" or "grpc", and the server's address.
"""

import importlib
import sys

import ml_dtypes
import numpy as np
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

transport, address = sys.argv[1:]
triton = importlib.import_module(f"tritonclient.{transport}")
client, is_http = triton.InferenceServerClient(address), transport == "http"
as_json = {} if is_http else {"as_json": True}


def given(name, array, **options):
    datatype = "BF16" if array.dtype == ml_dtypes.bfloat16 else np_to_triton_dtype(array.dtype)
    item = triton.InferInput(name, list(array.shape), datatype)
    item.set_data_from_numpy(array, **options)
    return item


def refusal(*args, **options):
    try:
        client.infer(*args, **options)
    except InferenceServerException as error:
        return error.message()
    raise AssertionError("it was answered")


assert client.is_server_live()
assert client.is_server_ready()
assert client.is_model_ready("affine")
assert client.is_model_ready("affine", "1")
assert not client.is_model_ready("affine", "2")
assert not client.is_model_ready("nope")
assert "binary_tensor_data" in client.get_server_metadata(**as_json)["extensions"]
metadata = client.get_model_metadata("half_plus_two", **as_json)
assert (metadata["name"], metadata["versions"]) == ("half_plus_two", ["1"])
(described,) = metadata["inputs"]
assert (described["name"], described["datatype"]) == ("x", "FP32")
assert list(map(int, described["shape"])) == [-1, 1]

x = [given("x", np.float32([2, 4]))]
for packing in (None, "gzip", "deflate"):
    option = "request_compression_algorithm" if is_http else "compression_algorithm"
    result = client.infer("affine", x, request_id="7", **{option: packing})
    assert result.as_numpy("y").tolist() == [3, 4]
response = result.get_response(**as_json)
assert [response[key] for key in ("model_name", "model_version", "id")] == ["affine", "1", "7"]

names = ["bool", "float16", "bfloat16", "float32", "float64"]
names += [f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)]
for shape in [(0, 3), (2, 3), (150_000,)]:
    numbers = (np.arange(np.prod(shape)) * 7919 % 251 - 125).reshape(shape)
    arrays = {name: numbers.astype(name) for name in names}
    texts = [b"\xc3\xa9\0" * (index % 9) for index in range(numbers.size)]
    arrays["string"] = np.array(texts, object).reshape(shape)
    for options in [{}, {"binary_data": False}] if is_http and numbers.size == 6 else [{}]:
        sent = {key: item for key, item in arrays.items() if not (options and "16" in key)}
        inputs = [given(name, array, **options) for name, array in sent.items()]
        outputs = [triton.InferRequestedOutput(name, **options) for name in sent]
        result = client.infer("dtypes", inputs, outputs=outputs)
        for name, array in sent.items():
            found = result.as_numpy(name)
            if options and name == "string":
                found = np.vectorize(str.encode, [object])(found)
            assert (found.shape, found.tolist()) == (shape, array.tolist()), name

examples = [given("inputs", np.array([b"\n\x0f\n\r\n\x01x\x12\x08\x12\x06\n\x04\0\0\0@"], object))]
result = client.infer("half_plus_two", examples, parameters={"signature_name": "regress"})
assert result.as_numpy("outputs").tolist() == [[3]]

assert "no model 'nope'" in refusal("nope", x)
assert "takes float32" in refusal("affine", [given("x", np.float64([2]))])
assert "no input 'z'" in refusal("affine", [given("z", np.float32([2]))])
assert "twice" in refusal("affine", x + x)
assert "no output 'z'" in refusal("affine", x, outputs=[triton.InferRequestedOutput("z")])
top = [triton.InferRequestedOutput("y", class_count=1)]
assert "'classification' is not supported" in refusal("affine", x, outputs=top)
print("done")
