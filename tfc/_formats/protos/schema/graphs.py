"""GraphDef. It is whole, since the text format cannot carry a field that the schema lacks."""

GRAPHS = {
    "GraphDef": {
        "node": (1, "repeated NodeDef"),
        "library": (2, "FunctionDefLibrary"),
        "version": (3, "int32"),
        "versions": (4, "VersionDef"),
        "debug_info": (5, "GraphDebugInfo"),
    },
    "NodeDef": {
        "name": (1, "string"),
        "op": (2, "string"),
        "input": (3, "repeated string"),
        "device": (4, "string"),
        "attr": (5, "map string AttrValue"),
        "experimental_debug_info": (6, "NodeOrigins"),
        "experimental_type": (7, "FullTypeDef"),
    },
    "NodeOrigins": {
        "original_node_names": (1, "repeated string"),
        "original_func_names": (2, "repeated string"),
    },
    "VersionDef": {
        "producer": (1, "int32"),
        "min_consumer": (2, "int32"),
        "bad_consumers": (3, "repeated int32"),
    },
    "FunctionDefLibrary": {
        "function": (1, "repeated FunctionDef"),
        "gradient": (2, "repeated GradientDef"),
        "registered_gradients": (3, "repeated RegisteredGradient"),
    },
    "FunctionDef": {
        "signature": (1, "OpDef"),
        "node_def": (3, "repeated NodeDef"),
        "ret": (4, "map string string"),
        "attr": (5, "map string AttrValue"),
        "control_ret": (6, "map string string"),
        "arg_attr": (7, "map uint32 ArgAttrs"),
        "resource_arg_unique_id": (8, "map uint32 uint32"),
    },
    "ArgAttrs": {"attr": (1, "map string AttrValue")},
    "GradientDef": {"function_name": (1, "string"), "gradient_func": (2, "string")},
    "RegisteredGradient": {"gradient_func": (1, "string"), "registered_op_type": (2, "string")},
    "GraphDebugInfo": {
        "files": (1, "repeated string"),
        "traces": (2, "map string StackTrace"),
        "frames_by_id": (4, "map fixed64 FileLineCol"),
        "name_to_trace_id": (5, "map string fixed64"),
        "traces_by_id": (6, "map fixed64 StackTrace"),
    },
    "StackTrace": {
        "file_line_cols": (1, "repeated FileLineCol"),
        "frame_id": (2, "repeated fixed64"),
    },
    "FileLineCol": {
        "file_index": (1, "int32"),
        "line": (2, "int32"),
        "col": (3, "int32"),
        "func": (4, "string"),
        "code": (5, "string"),
    },
}
