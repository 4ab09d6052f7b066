/* Gathering elements and slices of any dtype; and what scatter shares with it. */
#include "streaming.h"

#include <stdatomic.h>

/* An array seen as (outer, n, inner), and `count` indices into its `n`. What they pick is (outer, count, inner). */
typedef struct {
    isize outer, n, inner, count;
    int rank;
    isize picked_shape[NPY_MAXDIMS];
} Indexing;

static isize attribute(PyObject *object, const char *name) {
    PyObject *value = PyObject_GetAttrString(object, name);
    const isize number = value ? natural(value) : (PyErr_Clear(), -1);
    Py_XDECREF(value);
    return number;
}

/* False if the arguments don't fit, or nothing is picked. */
static bool read_indexing(Indexing *ix, const Call *call, Array *x, Array *index) {
    if (!x || !index) return false;
    const isize start = attribute(option(call, "axes"), "start"), stop = attribute(option(call, "axes"), "stop");
    const int rank = PyArray_NDIM(x);
    if (start < 0 || stop < start || stop > rank || rank + PyArray_NDIM(index) > NPY_MAXDIMS) return false;
    const isize *sizes = PyArray_DIMS(x);
    ix->outer = product(sizes, 0, start), ix->n = product(sizes, start, stop), ix->inner = product(sizes, stop, rank);
    ix->count = size_of(index);
    ix->rank = 0;
    for (int axis = 0; axis < start; axis++) ix->picked_shape[ix->rank++] = sizes[axis];
    for (int axis = 0; axis < PyArray_NDIM(index); axis++) ix->picked_shape[ix->rank++] = PyArray_DIM(index, axis);
    for (int axis = stop; axis < rank; axis++) ix->picked_shape[ix->rank++] = sizes[axis];
    return ix->count && size_of(x);
}

INLINE bool is_outside(int64_t index, isize n) { return __builtin_expect((uint64_t)index >= (uint64_t)n, 0); }

/* How many picks ahead a row is fetched. The processor can't foresee a random one, but follows it once begun. */
enum { ROWS_AHEAD = 16, FETCHED_BYTES = 512 };

INLINE void fetch_row(const void *row, isize bytes) {
    const uintptr_t end = (uintptr_t)row + least(bytes, FETCHED_BYTES);
    for (uintptr_t line = (uintptr_t)row & -LINE; line < end; line += LINE) fetch_far((const void *)line, 0);
}

enum { BATCH = 8, ELEMENTS_AHEAD = 64 };

/* Reads some indices into the `n` elements of `x` before any store, which their loads might otherwise wait for, and
 * fetches later ones' elements. False if one is out of bounds.
 */
INLINE bool read_batch(int64_t *places, const int64_t *index, const void *x, isize n, isize item) {
    fetch_ahead(index, 4 * ELEMENTS_AHEAD * sizeof *index);
    UNROLLED for (int j = 0; j < BATCH; j++) {
        if (is_outside(places[j] = index[j], n)) return false;
        __builtin_prefetch((const void *)((uintptr_t)x + (uintptr_t)index[j + ELEMENTS_AHEAD] * item));
    }
    return true;
}

INLINE void copy_row(char *to, const char *from, isize bytes) {
    if (bytes % 4 || bytes > 2048) memcpy(to, from, bytes);
    else EACH_VECTOR(bytes / 4, store(to + 4 * i, load(from + 4 * i, live), live));
}

typedef struct {
    Indexing ix;
    isize bytes; /* of one pick */
    bool streamed;
    char *out;
    const char *x;
    const int64_t *index;
    atomic_bool *failed;
} Take;

INLINE bool take_elements(char *out, const char *x, isize n, const int64_t *index, isize count, isize bytes) {
    isize i = 0;
    for (int64_t places[BATCH]; i + BATCH + ELEMENTS_AHEAD <= count; i += BATCH) {
        if (!read_batch(places, index + i, x, n, bytes)) return false;
        UNROLLED for (int j = 0; j < BATCH; j++) memcpy(out + (i + j) * bytes, x + places[j] * bytes, bytes);
    }
    for (; i < count; i++) {
        if (is_outside(index[i], n)) return false;
        memcpy(out + i * bytes, x + index[i] * bytes, bytes);
    }
    return true;
}

