"""The messages and services of the protocols, in the notation of TensorFlow's schema.

Importing this adds them to the private pool. Names of fields, methods and services are the
published ones, since reflection shows them. A message that is nested there stands alone here.
"""

from google.protobuf import any_pb2, wrappers_pb2

from tfc._formats.protos.schema import POOL, declare, numbered
from tfc._serving.failures import Code

TF_SERVING, OPEN_INFERENCE, HEALTH = "tensorflow.serving", "inference", "grpc.health.v1"
REFLECTIONS = "grpc.reflection.v1", "grpc.reflection.v1alpha"

_SPEC = "ModelSpec"


def _methods(*names: str) -> dict[str, tuple[str, str]]:
    return {name: (f"{name}Request", f"{name}Response") for name in names}


POOL.AddSerializedFile(wrappers_pb2.DESCRIPTOR.serialized_pb)
declare(
    "tfc/tf_serving.proto",
    TF_SERVING,
    {
        "ModelSpec": {
            "name": (1, "string"),
            "version": (2, "oneof google.protobuf.Int64Value"),
            "signature_name": (3, "string"),
            "version_label": (4, "oneof string"),
        },
        "PredictRequest": {
            "model_spec": (1, _SPEC),
            "inputs": (2, "map string tensorflow.TensorProto"),
            "output_filter": (3, "repeated string"),
        },
        "PredictResponse": {
            "outputs": (1, "map string tensorflow.TensorProto"),
            "model_spec": (2, _SPEC),
        },
        # Classifying and regressing.
        "Input": {
            "example_list": (1, "oneof ExampleList"),
            "example_list_with_context": (2, "oneof ExampleListWithContext"),
        },
        "ExampleList": {"examples": (1, "repeated tensorflow.Example")},
        "ExampleListWithContext": {
            "examples": (1, "repeated tensorflow.Example"),
            "context": (2, "tensorflow.Example"),
        },
        "ClassificationRequest": {"model_spec": (1, _SPEC), "input": (2, "Input")},
        "ClassificationResponse": {"result": (1, "ClassificationResult"), "model_spec": (2, _SPEC)},
        "ClassificationResult": {"classifications": (1, "repeated Classifications")},
        "Classifications": {"classes": (1, "repeated Class")},
        "Class": {"label": (1, "string"), "score": (2, "float")},
        "RegressionRequest": {"model_spec": (1, _SPEC), "input": (2, "Input")},
        "RegressionResponse": {"result": (1, "RegressionResult"), "model_spec": (2, _SPEC)},
        "RegressionResult": {"regressions": (1, "repeated Regression")},
        "Regression": {"value": (1, "float")},
        "MultiInferenceRequest": {"tasks": (1, "repeated InferenceTask"), "input": (2, "Input")},
        "MultiInferenceResponse": {"results": (1, "repeated InferenceResult")},
        "InferenceTask": {"model_spec": (1, _SPEC), "method_name": (2, "string")},
        "InferenceResult": {
            "model_spec": (1, _SPEC),
            "classification_result": (2, "oneof ClassificationResult"),
            "regression_result": (3, "oneof RegressionResult"),
        },
        # Metadata and status.
        "GetModelMetadataRequest": {
            "model_spec": (1, _SPEC),
            "metadata_field": (2, "repeated string"),
        },
        "GetModelMetadataResponse": {
            "model_spec": (1, _SPEC),
            "metadata": (2, "map string google.protobuf.Any"),
        },
        "SignatureDefMap": {"signature_def": (1, "map string tensorflow.SignatureDef")},
        "GetModelStatusRequest": {"model_spec": (1, _SPEC)},
        "GetModelStatusResponse": {"model_version_status": (1, "repeated ModelVersionStatus")},
        "ModelVersionStatus": {
            "version": (1, "int64"),
            "state": (2, "State"),
            "status": (3, "StatusProto"),
        },
        "StatusProto": {"error_code": (1, "Code"), "error_message": (2, "string")},
        # The list of models, which is also the text of a configuration file.
        "ReloadConfigRequest": {
            "config": (1, "ModelServerConfig"),
            "metric_names": (2, "repeated string"),
        },
        "ReloadConfigResponse": {"status": (1, "StatusProto")},
        "ModelServerConfig": {
            "model_config_list": (1, "oneof ModelConfigList"),
            "custom_model_config": (2, "oneof google.protobuf.Any"),
        },
        "ModelConfigList": {"config": (1, "repeated ModelConfig")},
        "ModelConfig": {
            "name": (1, "string"),
            "base_path": (2, "string"),
            "model_type": (3, "ModelType"),
            "model_platform": (4, "string"),
            "logging_config": (6, "LoggingConfig"),
            "model_version_policy": (7, "ServableVersionPolicy"),
            "version_labels": (8, "map string int64"),
        },
        "ServableVersionPolicy": {
            "latest": (100, "oneof Latest"),
            "all": (101, "oneof All"),
            "specific": (102, "oneof Specific"),
        },
        "Latest": {"num_versions": (1, "uint32")},
        "All": {},
        "Specific": {"versions": (1, "repeated int64")},
        "LoggingConfig": {
            "log_collector_config": (1, "LogCollectorConfig"),
            "sampling_config": (2, "SamplingConfig"),
            "custom_logging_config": (3, "google.protobuf.Any"),
        },
        "LogCollectorConfig": {"type": (1, "string"), "filename_prefix": (2, "string")},
        "SamplingConfig": {
            "sampling_rate": (1, "double"),
            "attributes": (2, "int32"),
            "per_task_sampling_configs": (3, "repeated PerTaskSamplingConfig"),
        },
        "PerTaskSamplingConfig": {
            "dc": (1, "string"),
            "task_index": (2, "int32"),
            "sampling_rate": (3, "double"),
        },
        # The log of requests, with which a model is warmed up.
        "PredictionLog": {
            "classify_log": (2, "oneof ClassifyLog"),
            "regress_log": (3, "oneof RegressLog"),
            "multi_inference_log": (4, "oneof MultiInferenceLog"),
            "predict_log": (6, "oneof PredictLog"),
        },
        "ClassifyLog": {"request": (1, "ClassificationRequest")},
        "RegressLog": {"request": (1, "RegressionRequest")},
        "MultiInferenceLog": {"request": (1, "MultiInferenceRequest")},
        "PredictLog": {"request": (1, "PredictRequest")},
    },
    enums={
        "Code": {"OK": 0, **{code.name: code.value for code in Code}},
        # Its 0 is UNKNOWN, a name that Code has taken. No version is ever in that state.
        "State": numbered(
            "",
            {0: "UNSET", 10: "START", 20: "LOADING", 30: "AVAILABLE", 40: "UNLOADING", 50: "END"},
        ),
        "ModelType": numbered("", {0: "MODEL_TYPE_UNSPECIFIED TENSORFLOW OTHER"}),
    },
    services={
        "PredictionService": {
            **_methods("Predict", "MultiInference", "GetModelMetadata"),
            "Classify": ("ClassificationRequest", "ClassificationResponse"),
            "Regress": ("RegressionRequest", "RegressionResponse"),
        },
        "ModelService": {
            **_methods("GetModelStatus"),
            "HandleReloadConfigRequest": ("ReloadConfigRequest", "ReloadConfigResponse"),
        },
    },
    imports=["tfc.proto", any_pb2.DESCRIPTOR.name, wrappers_pb2.DESCRIPTOR.name],
)

