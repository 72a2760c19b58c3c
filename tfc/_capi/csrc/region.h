/* What region.c and kernel.c share: the parts of OpenVINO's C API and of TensorFlow's kernel API
   that they call, and a compiled region. Nothing declared here needs the GIL. */

#ifndef TFC_REGION_H
#define TFC_REGION_H

#include "native.h"

#include <pthread.h>
#include <stdatomic.h>

#include "region_calls.h"

#define OPENVINO_CALLS(X)                                                                        \
    X(ov_core_create) X(ov_core_get_property) X(ov_core_read_model) X(ov_model_free)             \
    X(ov_model_is_dynamic) X(ov_model_reshape_by_port_indexes)                                   \
    X(ov_core_compile_model_props) X(ov_compiled_model_outputs_size) X(ov_compiled_model_free)   \
    X(ov_compiled_model_create_infer_request) X(ov_infer_request_free) X(ov_infer_request_infer) \
    X(ov_infer_request_set_input_tensor_by_index) X(ov_infer_request_get_output_tensor_by_index) \
    X(ov_tensor_create_from_host_ptr) X(ov_tensor_get_shape) X(ov_tensor_get_byte_size)          \
    X(ov_tensor_data) X(ov_tensor_free) X(ov_shape_free) X(ov_get_last_err_msg) X(ov_free)

#define KERNEL_CALLS(X)                                                                          \
    X(TF_NewOpDefinitionBuilder) X(TF_OpDefinitionBuilderAddAttr)                                \
    X(TF_OpDefinitionBuilderAddInput) X(TF_OpDefinitionBuilderAddOutput)                         \
    X(TF_OpDefinitionBuilderSetShapeInferenceFunction) X(TF_RegisterOpDefinition)                \
    X(TF_ShapeInferenceContextSetUnknownShape) X(TF_NewKernelBuilder)                            \
    X(TF_RegisterKernelBuilder) X(TF_OpKernelConstruction_GetAttrInt64)                          \
    X(TF_OpKernelConstruction_Failure) X(TF_OpKernelContext_Failure) X(TF_NumInputs)             \
    X(TF_NumOutputs) X(TF_GetInput) X(TF_ExpectedOutputDataType) X(TF_AllocateOutput)            \
    X(TF_SetStatus)

typedef struct {
#define POINTER_TO(name) __typeof__(name) *name;
    OPENVINO_CALLS(POINTER_TO)
    KERNEL_CALLS(POINTER_TO)
#undef POINTER_TO
} RegionCalls;

extern RegionCalls calls; /* filled before the op exists */

/* The values for which a region is right. */
typedef struct {
    double low, high;
} Range;

/* It serves one run at a time. All those of a region share its weights. */
typedef struct Request {
    ov_infer_request_t *handle;
    struct Request *next;
} Request;

typedef struct Region {
    int64_t id;
    ov_compiled_model_t *model;
    bool by_rows;        /* it is compiled for one row, and runs once for each */
    size_t output_count; /* one more than the node has, if the last holds the region's checks */
    int input_count;

    /* For open shapes only; see `takes_shapes`. */
    ov_model_t *source;
    pthread_mutex_t source_lock;
    atomic_bool is_spoilt;

    /* The rest is under region.c's lock. */
    int64_t *good_shapes; /* a hash table of the sizes of all inputs, or NULL */
    size_t holders;
    Request *idle;
    struct Region *next;

    Range ranges[]; /* of each input */
} Region;

Region *hold_region(int64_t id); /* NULL if there is none */
void release_region(void *region);
bool takes_shapes(Region *region, TF_Tensor *const *inputs); /* whose ranks must be right */
Request *take_request(Region *region); /* NULL if OpenVINO cannot make one */
void return_request(Region *region, Request *request);

void register_kernel(TF_Status *status);

#endif
