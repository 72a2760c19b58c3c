/* The compiled base of tfc.EagerTensor, and one eager op in one crossing.
   The process has one context, which is never deleted, so no handle can outlive it. */

#include "native.h"

typedef struct {
    PyObject_HEAD
    Owner *owner; /* of a TFE_TensorHandle */
    const ElementType *type;
} Handle;

static void delete_handle(void *handle)
{
    if (!forked) /* the last handle of a resource may wait for threads that are gone */
        lib.TFE_DeleteTensorHandle(handle);
}

/* Takes the raw handle. With `cls` NULL, the result is a tfc.EagerTensor. */
static PyObject *adopt_handle(PyTypeObject *cls, TFE_TensorHandle *raw)
{
    if (!cls)
        cls = (PyTypeObject *)require_hook(hooks.EagerTensor);
    Owner *owner = own(raw, delete_handle);
    const ElementType *type = owner && cls ? element_type(lib.TFE_TensorHandleDataType(raw)) : NULL;
    Handle *handle = type ? (Handle *)cls->tp_alloc(cls, 0) : NULL;
    if (!handle) {
        Py_XDECREF(owner);
        return NULL;
    }
    handle->owner = owner;
    handle->type = type;
    return (PyObject *)handle;
}

/* Takes the tensor, which may be NULL after an error, and shares its memory. */
static PyObject *handle_over(PyTypeObject *cls, Tensor *tensor)
{
    Owner *pin = tensor ? pin_tensor(tensor) : NULL;
    Py_XDECREF(tensor);
    if (!pin)
        return NULL;
    TF_Status *status = lib.TF_NewStatus();
    TFE_TensorHandle *raw = lib.TFE_NewTensorHandle(pin->pointer, status);
    Py_DECREF(pin);
    return consume_status(status) < 0 ? NULL : adopt_handle(cls, raw);
}

static PyObject *handle_new(PyTypeObject *cls, PyObject *args, PyObject *keywords)
{
    static char *names[] = {"value", "dtype", NULL};
    PyObject *value, *dtype = Py_None;
    if (!PyArg_ParseTupleAndKeywords(args, keywords, "O|O:EagerTensor", names, &value, &dtype))
        return NULL;
    const ElementType *type = NULL;
    if (check_not_forked() < 0 || (dtype != Py_None && !(type = element_type_named(dtype))))
        return NULL;
    if (!type && PyObject_TypeCheck(value, &HandleType))
        type = ((Handle *)value)->type; /* inference would refuse a resource or a variant */
    Tensor *tensor = prepare_feed(value, type, NULL);
    if (tensor && shares_with_caller(tensor, value))
        Py_SETREF(tensor, copy_tensor(tensor));
    return handle_over(cls, tensor);
}

PyObject *handle_borrow(PyObject *Py_UNUSED(module), PyObject *args)
{
    Tensor *tensor;
    PyObject *witness;
    Shape shape;
    if (!PyArg_ParseTuple(args, "O!O", &TensorType, &tensor, &witness) || check_not_forked() < 0 ||
        shape_from_tuple(tensor->shape, &shape) < 0)
        return NULL;
    /* Nothing can write to strings or opaque values, and what is not aligned is copied. */
    if (tensor->type->kind >= STRING || (uintptr_t)tensor->data % ALIGNMENT)
        return handle_over(&HandleType, prepare_feed((PyObject *)tensor, NULL, NULL));
    Owner *pin = pin_tensor(tensor);
    PyObject *lender = pin ? Py_BuildValue("NO", pin, witness) : NULL;
    Tensor *loan = lender ? borrow_tensor(lender, tensor->type, &shape, tensor->data) : NULL;
    Py_XDECREF(lender);
    return handle_over(&HandleType, loan);
}

static void handle_dealloc(Handle *self)
{
    Py_XDECREF(self->owner);
    Py_TYPE(self)->tp_free(self);
}

PyObject *handle_to_tensor(PyObject *handle, PyObject *Py_UNUSED(none))
{
    if (check_not_forked() < 0)
        return NULL;
    TF_Status *status = lib.TF_NewStatus();
    TF_Tensor *raw;
    Py_BEGIN_ALLOW_THREADS
    raw = lib.TFE_TensorHandleResolve(((Handle *)handle)->owner->pointer, status);
    Py_END_ALLOW_THREADS
    return consume_status(status) < 0 ? NULL : (PyObject *)adopt_result(raw);
}

PyObject *handle_copy_to(PyObject *Py_UNUSED(module), PyObject *args)
{
    Handle *self;
    unsigned long long context;
    const char *device;
    if (!PyArg_ParseTuple(args, "O!Ks", &HandleType, &self, &context, &device) ||
        check_not_forked() < 0)
        return NULL;
    TF_Status *status = lib.TF_NewStatus();
    TFE_TensorHandle *raw;
    Py_BEGIN_ALLOW_THREADS
    raw = lib.TFE_TensorHandleCopyToDevice(self->owner->pointer, (TFE_Context *)context, device,
                                           status);
    Py_END_ALLOW_THREADS
    return consume_status(status) < 0 ? NULL : adopt_handle(NULL, raw);
}

static PyObject *get_dtype(Handle *self, void *Py_UNUSED(closure))
{
    return Py_NewRef(self->type->dtype);
}

