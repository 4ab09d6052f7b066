/* Matrix products in f32, on our own threads: BLAS's would spin on the same cores long after each call. */
#include "gemm.h"

/* Up to this many rows, reading B where it lies beats packing it. */
enum { THIN_ROWS = 3, THIN_COLUMNS = 4096 };

/* Where B's columns are contiguous, each element is a dot product. */
static void multiply_by_dots(Product p, float *unused) {
    for (isize j = 0; j < p.n; j += 4) {
        const float *b[4];
        for (int c = 0; c < 4; c++) b[c] = p.b.data + least(j + c, p.n - 1) * p.b.column;
        for (isize row = 0; row < p.m; row++) {
            const float *a = p.a.data + row * p.a.row;
            double totals[4] = {0};
            for (isize start = 0; start < p.k; start += BLOCK_DEPTH * LANES) {
                floats sums[4] = {{0}};
                EACH_VECTOR(least(BLOCK_DEPTH * LANES, p.k - start), {
                    const floats x = load(a + start + i, live);
                    for (int c = 0; c < 4; c++) sums[c] = fused(x, load(b[c] + start + i, live), sums[c]);
                });
                for (int c = 0; c < 4; c++) totals[c] += lane_sum(sums[c]);
            }
            for (isize c = 0; c < least(4, p.n - j); c++)
                p.out[row * p.out_row + j + c] = totals[c] + (p.base.data ? *corner(p.base, row, j + c).data : 0);
        }
    }
}

/* Adds `terms` rows of B, weighted, to a row of whole vectors. */
INLINE void add_rows(float *sums, Matrix weights, Matrix b, isize terms, isize n) {
    EACH_VECTOR(n, {
        floats sum = load(sums + i, LANES);
        for (isize t = 0; t < terms; t++)
            sum = fused(splat(weights.data[t * weights.column]), load(b.data + t * b.row + i, live), sum);
        store(sums + i, sum, LANES);
    });
}

/* Where B's rows are contiguous, each row of the result is a weighted sum of them. */
static void multiply_by_rows(Product p, float *sums) {
    const isize width = round_up(p.n, LANES);
    for (isize start = 0; start < p.k; start += BLOCK_DEPTH, p.base = (Matrix){p.out, p.out_row, 1}) {
        memset(sums, 0, p.m * width * sizeof(float));
        for (isize term = start; term < least(p.k, start + BLOCK_DEPTH); term += 8)
            for (isize row = 0; row < p.m; row++)
                add_rows(sums + row * width, corner(p.a, row, term), corner(p.b, term, 0), least(8, p.k - term), p.n);
        for (isize row = 0; row < p.m; row++) {
            EACH_VECTOR(p.n, {
                const floats base = p.base.data ? load(corner(p.base, row, i).data, live) : splat(0);
                store(p.out + row * p.out_row + i, base + load(sums + row * width + i, LANES), live);
            });
        }
    }
}

/* A batch of products. A task is one part of each of `step` of them. */
typedef struct {
    Product first;
    void (*multiply)(Product, float *);
    Array *a, *b;
    int batch_rank;
    isize batch, step, down, across;
} Products;

static void products_task(const void *job, isize task, void *scratch) {
    const Products *all = job;
    const isize parts = all->down * all->across, part = task % parts;
    const Span rows = even_span(part / all->across, all->down, all->first.m, TILE_ROWS);
    const Span columns = even_span(part % all->across, all->across, all->first.n, LANES);
    const Span numbers = span_of(task / parts, all->step, all->batch);
    for (isize number = numbers.start; number < numbers.stop; number++) {
        Product p = all->first;
        p.a.data += batch_offset(all->a, all->batch_rank, number) / (isize)sizeof(float);
        p.b.data += batch_offset(all->b, all->batch_rank, number) / (isize)sizeof(float);
        p.out += number * p.m * p.n;
        all->multiply(part_of_product(p, rows, columns), scratch);
    }
}

/* Each part packs its own operands, so they are cut no finer than keeps the threads evenly busy. */
static void cut(Products *all, int threads) {
    const isize m = all->first.m, n = all->first.n;
    const isize most_down = ceil_div(m, TILE_ROWS), most_across = ceil_div(n, LANES);
    all->down = ceil_div(m, 4 * BLOCK_COLUMNS);
    all->across = ceil_div(n, all->multiply == multiply ? BLOCK_COLUMNS : THIN_COLUMNS);
    for (isize tasks; (tasks = all->batch * all->down * all->across) % threads && tasks < 8 * threads;) {
        const bool can_down = all->down < most_down, can_across = all->across < most_across;
        if (can_down && (m / all->down > n / all->across || !can_across)) all->down++;
        else if (can_across) all->across++;
        else break;
    }
}