_MODEL = {"name": (1, "string"), "version": (2, "string")}
_TENSOR = {"name": (1, "string"), "datatype": (2, "string"), "shape": (3, "repeated int64")}
_PARAMETERS = "map string InferParameter"
_INFERENCE = {
    "model_name": (1, "string"),
    "model_version": (2, "string"),
    "id": (3, "string"),
    "parameters": (4, _PARAMETERS),
}
declare(
    "tfc/open_inference.proto",
    OPEN_INFERENCE,
    {
        "ServerLiveRequest": {},
        "ServerLiveResponse": {"live": (1, "bool")},
        "ServerReadyRequest": {},
        "ServerReadyResponse": {"ready": (1, "bool")},
        "ModelReadyRequest": _MODEL,
        "ModelReadyResponse": {"ready": (1, "bool")},
        "ServerMetadataRequest": {},
        "ServerMetadataResponse": {**_MODEL, "extensions": (3, "repeated string")},
        "ModelMetadataRequest": _MODEL,
        "ModelMetadataResponse": {
            "name": (1, "string"),
            "versions": (2, "repeated string"),
            "platform": (3, "string"),
            "inputs": (4, "repeated TensorMetadata"),
            "outputs": (5, "repeated TensorMetadata"),
        },
        "TensorMetadata": _TENSOR,
        "ModelInferRequest": {
            **_INFERENCE,
            "inputs": (5, "repeated InferTensor"),
            "outputs": (6, "repeated InferRequestedOutputTensor"),
            "raw_input_contents": (7, "repeated bytes"),
        },
        "ModelInferResponse": {
            **_INFERENCE,
            "outputs": (5, "repeated InferTensor"),
            "raw_output_contents": (6, "repeated bytes"),
        },
        "InferTensor": {
            **_TENSOR,
            "parameters": (4, _PARAMETERS),
            "contents": (5, "InferTensorContents"),
        },
        "InferRequestedOutputTensor": {"name": (1, "string"), "parameters": (2, _PARAMETERS)},
        "InferParameter": {
            "bool_param": (1, "oneof bool"),
            "int64_param": (2, "oneof int64"),
            "string_param": (3, "oneof string"),
            "double_param": (4, "oneof double"),
            "uint64_param": (5, "oneof uint64"),
        },
        "InferTensorContents": {
            "bool_contents": (1, "repeated bool"),
            "int_contents": (2, "repeated int32"),
            "int64_contents": (3, "repeated int64"),
            "uint_contents": (4, "repeated uint32"),
            "uint64_contents": (5, "repeated uint64"),
            "fp32_contents": (6, "repeated float"),
            "fp64_contents": (7, "repeated double"),
            "bytes_contents": (8, "repeated bytes"),
        },
    },
    services={
        "GRPCInferenceService": _methods(
            "ServerLive",
            "ServerReady",
            "ModelReady",
            "ServerMetadata",
            "ModelMetadata",
            "ModelInfer",
        )
    },
)

