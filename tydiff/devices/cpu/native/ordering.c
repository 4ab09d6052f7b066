/* Stable sorting, top-k and unique, for f32, f64, i32 and i64. The work on one row is in keyed.h. */
#include "arrays.h"
#include "vector.h"

typedef struct {
    bool is_float, descending;
    PyArray_SortFunc *sort; /* NumPy's vectorised sort of int64, which needs neither the GIL nor an array */
} Order;

/* The first `k` of the order of each of `count` rows of `n`. With no `groups`, whole rows are sorted. */
typedef struct {
    Order order;
    isize count, n, k, item;
    isize groups, capacity;
    const char *x;
    int64_t *out;
} Selection;

/* The distinct values among `n`, in the order in which they first occur. `inverse` may be NULL. */
typedef struct {
    Order order;
    bool signed_zeros;
    isize n, item, kinds;
    const void *x;
    int64_t *firsts, *inverse;
} Census;

enum {
    GROUPS_PER_PLACE = 4,
    FIRST_TABLE_BITS = 10,
    ROOMY_TABLE_BITS = 20, /* a smaller table is at most a quarter full, and a larger one half */
};

INLINE int bit_length(uint64_t x) { return x ? 64 - __builtin_clzll(x) : 0; }

INLINE size_t hashed(int64_t key, int bits) {
    const uint64_t golden = UINT64_C(0x9e3779b97f4a7c15), mixed = (uint64_t)key * golden;
    return (mixed ^ mixed >> 32) * golden >> (64 - bits);
}

static void sort_integers(int64_t *x, isize n, Order order) {
    isize ascending = 1;
    while (ascending < n && x[ascending - 1] <= x[ascending]) ascending++;
    if (ascending < n) order.sort(x, n, NULL);
}

#define KEY int32_t
#define UNSIGNED uint32_t
#define GREATEST INT32_MAX
#define INFINITE 0x7f800000
#define NAMED(name) name##_32
#include "keyed.h"

#define KEY int64_t
#define UNSIGNED uint64_t
#define GREATEST INT64_MAX
#define INFINITE INT64_C(0x7ff0000000000000)
#define NAMED(name) name##_64
#include "keyed.h"

/* False for a dtype, or a number of elements in a row, that is left to NumPy. */
static bool read_order(Order *order, Array *x, isize n, bool descending) {
    if (!(PyArray_ISFLOAT(x) || PyArray_ISSIGNED(x)) || n < 1 || n > INT32_MAX) return false;
    PyArray_Descr *integers = PyArray_DescrFromType(NPY_INT64);
    *order = (Order){PyArray_ISFLOAT(x), descending, PyDataType_GetArrFuncs(integers)->sort[NPY_QUICKSORT]};
    Py_DECREF(integers);
    return order->sort && (PyArray_ITEMSIZE(x) == 4 || PyArray_ITEMSIZE(x) == 8);
}

static void selection_task(const void *job, isize task, void *scratch) {
    const Selection *s = job;
    const Span rows = span_of(task, rows_per_task(s->n), s->count);
    for (isize row = rows.start; row < rows.stop; row++) {
        const char *x = s->x + row * s->n * s->item;
        int64_t *out = s->out + row * s->k;
        if (s->groups) {
            (s->item == 4 ? select_32 : select_64)(out, x, s, scratch);
        } else {
            (s->item == 4 ? argsort_32 : argsort_64)(s->k == s->n ? out : scratch, x, s->n, s->order);
            if (s->k != s->n) memcpy(out, scratch, s->k * sizeof(int64_t));
        }
    }
}

static PyObject *first_in_order(Array *given, isize k, bool descending) {
    Selection s = {.n = row_length(given), .k = k, .item = PyArray_ITEMSIZE(given)};
    if (!read_order(&s.order, given, s.n, descending) || k < 1 || k > s.n) return DECLINED;
    isize shape[NPY_MAXDIMS];
    memcpy(shape, PyArray_DIMS(given), PyArray_NDIM(given) * sizeof(isize));
    shape[PyArray_NDIM(given) - 1] = k;
    OWNED x = in_c_order(given);
    OWNED out = x ? new_array(PyArray_NDIM(x), shape, NPY_INT64) : NULL;
    if (!out) return NULL;
    s.count = size_of(x) / s.n, s.x = PyArray_DATA(x), s.out = PyArray_DATA(out);
    isize scratch = k == s.n ? 0 : s.n;
    const isize groups = round_up(GROUPS_PER_PLACE * k, 2 * LANES);
    if (groups < s.n) {
        /* Fewer than k groups have keys that beat the threshold, and the ties stop within a vector of the k-th. */
        s.groups = groups, s.capacity = most(groups, k * ceil_div(s.n, groups) + k + LANES);
        scratch = 3 * s.capacity;
    }
    const double work = size_of(x) * (s.groups ? 2.0 : 16.0);
    const isize tasks = ceil_div(s.count, rows_per_task(s.n));
    return run_tasks(selection_task, &s, tasks, work, scratch * sizeof(int64_t)) ? Py_NewRef(out) : NULL;
}

static PyObject *argsort_kernel(const Call *call) {
    Array *x = any_array(call->operands[0]);
    const int descending = PyObject_IsTrue(option(call, "descending"));
    return descending < 0 ? NULL : x ? first_in_order(x, row_length(x), descending) : DECLINED;
}

static PyObject *top_indices_kernel(const Call *call) {
    Array *x = any_array(call->operands[0]);
    const int largest = PyObject_IsTrue(option(call, "largest"));
    return largest < 0 ? NULL : x ? first_in_order(x, natural(option(call, "k")), largest) : DECLINED;
}

static void census_task(const void *job, isize task, void *unused) {
    Census *census = (Census *)job;
    (census->item == 4 ? count_kinds_32 : count_kinds_64)(census);
}

/* Of single elements. */
static PyObject *unique_kernel(const Call *call) {
    Census census = {0};
    Array *given = any_array(call->operands[0]);
    const int details = PyObject_IsTrue(option(call, "details"));
    const int signed_zeros = details < 0 ? -1 : PyObject_IsTrue(option(call, "signed_zeros"));
    if (signed_zeros < 0) return NULL;
    if (!given || row_length(given) != 1 || !read_order(&census.order, given, size_of(given), false)) return DECLINED;
    census.n = size_of(given), census.item = PyArray_ITEMSIZE(given), census.signed_zeros = signed_zeros;
    OWNED x = in_c_order(given);
    OWNED inverse = x && details ? new_array(1, &census.n, NPY_INT64) : NULL;
    TEMPORARY int64_t *found = x && (inverse || !details) ? temporary(census.n * sizeof(int64_t)) : NULL;
    if (!found) return NULL;
    census.x = PyArray_DATA(x), census.firsts = found, census.inverse = details ? PyArray_DATA(inverse) : NULL;
    run_tasks(census_task, &census, 1, 4.0 * census.n, 0);
    if (!census.kinds) return PyErr_NoMemory();
    OWNED firsts = new_array(1, &census.kinds, NPY_INT64);
    if (!firsts) return NULL;
    memcpy(PyArray_DATA(firsts), found, census.kinds * sizeof(int64_t));
    if (!details) return PyTuple_Pack(3, firsts, Py_None, Py_None);
    OWNED counts = new_like(firsts);
    if (!counts) return NULL;
    int64_t *tally = memset(PyArray_DATA(counts), 0, census.kinds * sizeof(int64_t));
    for (isize i = 0; i < census.n; i++) tally[census.inverse[i]]++;
    return PyTuple_Pack(3, firsts, inverse, counts);
}
