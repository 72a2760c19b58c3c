/* Declarations from OpenVINO's C API and TensorFlow's kernel API, which are bound on demand. */

typedef struct ov_core ov_core_t;
typedef struct ov_model ov_model_t;
typedef struct ov_compiled_model ov_compiled_model_t;
typedef struct ov_infer_request ov_infer_request_t;
typedef struct ov_tensor ov_tensor_t;
typedef enum { OV_OK = 0, OV_INVALID_C_PARAM = -14 } ov_status_e;
typedef enum { OV_BOOLEAN = 1, OV_F32 = 4, OV_I32 = 9, OV_I64 = 10, OV_U8 = 16 } ov_element_type_e;

typedef struct {
    int64_t rank;
    int64_t *dims;
} ov_shape_t;

typedef struct {
    int64_t min, max;
} ov_dimension_t;

typedef struct {
    ov_dimension_t rank;
    ov_dimension_t *dims;
} ov_partial_shape_t;

typedef struct {
    const char *key;
    const void *value;
} ov_property_t;

ov_status_e ov_core_create(ov_core_t **core);
ov_status_e ov_core_get_property(const ov_core_t *, const char *device, const char *key, char **);
ov_status_e ov_core_read_model(const ov_core_t *, const char *xml, const char *bin, ov_model_t **);
ov_status_e ov_core_compile_model_props(const ov_core_t *, const ov_model_t *, const char *device,
                                        size_t count, const ov_property_t *,
                                        ov_compiled_model_t **);
bool ov_model_is_dynamic(const ov_model_t *);
ov_status_e ov_model_reshape_by_port_indexes(const ov_model_t *, const size_t *indexes,
                                             const ov_partial_shape_t *, size_t count);
void ov_model_free(ov_model_t *);
ov_status_e ov_compiled_model_outputs_size(const ov_compiled_model_t *, size_t *);
ov_status_e ov_compiled_model_create_infer_request(const ov_compiled_model_t *,
                                                   ov_infer_request_t **);
void ov_compiled_model_free(ov_compiled_model_t *);
ov_status_e ov_infer_request_set_input_tensor_by_index(ov_infer_request_t *, size_t,
                                                       const ov_tensor_t *);
ov_status_e ov_infer_request_infer(ov_infer_request_t *);
ov_status_e ov_infer_request_get_output_tensor_by_index(const ov_infer_request_t *, size_t,
                                                        ov_tensor_t **);
void ov_infer_request_free(ov_infer_request_t *);
ov_status_e ov_tensor_create_from_host_ptr(ov_element_type_e, ov_shape_t, void *, ov_tensor_t **);
ov_status_e ov_tensor_get_shape(const ov_tensor_t *, ov_shape_t *);
ov_status_e ov_tensor_get_byte_size(const ov_tensor_t *, size_t *);
ov_status_e ov_tensor_data(const ov_tensor_t *, void **);
void ov_tensor_free(ov_tensor_t *);
ov_status_e ov_shape_free(ov_shape_t *);
const char *ov_get_last_err_msg(void);
void ov_free(const char *);

typedef struct TF_OpDefinitionBuilder TF_OpDefinitionBuilder;
typedef struct TF_ShapeInferenceContext TF_ShapeInferenceContext;
typedef struct TF_KernelBuilder TF_KernelBuilder;
typedef struct TF_OpKernelConstruction TF_OpKernelConstruction;
typedef struct TF_OpKernelContext TF_OpKernelContext;

TF_OpDefinitionBuilder *TF_NewOpDefinitionBuilder(const char *op);
void TF_OpDefinitionBuilderAddAttr(TF_OpDefinitionBuilder *, const char *spec);
void TF_OpDefinitionBuilderAddInput(TF_OpDefinitionBuilder *, const char *spec);
void TF_OpDefinitionBuilderAddOutput(TF_OpDefinitionBuilder *, const char *spec);
void TF_OpDefinitionBuilderSetShapeInferenceFunction(TF_OpDefinitionBuilder *,
                                                     void (*)(TF_ShapeInferenceContext *,
                                                              TF_Status *));
void TF_RegisterOpDefinition(TF_OpDefinitionBuilder *, TF_Status *);
void TF_ShapeInferenceContextSetUnknownShape(TF_ShapeInferenceContext *, TF_Status *);
TF_KernelBuilder *TF_NewKernelBuilder(const char *op, const char *device,
                                      void *(*create)(TF_OpKernelConstruction *),
                                      void (*compute)(void *, TF_OpKernelContext *),
                                      void (*destroy)(void *));
void TF_RegisterKernelBuilder(const char *kernel, TF_KernelBuilder *, TF_Status *);
void TF_OpKernelConstruction_GetAttrInt64(TF_OpKernelConstruction *, const char *, int64_t *,
                                          TF_Status *);
void TF_OpKernelConstruction_Failure(TF_OpKernelConstruction *, TF_Status *);
void TF_OpKernelContext_Failure(TF_OpKernelContext *, TF_Status *);
int TF_NumInputs(TF_OpKernelContext *);
int TF_NumOutputs(TF_OpKernelContext *);
void TF_GetInput(TF_OpKernelContext *, int, TF_Tensor **, TF_Status *);
TF_DataType TF_ExpectedOutputDataType(TF_OpKernelContext *, int);
TF_Tensor *TF_AllocateOutput(TF_OpKernelContext *, int, TF_DataType, const int64_t *dims, int rank,
                             size_t length, TF_Status *);
void TF_SetStatus(TF_Status *, TF_Code, const char *message);
