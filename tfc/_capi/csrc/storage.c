/* Where a tensor's memory comes from: allocated, copied, borrowed, or adopted from a run. */

#include "native.h"

/* TF_TensorData may give NULL, or crash, for a tensor without elements. */
static _Alignas(ALIGNMENT) char no_data[ALIGNMENT];

static char *data_of(TF_Tensor *raw, const ElementType *type, Py_ssize_t size)
{
    return size && type->kind != OPAQUE ? lib.TF_TensorData(raw) : no_data;
}

static Tensor *own_tensor(TF_Tensor *raw, const ElementType *type, const Shape *shape,
                          Py_ssize_t size)
{
    char *data = data_of(raw, type, size);
    Owner *owner = own_raw(raw, data != no_data);
    return owner ? new_tensor(owner, type, shape, size, data) : NULL;
}

static int check_available(const ElementType *type)
{
    return type->library_size ? 0 : raise_from_hook(hooks.unavailable_error, "(O)", type->dtype);
}

void discard_block(const Block *block)
{
    if (block->type->kind != STRING) /* or a pool would keep them beside a wider second try */
        drop_pages(block->data, block->length);
    lib.TF_DeleteTensor(block->raw);
}

/* Discards the block if its length is not what was needed. */
static int check_length(const Block *block, Py_ssize_t needed)
{
    if (needed == block->length)
        return 0;
    discard_block(block);
    return raise_from_hook(hooks.size_bug, "(ONnn)", block->type->dtype,
                           shape_to_tuple(block->shape), needed, block->length);
}

int allocate_block(Block *block, const ElementType *type, const Shape *shape, bool long_strings)
{
    Py_ssize_t size = check_available(type) < 0 ? -1 : count_elements(shape, type->size);
    TF_Tensor *raw = size < 0 ? NULL : allocate_raw(type, shape, size, long_strings);
    if (!raw)
        return -1;
    Py_ssize_t length = size ? (Py_ssize_t)lib.TF_TensorByteSize(raw) : 0;
    *block = (Block){raw, type, shape, size, length, data_of(raw, type, size)};
    return check_length(block, size * type->size);
}

Tensor *adopt_block(const Block *block, Py_ssize_t filled)
{
    if (check_length(block, filled) < 0)
        return NULL;
    TF_Tensor *raw = block->raw;
    if (block->type->kind == STRING && lib.TF_TensorType(raw) == TF_UINT8)
        raw = bytes_to_strings(raw, block->shape);
    return own_tensor(raw, block->type, block->shape, block->size);
}

Tensor *allocate_tensor(const ElementType *type, const Shape *shape, bool long_strings)
{
    Block block;
    if (allocate_block(&block, type, shape, long_strings) < 0)
        return NULL;
    if (type->kind == STRING && !long_strings)
        memset(block.data, 0, block.length);
    return adopt_block(&block, block.length);
}

static Tensor *copy_strings(Tensor *source, const Shape *shape)
{
    const char *end = source->data + source->size * STRING_RECORD_SIZE;
    size_t length = 0;
    for (char *record = source->data; record < end && length <= SMALL_STRING_CAPACITY;
         record += STRING_RECORD_SIZE)
        read_string(record, &length);

    bool long_strings = length > SMALL_STRING_CAPACITY;
    Tensor *copy = allocate_tensor(source->type, shape, long_strings);
    if (!copy)
        return NULL;
    Writer writer = {copy->type, copy->data, long_strings};
    for (char *record = source->data; record < end; record += STRING_RECORD_SIZE) {
        const char *bytes = read_string(record, &length);
        if (write_bytes(&writer, bytes, length) != STORED) {
            Py_DECREF(copy);
            return (Tensor *)PyErr_NoMemory();
        }
    }
    return copy;
}

Tensor *copy_tensor(Tensor *source)
{
    Shape shape;
    Owner *pin = shape_from_tuple(source->shape, &shape) < 0 ? NULL : pin_readable(source);
    if (!pin)
        return NULL;
    Tensor *copy;
    if (source->type->kind == STRING)
        copy = copy_strings(source, &shape);
    else if ((copy = allocate_tensor(source->type, &shape, false)))
        memcpy(copy->data, source->data, source->size * source->type->size);
    Py_DECREF(pin);
    return copy;
}

Tensor *borrow_tensor(PyObject *lender, const ElementType *type, const Shape *shape, char *data)
{
    Py_ssize_t size = check_available(type) < 0 ? -1 : count_elements(shape, type->size);
    if (size <= 0)
        return size < 0 ? NULL : allocate_tensor(type, shape, false);
    TF_Tensor *raw = lend(lender, type->code, shape->dims, shape->rank, data, size * type->size);
    Owner *owner = raw ? own_raw(raw, false) : NULL;
    return owner ? new_tensor(owner, type, shape, size, data) : NULL;
}

Tensor *adopt_result(TF_Tensor *raw)
{
    const ElementType *type = element_type(lib.TF_TensorType(raw));
    Shape shape;
    shape.rank = lib.TF_NumDims(raw);
    if (type && shape.rank > MAX_RANK)
        PyErr_Format(PyExc_ValueError, "a result has a rank above %d", MAX_RANK);
    for (int axis = 0; axis < shape.rank && axis < MAX_RANK; axis++)
        shape.dims[axis] = lib.TF_Dim(raw, axis);
    Py_ssize_t size = PyErr_Occurred() ? -1 : count_elements(&shape, type->size);

    if (size < 0 || (size == 0 && type->kind != OPAQUE)) {
        lib.TF_DeleteTensor(raw);
        return size < 0 ? NULL : allocate_tensor(type, &shape, false);
    }
    /* TF_TensorMaybeMove only tells whether anything else holds the buffer. */
    bool is_shared = type->kind != OPAQUE && !lib.TF_TensorMaybeMove(raw);
    Tensor *result = own_tensor(raw, type, &shape, size);
    if (result && is_shared)
        Py_SETREF(result, copy_tensor(result));
    return result;
}

static Tensor *prepare_tensor(Tensor *tensor)
{
    Owner *pin = pin_tensor(tensor);
    if (!pin)
        return NULL;
    Tensor *feed = NULL;
    Shape shape;
    bool is_aligned = (uintptr_t)tensor->data % ALIGNMENT == 0;
    if (!tensor->is_view && is_aligned)
        feed = (Tensor *)Py_NewRef(tensor);
    else if (!is_aligned || tensor->type->kind == STRING)
        feed = copy_tensor(tensor);
    else if (shape_from_tuple(tensor->shape, &shape) == 0)
        feed = borrow_tensor((PyObject *)pin, tensor->type, &shape, tensor->data);
    Py_DECREF(pin);
    return feed;
}

bool shares_with_caller(const Tensor *feed, PyObject *value)
{
    return feed->size && feed->type->kind != OPAQUE && PyObject_TypeCheck(value, &TensorType) &&
           ((Tensor *)value)->data == feed->data;
}

Tensor *prepare_feed(PyObject *value, const ElementType *type, PyObject *label)
{
    if (PyObject_TypeCheck(value, &TensorType) && (!type || ((Tensor *)value)->type == type))
        return prepare_tensor((Tensor *)value);
    if (type && type->kind == OPAQUE && PyObject_TypeCheck(value, &HandleType)) {
        PyObject *tensor = handle_to_tensor(value, NULL);
        if (tensor)
            Py_SETREF(tensor, (PyObject *)prepare_feed(tensor, type, label));
        return (Tensor *)tensor;
    }
    return encode(value, type, label);
}