static bool take_rows(const Take *take, char *out, const char *x, const int64_t *index, isize count) {
    const isize n = take->ix.n, bytes = take->bytes;
    if (bytes == 4) return take_elements(out, x, n, index, count, 4);
    if (bytes == 8) return take_elements(out, x, n, index, count, 8);
    if (bytes == 1) return take_elements(out, x, n, index, count, 1);
    for (isize i = 0; i < count; i++) {
        if (is_outside(index[i], n)) return false;
        if (i + ROWS_AHEAD < count && !is_outside(index[i + ROWS_AHEAD], n))
            fetch_row(x + index[i + ROWS_AHEAD] * bytes, bytes);
        if (take->streamed) stream(out + i * bytes, x + index[i] * bytes, bytes);
        else copy_row(out + i * bytes, x + index[i] * bytes, bytes);
    }
    return true;
}

static void take_task(const void *job, isize task, void *unused) {
    const Take *take = job;
    const isize count = take->ix.count, n = take->ix.n, bytes = take->bytes;
    const Span picks = span_of(task, rows_per_task(take->ix.inner), take->ix.outer * count);
    for (isize at = picks.start, run; at < picks.stop; at += run) {
        run = least(picks.stop - at, count - at % count);
        if (!take_rows(take, take->out + at * bytes, take->x + at / count * n * bytes, take->index + at % count, run))
            *take->failed = true;
    }
}

static PyObject *take_kernel(const Call *call) {
    atomic_bool failed = false;
    Take take = {.failed = &failed};
    Array *given_x = any_array(call->operands[0]), *given_index = i64_array(call->operands[1]);
    if (!read_indexing(&take.ix, call, given_x, given_index)) return DECLINED;
    /* A view is worth copying only if much of it is read. */
    if (!PyArray_IS_C_CONTIGUOUS(given_x) && take.ix.count < take.ix.n / 2) return DECLINED;
    OWNED x = in_c_order(given_x);
    OWNED index = x ? in_c_order(given_index) : NULL;
    OWNED out = index ? new_array(take.ix.rank, take.ix.picked_shape, PyArray_TYPE(x)) : NULL;
    if (!out) return NULL;
    take.bytes = take.ix.inner * PyArray_ITEMSIZE(x);
    take.streamed = has_streamed_rows(out, take.bytes);
    take.out = PyArray_DATA(out), take.x = PyArray_DATA(x), take.index = PyArray_DATA(index);
    const isize picks = take.ix.outer * take.ix.count;
    run_tasks(take_task, &take, ceil_div(picks, rows_per_task(take.ix.inner)), picks * (take.ix.inner + 3.0), 0);
    return failed ? out_of_bounds("take") : Py_NewRef(out);
}

typedef struct {
    const int64_t *index;
    int64_t *out;
    isize rows, count, n;
} Offsets;

static void offsets_task(const void *job, isize task, void *unused) {
    const Offsets o = *(const Offsets *)job;
    const Span rows = span_of(task, rows_per_task(o.count), o.rows);
    for (isize row = rows.start; row < rows.stop; row++)
        for (isize i = row * o.count; i < (row + 1) * o.count; i++)
            o.out[i] = (uint64_t)o.index[i] + (uint64_t)row * o.n;
}

/* Along the last axis. */
static PyObject *offsets_kernel(const Call *call) {
    Array *index = i64_array(call->operands[0]);
    isize shape[NPY_MAXDIMS];
    const int rank = read_naturals(option(call, "shape"), shape, NPY_MAXDIMS);
    if (!index || !row_length(index) || !PyArray_IS_C_CONTIGUOUS(index)) return DECLINED;
    if (rank != PyArray_NDIM(index) || natural(option(call, "axis")) != rank - 1) return DECLINED;
    OWNED out = new_like(index);
    if (!out) return NULL;
    const isize count = row_length(index), rows = size_of(index) / count;
    const Offsets job = {PyArray_DATA(index), PyArray_DATA(out), rows, count, shape[rank - 1]};
    run_tasks(offsets_task, &job, ceil_div(rows, rows_per_task(count)), size_of(index), 0);
    return Py_NewRef(out);
}
