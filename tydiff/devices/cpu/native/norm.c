/* Layer norm in f32. The backward pass works out each row's moments again, from the cache, instead of saving them. */
#include "streaming.h"

/* Each task sums the parameters' gradients over its own rows, so there are few enough for those sums to be small. */
enum { LEAST_NORM_ROWS = 32 };

typedef struct {
    isize count, n, step;
    double eps;
    bool streamed;
    const float *x, *weight, *bias, *g;
    float *out;
    float *partial; /* (2, tasks, n): of the weight, and of the bias */
} Norm;

typedef struct {
    float mean, scale;
} Moments;

INLINE floats squared(floats x) { return x * x; }

/* Meanwhile it fetches the next row. */
INLINE Moments moments_of(const float *x, isize n, double eps) {
    double total, spread;
    SUM_VECTORS(total, n, load(x + i, live));
    const float mean = (float)(total / n);
    SUM_VECTORS(spread, n, (fetch_far(x + i, n * sizeof *x), squared(load(x + i, live) - mean)));
    double missed = 0; /* by rounding, which counts only where the mean dwarfs the spread */
    if (spread < 1e-4 * total * mean) SUM_VECTORS(missed, n, load(x + i, live) - mean);
    return (Moments){(float)(mean + missed / n), (float)(1 / sqrt(spread / n + eps))};
}

INLINE floats standardized(const float *x, Moments by, int live) { return (load(x, live) - by.mean) * by.scale; }

INLINE floats weighted(floats x, const float *weight, isize i, int live) {
    return weight ? x * load(weight + i, live) : x;
}

static void norm_task(const void *job, isize task, void *unused) {
    const Norm norm = *(const Norm *)job;
    const Span span = span_of(task, norm.step, norm.count);
    for (isize row = span.start; row < span.stop; row++) {
        const float *x = norm.x + row * norm.n;
        float *out = norm.out + row * norm.n;
        const Moments by = moments_of(x, norm.n, norm.eps);
        STORE_EACH(out, norm.n, norm.streamed, ({
            const floats y = weighted(standardized(x + i, by, live), norm.weight, i, live);
            norm.bias ? y + load(norm.bias + i, live) : y;
        }));
    }
}

static void norm_backward_task(const void *job, isize task, void *unused) {
    const Norm norm = *(const Norm *)job;
    const isize n = norm.n, tasks = ceil_div(norm.count, norm.step);
    float *of_weight = norm.weight ? memset(norm.partial + task * n, 0, n * sizeof(float)) : NULL;
    float *of_bias = norm.weight ? memset(norm.partial + (tasks + task) * n, 0, n * sizeof(float)) : NULL;
    const Span span = span_of(task, norm.step, norm.count);
    for (isize row = span.start; row < span.stop; row++) {
        const float *x = norm.x + row * n, *g = norm.g + row * n;
        float *out = norm.out + row * n;
        const Moments by = moments_of(x, n, norm.eps);
        double total, radial;
        SUM_VECTORS(total, n, weighted(load(g + i, live), norm.weight, i, live));
        SUM_VECTORS(radial, n, weighted(load(g + i, live), norm.weight, i, live) * standardized(x + i, by, live));
        const float mean = (float)(total / n), along = (float)(radial / n);
        STORE_EACH(out, n, norm.streamed, ({
            fetch_far(g + i, n * sizeof *g);
            const floats seed = load(g + i, live), normal = standardized(x + i, by, live);
            if (norm.weight) {
                store(of_weight + i, fused(seed, normal, load(of_weight + i, live)), live);
                store(of_bias + i, seed + load(of_bias + i, live), live);
            }
            (weighted(seed, norm.weight, i, live) - mean - normal * along) * by.scale;
        }));
    }
}

static bool read_norm(Norm *norm, const Call *call, Array *x, PyObject *weight) {
    if (!x || !(norm->n = row_length(x))) return false;
    norm->count = size_of(x) / norm->n;
    norm->step = rows_per_task(norm->n);
    norm->streamed = is_streamed(x);
    return read_vector(weight, norm->n, &norm->weight) && read_number(option(call, "eps"), &norm->eps);
}

static PyObject *layer_norm_kernel(const Call *call) {
    Norm norm;
    Array *given = f32_array(call->operands[0]);
    if (!read_norm(&norm, call, given, call->operands[1]) || !read_vector(call->operands[2], norm.n, &norm.bias))
        return DECLINED;
    OWNED x = in_c_order(given);
    OWNED out = x ? new_like(x) : NULL;
    if (!out) return NULL;
    norm.x = PyArray_DATA(x), norm.out = PyArray_DATA(out);
    return run_tasks(norm_task, &norm, ceil_div(norm.count, norm.step), 2.0 * size_of(x), 0) ? Py_NewRef(out) : NULL;
}

static PyObject *layer_norm_backward_kernel(const Call *call) {
    Norm norm;
    Array *given_g = f32_array(call->operands[0]), *given_x = f32_array(call->operands[1]);
    if (!read_norm(&norm, call, given_x, call->operands[2]) || !given_g || !same_shape(given_g, given_x))
        return DECLINED;
    norm.step = most(norm.step, LEAST_NORM_ROWS);
    const isize tasks = ceil_div(norm.count, norm.step);
    OWNED x = in_c_order(given_x);
    OWNED g = x ? in_c_order(given_g) : NULL;
    OWNED out = g ? new_like(x) : NULL;
    TEMPORARY float *partial = out ? temporary(norm.weight ? 2 * tasks * norm.n * sizeof(float) : 0) : NULL;
    if (!partial) return NULL;
    norm.x = PyArray_DATA(x), norm.g = PyArray_DATA(g), norm.out = PyArray_DATA(out), norm.partial = partial;
    if (!run_tasks(norm_backward_task, &norm, tasks, 4.0 * size_of(x), 0)) return NULL;
    if (!norm.weight) return PyTuple_Pack(3, out, Py_None, Py_None);
    OWNED of_weight = new_array(1, &norm.n, NPY_FLOAT);
    OWNED of_bias = of_weight ? new_array(1, &norm.n, NPY_FLOAT) : NULL;
    if (!of_bias || !sum_middle(PyArray_DATA(of_weight), partial, 1, tasks, norm.n)) return NULL;
    if (!sum_middle(PyArray_DATA(of_bias), partial + tasks * norm.n, 1, tasks, norm.n)) return NULL;
    return PyTuple_Pack(3, out, of_weight, of_bias);
}
