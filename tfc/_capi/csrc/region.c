/* Regions of a graph that OpenVINO has compiled.

   A node names its region by a number, so no graph can make the kernel follow a wild pointer. A
   region lives while Python or a session's kernel holds it. */

#include "region.h"

#include <string.h>

enum { SHAPE_SLOTS = 1 << 13 };

RegionCalls calls;

static ov_core_t *core; /* lives as long as the process */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static Region *regions;
static int64_t last_id;

Region *hold_region(int64_t id)
{
    pthread_mutex_lock(&lock);
    Region *region = regions;
    while (region && region->id != id)
        region = region->next;
    if (region)
        region->holders++;
    pthread_mutex_unlock(&lock);
    return region;
}

void release_region(void *pointer)
{
    Region *region = pointer;
    if (!region || forked) /* OpenVINO would wait for threads that stayed in the parent. */
        return;
    pthread_mutex_lock(&lock);
    bool is_last = --region->holders == 0;
    if (is_last) {
        Region **link = &regions;
        while (*link != region)
            link = &(*link)->next;
        *link = region->next;
    }
    pthread_mutex_unlock(&lock);
    if (!is_last)
        return;
    for (Request *request = region->idle, *next; request; request = next) {
        next = request->next;
        calls.ov_infer_request_free(request->handle);
        free(request);
    }
    calls.ov_compiled_model_free(region->model);
    calls.ov_model_free(region->source);
    pthread_mutex_destroy(&region->source_lock);
    free(region->good_shapes);
    free(region);
}

/* Has OpenVINO work out every shape in the network, which it does without running it. */
static bool infer_shapes(Region *region, TF_Tensor *const *inputs, const int64_t *sizes, int width)
{
    ov_dimension_t dims[width + 1], *next = dims;
    for (int i = 0; i < width; i++)
        dims[i] = (ov_dimension_t){sizes[i], sizes[i]};
    ov_partial_shape_t shapes[region->input_count];
    size_t places[region->input_count];
    for (int i = 0; i < region->input_count; i++) {
        int rank = lib.TF_NumDims(inputs[i]);
        shapes[i] = (ov_partial_shape_t){{rank, rank}, next};
        places[i] = i;
        next += rank;
    }
    pthread_mutex_lock(&region->source_lock);
    ov_status_e status =
        calls.ov_model_reshape_by_port_indexes(region->source, places, shapes, region->input_count);
    bool are_good = status == OV_OK && !calls.ov_model_is_dynamic(region->source);
    pthread_mutex_unlock(&region->source_lock);
    return are_good;
}

/* A run must never meet shapes that do not fit together. Some layers would read past their
   operands, and a run that fails halfway leaves others with the wrong shapes for the next. */
bool takes_shapes(Region *region, TF_Tensor *const *inputs)
{
    if (!region->source)
        return true;
    int width = 0;
    for (int i = 0; i < region->input_count; i++)
        width += lib.TF_NumDims(inputs[i]);
    int64_t sizes[width + 1], *next = sizes;
    uint64_t hash = 0;
    for (int i = 0; i < region->input_count; i++)
        for (int axis = 0; axis < lib.TF_NumDims(inputs[i]); axis++)
            hash = (hash + (*next++ = lib.TF_Dim(inputs[i], axis))) * 0x9E3779B97F4A7C15;
    size_t length = width * sizeof *sizes, slot = (hash >> 32) % SHAPE_SLOTS * width;

    pthread_mutex_lock(&lock);
    bool is_known = region->good_shapes && !memcmp(region->good_shapes + slot, sizes, length);
    pthread_mutex_unlock(&lock);
    if (is_known || !infer_shapes(region, inputs, sizes, width))
        return is_known;
    pthread_mutex_lock(&lock);
    if (region->good_shapes || (region->good_shapes = calloc(SHAPE_SLOTS, length)))
        memcpy(region->good_shapes + slot, sizes, length);
    pthread_mutex_unlock(&lock);
    return true;
}

Request *take_request(Region *region)
{
    pthread_mutex_lock(&lock);
    Request *request = region->idle;
    if (request)
        region->idle = request->next;
    pthread_mutex_unlock(&lock);
    if (request || !(request = malloc(sizeof *request)))
        return request;
    if (calls.ov_compiled_model_create_infer_request(region->model, &request->handle) == OV_OK)
        return request;
    free(request);
    return NULL;
}

