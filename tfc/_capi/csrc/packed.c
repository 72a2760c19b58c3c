/* Strings that lie end to end in one buffer: with an offset for each bound, as Arrow has them, or
 * each after its length, as the Open Inference Protocol has them. */

#include "native.h"

#define PREFIX_SIZE 4

/* A private copy, so that no other thread can change the offsets once they are checked. */
static PyArrayObject *read_offsets(PyObject *value, Py_ssize_t byte_count, bool *long_strings)
{
    PyArrayObject *array = (PyArrayObject *)PyArray_FROMANY(
        value, NPY_INT64, 1, 1, NPY_ARRAY_CARRAY | NPY_ARRAY_ENSURECOPY);
    if (!array)
        return NULL;
    const int64_t *offsets = PyArray_DATA(array);
    Py_ssize_t count = PyArray_SIZE(array) - 1;
    bool valid = count >= 0 && offsets[0] >= 0 && offsets[count] <= byte_count;
    for (Py_ssize_t i = 0; valid && i < count; i++) {
        valid = offsets[i] <= offsets[i + 1];
        *long_strings |= valid && offsets[i + 1] - offsets[i] > SMALL_STRING_CAPACITY;
    }
    if (valid)
        return array;
    Py_DECREF(array);
    PyErr_SetString(PyExc_ValueError, "the offsets of the strings do not rise within their data");
    return NULL;
}

/* The first `prefix` bytes after each bound are no part of its string. */
static Tensor *write_packed(PyArrayObject *bounds, const char *data, int prefix, bool long_strings)
{
    const int64_t *offsets = PyArray_DATA(bounds);
    const ElementType *type = element_type(STRING_CODE);
    Shape shape = {1, {PyArray_SIZE(bounds) - 1}};
    Block block;
    if (!type || allocate_block(&block, type, &shape, long_strings) < 0)
        return NULL;
    Writer writer = {type, block.data, long_strings};
    for (Py_ssize_t i = 0; i < block.size; i++) {
        int64_t start = offsets[i] + prefix;
        if (write_bytes(&writer, data + start, offsets[i + 1] - start) != STORED) {
            discard_block(&block);
            return (Tensor *)PyErr_NoMemory();
        }
    }
    return adopt_block(&block, writer.cursor - block.data);
}

PyObject *unpack_strings(PyObject *Py_UNUSED(module), PyObject *args)
{
    PyObject *value;
    Py_buffer data;
    if (!PyArg_ParseTuple(args, "Oy*", &value, &data))
        return NULL;
    bool long_strings = false;
    PyArrayObject *offsets = read_offsets(value, data.len, &long_strings);
    Tensor *tensor = offsets ? write_packed(offsets, data.buf, 0, long_strings) : NULL;
    Py_XDECREF(offsets);
    PyBuffer_Release(&data);
    return (PyObject *)tensor;
}

/* Find where each length lies, and tell whether `count` strings fill the data exactly. */
static bool find_prefixes(const Py_buffer *data, Py_ssize_t count, int64_t *offsets,
                          bool *long_strings)
{
    int64_t at = offsets[0] = 0;
    for (Py_ssize_t i = 0; i < count; i++) {
        uint32_t length;
        if (data->len - at < PREFIX_SIZE)
            return false;
        memcpy(&length, (const char *)data->buf + at, PREFIX_SIZE);
        *long_strings |= length > SMALL_STRING_CAPACITY;
        offsets[i + 1] = at += PREFIX_SIZE + (int64_t)length;
    }
    return at == data->len;
}

PyObject *unpack_prefixed_strings(PyObject *Py_UNUSED(module), PyObject *args)
{
    Py_buffer data;
    Py_ssize_t count;
    if (!PyArg_ParseTuple(args, "y*n", &data, &count))
        return NULL;
    bool may_fit = count >= 0 && count <= data.len / PREFIX_SIZE, long_strings = false;
    PyArrayObject *offsets =
        may_fit ? (PyArrayObject *)PyArray_SimpleNew(1, &(npy_intp){count + 1}, NPY_INT64) : NULL;
    Tensor *tensor = NULL;
    if (offsets && find_prefixes(&data, count, PyArray_DATA(offsets), &long_strings))
        tensor = write_packed(offsets, data.buf, PREFIX_SIZE, long_strings);
    else if (!PyErr_Occurred())
        PyErr_Format(PyExc_ValueError, "the data is not %zd strings, each after its length", count);
    Py_XDECREF(offsets);
    PyBuffer_Release(&data);
    return (PyObject *)tensor;
}

static PyObject *join_strings(const Tensor *tensor, int64_t *offsets)
{
    size_t length;
    offsets[0] = 0;
    for (Py_ssize_t i = 0; i < tensor->size; i++) {
        read_string(tensor->data + i * STRING_RECORD_SIZE, &length);
        offsets[i + 1] = offsets[i] + (int64_t)length;
    }
    PyObject *data = PyBytes_FromStringAndSize(NULL, offsets[tensor->size]);
    for (Py_ssize_t i = 0; data && i < tensor->size; i++) {
        const char *bytes = read_string(tensor->data + i * STRING_RECORD_SIZE, &length);
        length = Py_MIN(length, (size_t)(offsets[i + 1] - offsets[i]));
        memcpy(PyBytes_AS_STRING(data) + offsets[i], bytes, length);
    }
    return data;
}

PyObject *pack_strings(PyObject *Py_UNUSED(module), PyObject *args)
{
    Tensor *tensor;
    if (!PyArg_ParseTuple(args, "O!", &TensorType, &tensor))
        return NULL;
    if (tensor->type->kind != STRING)
        return PyErr_Format(PyExc_TypeError, "expected strings, not %S", tensor->type->dtype);
    Owner *pin = pin_readable(tensor);
    if (!pin)
        return NULL;
    PyObject *offsets = PyArray_SimpleNew(1, &(npy_intp){tensor->size + 1}, NPY_INT64);
    PyObject *data = offsets ? join_strings(tensor, PyArray_DATA((PyArrayObject *)offsets)) : NULL;
    PyObject *pair = data ? PyTuple_Pack(2, offsets, data) : NULL;
    Py_XDECREF(offsets);
    Py_XDECREF(data);
    Py_DECREF(pin);
    return pair;
}
