"""TensorFlow Serving's log of requests, with which a model is warmed up."""

SERVING = {
    "PredictionLog": {
        "classify_log": (2, "oneof ExamplesLog"),
        "regress_log": (3, "oneof ExamplesLog"),
        "multi_inference_log": (4, "oneof MultiInferenceLog"),
        "predict_log": (6, "oneof PredictLog"),
    },
    "PredictLog": {"request": (1, "PredictRequest")},
    "PredictRequest": {"model_spec": (1, "ModelSpec"), "inputs": (2, "map string TensorProto")},
    "ExamplesLog": {"request": (1, "ExamplesRequest")},
    "ExamplesRequest": {"model_spec": (1, "ModelSpec"), "input": (2, "Input")},
    "MultiInferenceLog": {"request": (1, "MultiInferenceRequest")},
    "MultiInferenceRequest": {"tasks": (1, "repeated InferenceTask"), "input": (2, "Input")},
    "InferenceTask": {"model_spec": (1, "ModelSpec")},
    "ModelSpec": {"signature_name": (3, "string")},
    "Input": {
        "example_list": (1, "oneof ExampleList"),
        "example_list_with_context": (2, "oneof ExampleListWithContext"),
    },
    "ExampleList": {"examples": (1, "repeated Example")},
    "ExampleListWithContext": {"examples": (1, "repeated Example"), "context": (2, "Example")},
}
