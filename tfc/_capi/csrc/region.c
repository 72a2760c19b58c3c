/* Regions of a graph that OpenVINO has compiled.

   A node names its region by a number, so no graph can make the kernel follow a wild pointer. A
   region lives while Python or a session's kernel holds it. */

#include "region.h"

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
    free(region);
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
    calls.ov_model_free(model);
    if (status == OV_OK)
        calls.ov_compiled_model_outputs_size(region->model, &region->output_count);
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
    pthread_mutex_lock(&lock);
    long long id = region->id = ++last_id;
    region->next = regions;
    regions = region;
    pthread_mutex_unlock(&lock);
    return Py_BuildValue("LN", id, own(region, release_region));
}