static PyObject *get_shape(Handle *self, void *Py_UNUSED(closure))
{
    TF_Status *status = lib.TF_NewStatus();
    Shape shape;
    shape.rank = lib.TFE_TensorHandleNumDims(self->owner->pointer, status);
    for (int axis = 0; axis < shape.rank && axis < MAX_RANK; axis++)
        shape.dims[axis] = lib.TFE_TensorHandleDim(self->owner->pointer, axis, status);
    if (consume_status(status) < 0)
        return NULL;
    if (shape.rank > MAX_RANK)
        return PyErr_Format(PyExc_ValueError, "the tensor has a rank above %d", MAX_RANK);
    return shape_to_tuple(&shape);
}

static PyObject *get_device(Handle *self, void *Py_UNUSED(closure))
{
    TF_Status *status = lib.TF_NewStatus();
    const char *name = lib.TFE_TensorHandleBackingDeviceName(self->owner->pointer, status);
    return consume_status(status) < 0 ? NULL : PyUnicode_FromString(name);
}

static PyMethodDef methods[] = {
    {"tensor", handle_to_tensor, METH_NOARGS,
     "tensor($self, /)\n--\n\nCopy the value into a Tensor, in host memory."},
    {0},
};

static PyGetSetDef properties[] = {
    {"dtype", (getter)get_dtype, NULL, "The type of the elements.", NULL},
    {"shape", (getter)get_shape, NULL, "The size of each axis.", NULL},
    {"device", (getter)get_device, NULL, "The full name of the device that holds the value.", NULL},
    {0},
};

PyTypeObject HandleType = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "tfc._capi.native.HandleBase",
    .tp_doc = "HandleBase(value, dtype=None)\n--\n\n",
    .tp_basicsize = sizeof(Handle),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE,
    .tp_new = handle_new,
    .tp_dealloc = (destructor)handle_dealloc,
    .tp_methods = methods,
    .tp_getset = properties,
};

static bool is_ok(const TF_Status *status)
{
    return lib.TF_GetCode(status) == TF_OK;
}

/* Stops at the first error in `status`. Lists of inputs go in flat, with their counts and types
   among the attributes, because TFE_OpAddInputList crashes on an empty one. */
static void describe_op(TFE_Op *op, PyObject *device, PyObject *attributes, PyObject *inputs,
                        TF_Status *status)
{
    if (PyBytes_GET_SIZE(device))
        lib.TFE_OpSetDevice(op, PyBytes_AS_STRING(device), status);
    for (Py_ssize_t i = 0; is_ok(status) && i < PyTuple_GET_SIZE(attributes); i += 2) {
        PyObject *name = PyTuple_GET_ITEM(attributes, i);
        PyObject *proto = PyTuple_GET_ITEM(attributes, i + 1);
        lib.TFE_OpSetAttrValueProto(op, PyBytes_AS_STRING(name), PyBytes_AS_STRING(proto),
                                    PyBytes_GET_SIZE(proto), status);
    }
    for (Py_ssize_t i = 0; is_ok(status) && i < PyTuple_GET_SIZE(inputs); i++)
        lib.TFE_OpAddInput(op, ((Handle *)PyTuple_GET_ITEM(inputs, i))->owner->pointer, status);
}

static PyObject *adopt_handles(TFE_TensorHandle **results, int count)
{
    PyObject *list = PyList_New(count);
    for (int i = 0; i < count; i++) {
        if (!list) {
            delete_handle(results[i]);
            continue;
        }
        PyList_SET_ITEM(list, i, adopt_handle(NULL, results[i]));
        if (!PyList_GET_ITEM(list, i))
            Py_CLEAR(list);
    }
    return list;
}

/* Python's isinstance believes whatever an object gives as its __class__. */
static int check_handles(PyObject *inputs)
{
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(inputs); i++) {
        if (!PyObject_TypeCheck(PyTuple_GET_ITEM(inputs, i), &HandleType)) {
            PyErr_Format(PyExc_TypeError, "input %zd is not an EagerTensor", i);
            return -1;
        }
    }
    return 0;
}

/* The caller has checked every argument against the op's definition; see native.pyi. */
PyObject *execute_op(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count)
{
    enum { CONTEXT, TYPE, DEVICE, ATTRIBUTES, INPUTS, RESULT_COUNT, ARGUMENT_COUNT };
    if (count != ARGUMENT_COUNT)
        return PyErr_Format(PyExc_TypeError, "expected %d arguments", ARGUMENT_COUNT);
    TFE_Context *context = PyLong_AsVoidPtr(args[CONTEXT]);
    int result_count = (int)PyLong_AsLong(args[RESULT_COUNT]);
    if (PyErr_Occurred() || check_not_forked() < 0 || check_handles(args[INPUTS]) < 0)
        return NULL;
    TFE_TensorHandle **results = PyMem_Calloc(result_count, sizeof *results);
    if (!results)
        return PyErr_NoMemory();

    TF_Status *status = lib.TF_NewStatus();
    TFE_Op *op = lib.TFE_NewOp(context, PyBytes_AS_STRING(args[TYPE]), status);
    if (op)
        describe_op(op, args[DEVICE], args[ATTRIBUTES], args[INPUTS], status);
    Py_BEGIN_ALLOW_THREADS
    if (is_ok(status))
        lib.TFE_Execute(op, results, &result_count, status);
    lib.TFE_DeleteOp(op);
    Py_END_ALLOW_THREADS
    PyObject *list = consume_status(status) < 0 ? NULL : adopt_handles(results, result_count);
    PyMem_Free(results);
    return list;
}
