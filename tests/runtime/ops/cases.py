"""Calls of ops that cover each kind of attribute, and each arity of inputs and outputs.

A dict stands for a function of one int32, which applies `op` to that and to `constant`.
"""

import numpy as np


def floats(*shape):
    return np.sin(np.arange(1, 1 + np.prod(shape), dtype=np.float32)).reshape(shape)


M, V, IMAGE = floats(3, 3), floats(4), floats(1, 4, 4, 2)
INTS = np.array([[3, 1, 2], [6, 5, 4]], np.int32)
WORDS = np.array([b"a cat", b"", b"the dog and a rather long tail"], object)
DOUBLE, INCREMENT = {"op": "Mul", "constant": 2}, {"op": "AddV2", "constant": 1}
SMALL = {"op": "Less", "constant": 50}
EXAMPLE = b"\n\x0e\n\x0c\n\x01n\x12\x07\x1a\x05\n\x03\x01\x02\x03"  # n: [1, 2, 3]
WINDOW = {"ksize": [1, 2, 2, 1], "strides": [1, 2, 2, 1], "padding": "VALID"}

CASES = {
    # No attribute but the inferred ones.
    "Abs": {"x": M},
    "AddV2": {"x": M, "y": 2},
    "ClipByValue": {"t": M, "clip_value_min": 0, "clip_value_max": 0.5},
    "Equal": {"x": WORDS, "y": ""},
    "FFT": {"input": V.astype(np.complex64)},
    "Fill": {"dims": [2, 3], "value": "x"},
    "FloorMod": {"x": INTS, "y": -4},
    "LogicalAnd": {"x": M > 0, "y": True},
    "Pad": {"input": INTS, "paddings": [[1, 0], [0, 2]]},
    "Range": {"start": 0, "limit": 7, "delta": 2},
    "Reshape": {"tensor": INTS, "shape": [-1]},
    "Softmax": {"logits": M},
    "Sub": {"x": M.astype(np.float64), "y": 1},
    "Tile": {"input": WORDS, "multiples": [2]},
    "Transpose": {"x": INTS, "perm": [1, 0]},
    # Renamed arguments.
    "All": {"input": M > 0, "axis": 0},
    "Any": {"input": M > 0, "axis": [0, 1]},
    "EuclideanNorm": {"input": M, "axis": 1},
    "ExpandDims": {"input": V, "axis": -1},
    "Max": {"input": INTS, "axis": 1, "keep_dims": True},
    "Mean": {"input": M, "axis": [0]},
    "Min": {"input": INTS, "axis": 0},
    "Prod": {"input": INTS, "axis": 1},
    "Select": {"condition": M > 0, "x": M, "y": -M},
    "Squeeze": {"input": floats(1, 2, 1), "axis": [2]},
    "Sum": {"input": M, "axis": -1},
    "Where": {"condition": M > 0},
    # bool, int, float, string and type.
    "ArgMax": {"input": M, "dimension": 1, "output_type": "int32"},
    "AsString": {"input": V, "precision": 2, "width": 6, "fill": "0"},
    "Bitcast": {"input": INTS, "type": "uint8"},
    "Cast": {"x": M * 9, "DstT": "int8"},
    "Cumsum": {"x": INTS, "axis": 1, "exclusive": True, "reverse": True},
    "DecodeRaw": {"bytes": b"\x01\x00\xff\x00", "out_type": "int16", "little_endian": False},
    "GatherV2": {"params": INTS, "indices": [[2], [0]], "axis": 1, "batch_dims": 1},
    "LeakyRelu": {"features": M, "alpha": 0.3},
    "LRN": {"input": IMAGE, "depth_radius": 1, "bias": 2, "beta": 0.75},
    "MatMul": {"a": M, "b": M, "transpose_b": True},
    "MirrorPad": {"input": INTS, "paddings": [[1, 1], [2, 2]], "mode": "REFLECT"},
    "OneHot": {"indices": [0, 2], "depth": 3, "on_value": 1.5, "off_value": 0.0, "axis": 0},
    "ResizeBilinear": {"images": IMAGE, "size": [3, 5], "half_pixel_centers": True},
    "Shape": {"input": IMAGE, "out_type": "int64"},
    "StatelessRandomUniform": {"shape": [3], "seed": [1, 2], "dtype": "float64"},
    "StaticRegexReplace": {"input": WORDS, "pattern": "a+", "rewrite": "é"},
    "StridedSlice": {"input": M, "begin": [2], "end": [0], "strides": [-1], "end_mask": 1},
    "StringToHashBucketFast": {"input": WORDS, "num_buckets": 2**40},
    # Lists of ints and of floats, shapes, and tensors.
    "AvgPool": {"value": IMAGE, **WINDOW},
    "Bucketize": {"input": V, "boundaries": [-0.5, 0, 0.85]},
    "Const": {"value": INTS, "dtype": "int32"},
    "Conv2D": {"input": IMAGE, "filter": floats(2, 2, 2, 3), "strides": [1] * 4, "padding": "SAME"},
    "EnsureShape": {"input": INTS, "shape": [None, 3]},
    "PlaceholderWithDefault": {"input": V, "shape": None},
    # Lists of inputs.
    "AddN": {"inputs": [M, M, M]},
    "ConcatV2": {"values": [INTS, [[7, 8, 9]]], "axis": 0},
    "DynamicStitch": {"indices": [[0, 2], [1]], "data": [[1.5, 2.5], [3.5]]},
    "Einsum": {"inputs": [M, M], "equation": "ij,kj->ik"},
    "Pack": {"values": [V, V], "axis": 1},
    "StringFormat": {"inputs": [], "template": "no inputs"},
    "StringJoin": {"inputs": [WORDS, "!"], "separator": " "},
    # Several outputs, lists of outputs, and none.
    "Assert": {"condition": True, "data": [V, "unused"]},
    "DecodeCSV": {"records": ["1,a", ",b"], "record_defaults": [[9], [""]]},
    "DynamicPartition": {"data": V, "partitions": [0, 2, 0, 2], "num_partitions": 3},
    "IdentityN": {"input": [M, WORDS, 3]},
    "MaxPoolWithArgmax": {"input": IMAGE, **WINDOW},
    "NoOp": {},
    "ShapeN": {"input": [M, V]},
    "Split": {"axis": 1, "value": INTS, "num_split": 3},
    "SplitV": {"value": V, "size_splits": [1, -1], "axis": 0, "num_split": 2},
    "StringSplitV2": {"input": WORDS, "sep": " ", "maxsplit": 2},
    "TopKV2": {"input": M, "k": 2},
    "UniqueWithCounts": {"x": [4, 1, 4], "out_idx": "int64"},
    "Unpack": {"value": floats(1, 2), "num": 1},
    # Lists of strings, of types and of shapes; several lists of outputs, some empty.
    "ParseSingleExample": {
        "serialized": EXAMPLE,
        "dense_defaults": [np.zeros(3, np.int64), np.ones((1, 2), np.float32)],
        "num_sparse": 1,
        "sparse_keys": ["absent"],
        "dense_keys": ["n", "m"],
        "sparse_types": ["string"],
        "dense_shapes": [[3], [1, 2]],
    },
    "ParseExampleV2": {
        "serialized": [EXAMPLE],
        **dict.fromkeys(("names", "sparse_keys", "dense_keys"), np.array([], object)),
        "ragged_keys": ["n"],
        "dense_defaults": [],
        "num_sparse": 0,
        "sparse_types": [],
        "ragged_value_types": ["int64"],
        "ragged_split_types": ["int32"],
        "dense_shapes": [],
    },
    # Functions, and lists of them.
    "Case": {"branch_index": 1, "input": [5], "Tout": ["int32"], "branches": [DOUBLE, INCREMENT]},
    "If": {
        "cond": True,
        "input": [5],
        "Tout": ["int32"],
        "then_branch": DOUBLE,
        "else_branch": INCREMENT,
    },
    "PartitionedCall": {"args": [INTS], "Tout": ["int32"], "f": DOUBLE},
    "While": {"input": [3], "cond": SMALL, "body": DOUBLE},
}