void return_request(Region *region, Request *request)
{
    pthread_mutex_lock(&lock);
    request->next = region->idle;
    region->idle = request;
    pthread_mutex_unlock(&lock);
}

static PyObject *raise_last_error(void)
{
    const char *message = calls.ov_get_last_err_msg();
    PyErr_Format(PyExc_RuntimeError, "%s", message ? message : "OpenVINO gave no reason");
    calls.ov_free(message);
    return NULL;
}

PyObject *start_openvino(PyObject *Py_UNUSED(module), PyObject *resolve)
{
#define RESOLVE(name)                                                                            \
    if (!(calls.name = address_of(resolve, #name)))                                              \
        return NULL;
    OPENVINO_CALLS(RESOLVE)
    KERNEL_CALLS(RESOLVE)
    if (core) /* TensorFlow aborts if an op is registered twice. */
        Py_RETURN_NONE;
    if (calls.ov_core_create(&core) != OV_OK)
        return raise_last_error();
    TF_Status *status = lib.TF_NewStatus();
    register_kernel(status);
    return consume_status(status) < 0 ? NULL : Py_NewRef(Py_None);
}

PyObject *openvino_property(PyObject *Py_UNUSED(module), PyObject *args)
{
    const char *key;
    char *text;
    if (!PyArg_ParseTuple(args, "s", &key))
        return NULL;
    if (calls.ov_core_get_property(core, "CPU", key, &text) != OV_OK)
        return raise_last_error();
    PyObject *value = PyUnicode_DecodeFSDefault(text);
    calls.ov_free(text);
    return value;
}

static ov_status_e compile(Region *region, const char *network, const char *weights,
                           const ov_property_t *properties, size_t count)
{
    ov_model_t *model;
    ov_status_e status = calls.ov_core_read_model(core, network, weights, &model);
    if (status != OV_OK)
        return status;
    status =
        calls.ov_core_compile_model_props(core, model, "CPU", count, properties, &region->model);
    if (status == OV_OK)
        calls.ov_compiled_model_outputs_size(region->model, &region->output_count);
    if (status == OV_OK && calls.ov_model_is_dynamic(model))
        region->source = model;
    else
        calls.ov_model_free(model);
    return status;
}

static Region *new_region(PyObject *ranges, bool by_rows)
{
    int count = (int)PyTuple_GET_SIZE(ranges);
    Region *region = calloc(1, sizeof *region + count * sizeof(Range));
    if (!region)
        return (Region *)PyErr_NoMemory();
    region->by_rows = by_rows;
    region->input_count = count;
    region->holders = 1;
    for (int i = 0; i < count; i++) {
        Range *range = &region->ranges[i];
        if (!PyArg_ParseTuple(PyTuple_GET_ITEM(ranges, i), "dd", &range->low, &range->high)) {
            free(region);
            return NULL;
        }
    }
    return region;
}

PyObject *compile_region(PyObject *Py_UNUSED(module), PyObject *args)
{
    const char *network, *weights;
    PyObject *settings, *ranges;
    int by_rows;
    if (check_not_forked() < 0 ||
        !PyArg_ParseTuple(args, "yyO!O!p", &network, &weights, &PyTuple_Type, &settings,
                          &PyTuple_Type, &ranges, &by_rows))
        return NULL;
    size_t count = PyTuple_GET_SIZE(settings);
    ov_property_t properties[count + 1];
    for (size_t i = 0; i < count; i++) {
        const char *value;
        if (!PyArg_ParseTuple(PyTuple_GET_ITEM(settings, i), "sy", &properties[i].key, &value))
            return NULL;
        properties[i].value = value;
    }
    Region *region = new_region(ranges, by_rows);
    if (!region)
        return NULL;
    ov_status_e status;
    Py_BEGIN_ALLOW_THREADS
    status = compile(region, network, weights, properties, count);
    Py_END_ALLOW_THREADS
    if (status != OV_OK) {
        free(region);
        return raise_last_error();
    }
    pthread_mutex_init(&region->source_lock, NULL);
    pthread_mutex_lock(&lock);
    long long id = region->id = ++last_id;
    region->next = regions;
    regions = region;
    pthread_mutex_unlock(&lock);
    return Py_BuildValue("LN", id, own(region, release_region));
}
