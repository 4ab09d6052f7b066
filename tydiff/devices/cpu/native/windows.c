/* Windows that slide over images of (images, channels, rows, columns), and the search for each one's extreme. */
#include "arrays.h"
#include "vector.h"

/* Element `tap` of window `i` lies at `i * stride - padding + tap * dilation`. */
typedef struct {
    isize length, windows, taps;
    isize stride, padding, dilation;
} Slide;

/* Small enough that no position overflows. */
enum { LARGEST_SETTING = 1 << 30 };

static bool read_pair(const Call *call, const char *name, isize least_allowed, isize *down, isize *across) {
    PyObject *pair = option(call, name);
    if (!PyTuple_Check(pair) || !PyArg_ParseTuple(pair, "nn", down, across)) return PyErr_Clear(), false;
    return least(*down, *across) >= least_allowed && most(*down, *across) <= LARGEST_SETTING;
}

/* Reads all but the numbers of windows and of taps. */
static bool read_slides(const Call *call, Array *x, Slide *down, Slide *across) {
    if (!x || PyArray_NDIM(x) != 4 || !size_of(x)) return false;
    down->length = PyArray_DIM(x, 2), across->length = PyArray_DIM(x, 3);
    return read_pair(call, "stride", 1, &down->stride, &across->stride) &&
           read_pair(call, "padding", -LARGEST_SETTING, &down->padding, &across->padding) &&
           read_pair(call, "dilation", 1, &down->dilation, &across->dilation);
}

/* The `i` below `count` for which `first + i * step` lies in an image of `length`. */
INLINE Span within(isize first, isize step, isize count, isize length) {
    const isize start = first < 0 ? ceil_div(-first, step) : 0;
    if (first + (count - 1) * step < length) return (Span){start, count};
    return (Span){start, first < length ? ceil_div(length - first, step) : 0};
}

typedef struct {
    Slide down, across;
    isize planes;
    float sign; /* -1 turns the least into the greatest */
    const float *x;
    int64_t *out;
} Pooling;

/* Where in its plane each of a vector of windows, from window `j` of a row, has its extreme. */
INLINE ints extremes_of(const Pooling *p, const float *plane, isize top, Span taps, isize j, int live) {
    const Slide across = p->across;
    const ints lefts = (ints)(((unsigned_ints)lane_numbers() + (uint32_t)j) * (uint32_t)across.stride);
    floats best = {0};
    ints found = (ints){0} - 1;
    for (isize a = taps.start; a < taps.stop; a++) {
        for (isize b = 0; b < across.taps; b++) {
            const ints columns = (lefts & first_lanes(live)) + (int32_t)(b * across.dilation - across.padding);
            const ints inside = (columns >= 0) & (columns < (int32_t)across.length);
            const ints places = (columns & inside) + (int32_t)((top + a * p->down.dilation) * across.length);
            const floats value = gathered(plane, places) * p->sign;
            const ints wins = inside & ((value > best) | (value != value) | (found < 0));
            best = pick(wins, value, best), found = (wins & places) | (~wins & found);
        }
    }
    return found;
}

static void pooling_task(const void *job, isize task, void *unused) {
    const Pooling p = *(const Pooling *)job;
    const isize width = p.across.windows, area = p.down.length * p.across.length;
    const Span rows = span_of(task, rows_per_task(4 * width), p.planes * p.down.windows);
    for (isize row = rows.start; row < rows.stop; row++) {
        const isize plane = row / p.down.windows * area, top = row % p.down.windows * p.down.stride - p.down.padding;
        const Span taps = within(top, p.down.dilation, p.down.taps, p.down.length);
        EACH_VECTOR(width, {
            const ints found = extremes_of(&p, p.x + plane, top, taps, i, live);
            for (int lane = 0; lane < live; lane++) p.out[row * width + i + lane] = plane + most(found[lane], 0);
        });
    }
}

static PyObject *pool_indices_kernel(const Call *call) {
    Pooling p;
    Array *given = f32_array(call->operands[0]);
    if (!read_slides(call, given, &p.down, &p.across) || !read_pair(call, "kernel", 1, &p.down.taps, &p.across.taps) ||
        !read_pair(call, "size", 1, &p.down.windows, &p.across.windows))
        return DECLINED;
    const isize reach = p.across.windows * p.across.stride + p.across.taps * p.across.dilation;
    if (p.down.length * p.across.length > LARGEST_SETTING || reach > LARGEST_SETTING) return DECLINED;
    const isize shape[] = {PyArray_DIM(given, 0), PyArray_DIM(given, 1), p.down.windows, p.across.windows};
    OWNED x = in_c_order(given);
    OWNED out = x ? new_array(4, shape, NPY_INT64) : NULL;
    if (!out) return NULL;
    p.planes = shape[0] * shape[1], p.sign = option(call, "largest") == Py_True ? 1 : -1;
    p.x = PyArray_DATA(x), p.out = PyArray_DATA(out);
    const isize tasks = ceil_div(p.planes * p.down.windows, rows_per_task(4 * p.across.windows));
    const double work = 4.0 * size_of(out) * p.down.taps * p.across.taps;
    return run_tasks(pooling_task, &p, tasks, work, 0) ? Py_NewRef(out) : NULL;
}