# gRPC's own packages for these two each pin a release of protobuf, which tfc must not.
declare(
    "tfc/health.proto",
    HEALTH,
    {
        "HealthCheckRequest": {"service": (1, "string")},
        "HealthCheckResponse": {"status": (1, "ServingStatus")},
    },
    enums={"ServingStatus": numbered("", {0: "UNKNOWN SERVING NOT_SERVING SERVICE_UNKNOWN"})},
    services={
        "Health": {
            "Check": ("HealthCheckRequest", "HealthCheckResponse"),
            "Watch": ("HealthCheckRequest", "stream HealthCheckResponse"),
        }
    },
)

for _package in REFLECTIONS:
    declare(
        f"tfc/{_package}.proto",
        _package,
        {
            "ServerReflectionRequest": {
                "host": (1, "string"),
                "file_by_filename": (3, "oneof string"),
                "file_containing_symbol": (4, "oneof string"),
                "all_extension_numbers_of_type": (6, "oneof string"),
                "list_services": (7, "oneof string"),
            },
            "ServerReflectionResponse": {
                "original_request": (2, "ServerReflectionRequest"),
                "file_descriptor_response": (4, "oneof FileDescriptorResponse"),
                "all_extension_numbers_response": (5, "oneof ExtensionNumberResponse"),
                "list_services_response": (6, "oneof ListServiceResponse"),
                "error_response": (7, "oneof ErrorResponse"),
            },
            "FileDescriptorResponse": {"file_descriptor_proto": (1, "repeated bytes")},
            "ExtensionNumberResponse": {"base_type_name": (1, "string")},
            "ListServiceResponse": {"service": (1, "repeated ServiceResponse")},
            "ServiceResponse": {"name": (1, "string")},
            "ErrorResponse": {"error_code": (1, "int32"), "error_message": (2, "string")},
        },
        services={
            "ServerReflection": {
                "ServerReflectionInfo": (
                    "stream ServerReflectionRequest",
                    "stream ServerReflectionResponse",
                )
            }
        },
    )