static PyObject *run_products(Products all, int rank, const isize *shape) {
    OWNED out = new_array(rank, shape, NPY_FLOAT);
    if (!out) return NULL;
    Product *p = &all.first;
    p->out = PyArray_DATA(out), p->out_row = p->n;
    all.multiply = multiply;
    if (p->m <= THIN_ROWS && p->b.row == 1 && p->a.column == 1) all.multiply = multiply_by_dots;
    else if (p->m <= THIN_ROWS && p->b.column == 1) all.multiply = multiply_by_rows;
    /* A multiply-add from registers takes a fraction of the time of an addition from memory. */
    const double each = (double)p->k * p->n * (1 + p->m / 8.0), work = each * all.batch / 2;
    all.step = (isize)(1 + TASK_ELEMENTS / each);
    cut(&all, threads_for(work));
    const isize tasks = ceil_div(all.batch, all.step) * all.down * all.across;
    const size_t scratch = all.multiply == multiply ? scratch_for(p->n, p->k) : p->m * THIN_COLUMNS * sizeof(float);
    return run_tasks(products_task, &all, tasks, work, scratch) ? Py_NewRef(out) : NULL;
}

/* The last two axes. One of size 1 counts as contiguous, whatever its stride. */
static Matrix last_matrix(Array *x) {
    const isize *sizes = PyArray_DIMS(x) + PyArray_NDIM(x) - 2, *strides = PyArray_STRIDES(x) + PyArray_NDIM(x) - 2;
    const isize item = sizeof(float);
    return (Matrix){PyArray_DATA(x), sizes[0] == 1 ? 1 : strides[0] / item, sizes[1] == 1 ? 1 : strides[1] / item};
}

static PyObject *matmul_kernel(const Call *call) {
    Array *a = f32_array(call->operands[0]), *b = f32_array(call->operands[1]);
    if (!a || !b || PyArray_NDIM(a) < 2 || PyArray_NDIM(a) != PyArray_NDIM(b) || !size_of(a) || !size_of(b))
        return DECLINED;
    const int rank = PyArray_NDIM(a);
    const isize m = PyArray_DIM(a, rank - 2), k = PyArray_DIM(a, rank - 1), n = PyArray_DIM(b, rank - 1);
    isize shape[NPY_MAXDIMS];
    memcpy(shape, PyArray_DIMS(a), rank * sizeof(isize));
    shape[rank - 2] = k, shape[rank - 1] = n;
    if (!has_shape(b, rank, shape)) return DECLINED;
    shape[rank - 2] = m;
    Products all = {{m, n, k, last_matrix(a), last_matrix(b)}, .a = a, .b = b};
    if (n == 1) /* one column lies in memory as its transpose does, which is thin */
        all = (Products){{1, m, k, transposed(last_matrix(b)), transposed(last_matrix(a))}, .a = b, .b = a};
    all.batch_rank = rank - 2, all.batch = product(shape, 0, rank - 2);
    return run_products(all, rank, shape);
}

static PyObject *linear_kernel(const Call *call) {
    Array *given = f32_array(call->operands[0]), *weight = f32_array(call->operands[1]);
    if (!given || !weight || PyArray_NDIM(weight) != 2 || !size_of(weight)) return DECLINED;
    const isize n = PyArray_DIM(weight, 0), k = PyArray_DIM(weight, 1);
    const int rank = PyArray_NDIM(given);
    const float *bias;
    if (row_length(given) != k || !read_vector(call->operands[2], n, &bias)) return DECLINED;
    OWNED x = rank == 2 ? (Array *)Py_NewRef(given) : in_c_order(given);
    if (!x) return NULL;
    isize shape[NPY_MAXDIMS];
    memcpy(shape, PyArray_DIMS(x), rank * sizeof(isize));
    shape[rank - 1] = n;
    const Matrix rows = rank == 2 ? last_matrix(x) : (Matrix){PyArray_DATA(x), k, 1};
    const Product p = {size_of(x) / k, n, k, rows, transposed(last_matrix(weight)), {bias, 0, 1}};
    return run_products((Products){p, .a = x, .b = weight, .batch = 1}, rank, shape);
}
