/* Stable sorting, top-k and unique, for f32, f64, i32 and i64. The work on one row is in keyed.h. */
#include "radix.h"
#include "vector.h"

typedef struct {
    bool is_float, descending;
    SmallSort small_sort;
} Order;

/* How a row's keys were packed: less the `least`, without their last `lost` bits, in `kept` bits above the position. */
typedef struct {
    const void *row;
    Order order;
    int64_t least;
    int position_bits, kept, lost;
} Packing;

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
    SCANNED_UP_TO = 64,    /* a row this short gives up its best to a plain loop */
    FIRST_TABLE_BITS = 10,
    LARGE_TABLE_BITS = 20, /* a table grows fourfold up to here, and then twofold */
    HASH_BATCH = 256,      /* less than the room that a table has left when it grows */
    HASH_AHEAD = 16,
};

INLINE uint32_t hashed(int64_t key, int bits) {
    const uint64_t golden = UINT64_C(0x9e3779b97f4a7c15), mixed = (uint64_t)key * golden;
    return (mixed ^ mixed >> 32) * golden >> (64 - bits);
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
    return order->small_sort && (PyArray_ITEMSIZE(x) == 4 || PyArray_ITEMSIZE(x) == 8);
}

static void selection_task(const void *job, isize task, void *scratch) {
    const Selection *s = job;
    const Span rows = span_of(task, rows_per_task(s->n), s->count);
    for (isize row = rows.start; row < rows.stop; row++) {
        const char *x = s->x + row * s->n * s->item;
        int64_t *out = s->out + row * s->k;
        if (s->k == 1 && s->n <= SCANNED_UP_TO) {
            *out = (s->item == 4 ? best_32 : best_64)(x, s->n, s->order);
        } else if (s->groups) {
            (s->item == 4 ? select_32 : select_64)(out, x, s, scratch);
        } else {
            int64_t *whole = s->k == s->n ? out : (int64_t *)scratch + s->n;
            (s->item == 4 ? argsort_32 : argsort_64)(whole, scratch, x, s->n, s->order);
            if (whole != out) memcpy(out, whole, s->k * sizeof(int64_t));
        }
    }
}

/* A long row is split by its keys' first digit, into buckets that fit a cache and that the threads share. */
typedef struct {
    Selection row;
    Packing packing;
    int64_t *buckets;
    int bits; /* of that digit */
    uint32_t ends[1 << WIDE_DIGIT];
} Split;

static void split_task(const void *job, isize task, void *unused) {
    Split *split = (Split *)job;
    const Selection *s = &split->row;
    const Packing p = split->packing = (s->item == 4 ? pack_32 : pack_64)(s->out, s->x, s->n, s->order);
    split->bits = (int)least(p.kept, WIDE_DIGIT);
    distribute(split->buckets, s->out, s->n, p.position_bits + p.kept - split->bits, split->bits, split->ends);
}

static void bucket_task(const void *job, isize digit, void *unused) {
    const Split *split = job;
    const Packing *p = &split->packing;
    const isize start = digit ? split->ends[digit - 1] : 0, n = split->ends[digit] - start;
    int64_t *bucket = split->buckets + start, *out = split->row.out + start;
    sort_packed(bucket, out, n, p->position_bits, p->position_bits + p->kept - split->bits, p->order.small_sort);
    (split->row.item == 4 ? unpack_32 : unpack_64)(out, bucket, out, n, p);
}

static bool sort_long_rows(Selection s) {
    TEMPORARY int64_t *buckets = temporary(s.n * sizeof(int64_t));
    if (!buckets) return false;
    Split split = {s, .buckets = buckets};
    for (isize row = 0; row < s.count; row++, split.row.x += s.n * s.item, split.row.out += s.n) {
        run_tasks(split_task, &split, 1, s.n, 0);
        run_tasks(bucket_task, &split, (isize)1 << split.bits, 8.0 * s.n, 0);
    }
    return true;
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
    if (k == s.n && s.n >= SPLIT_FROM) return sort_long_rows(s) ? Py_NewRef(out) : NULL;
    isize scratch = k == s.n ? s.n : 2 * s.n;
    const isize groups = round_up(GROUPS_PER_PLACE * k, 2 * LANES);
    if (groups < s.n) {
        /* Fewer than k groups have keys that beat the threshold, and the ties stop within a vector of the k-th. */
        s.groups = groups, s.capacity = most(groups, k * ceil_div(s.n, groups) + k + LANES);
        scratch = 4 * s.capacity;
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
