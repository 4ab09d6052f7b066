/* Attention in f32, a block of queries at a time. Its weights stay in the cache, and are made again going back. */
#include "gemm.h"

enum { QUERY_BLOCK = 12 * TILE_ROWS };

/* A head is one matrix of each array. `barred` is NULL, one matrix for all heads, or one for each. */
typedef struct {
    int batch_rank;
    isize heads, queries, keys, width, value_width, blocks;
    float scale;
    Array *q, *k, *v, *barred, *g;
    Array *out, *of_k, *of_v; /* going back, `out` is the gradient of `q` */
} Attention;

static Matrix head_of(Array *x, isize head) {
    Matrix matrix = last_matrix(x);
    matrix.data += batch_offset(x, PyArray_NDIM(x) - 2, head) / (isize)sizeof(float);
    return matrix;
}

/* Sets (m, n) `to` to `a @ b`, or adds that to it. */
static void multiply_into(Matrix to, bool adds, isize m, isize n, isize k, Matrix a, Matrix b, float *scratch) {
    multiply((Product){m, n, k, a, b, adds ? to : (Matrix){0}, (float *)to.data, to.row}, scratch);
}

/* Scales one query's row of scores, or of their gradient, and puts `filler` where it is barred. */
static void scale_and_bar(float *row, const Attention *at, isize head, isize query, float filler) {
    const float scale = at->scale;
    if (!at->barred) {
        EACH_VECTOR(at->keys, store(row + i, load(row + i, live) * scale, live));
        return;
    }
    const int rank = PyArray_NDIM(at->barred);
    const uint8_t *barred = (const uint8_t *)PyArray_DATA(at->barred) + query * PyArray_STRIDE(at->barred, rank - 2);
    if (rank > 2) barred += batch_offset(at->barred, rank - 2, head);
    EACH_VECTOR(at->keys,
                store(row + i, pick(load_mask(barred + i, live), splat(filler), load(row + i, live) * scale), live));
}

static Matrix weigh(float *weights, const Attention *at, isize head, Span rows, float *scratch) {
    const Matrix result = {weights, round_up(at->keys, LANES), 1};
    multiply_into(result, false, rows.stop - rows.start, at->keys, at->width,
                  corner(head_of(at->q, head), rows.start, 0), transposed(head_of(at->k, head)), scratch);
    for (isize query = rows.start; query < rows.stop; query++, weights += result.row) {
        scale_and_bar(weights, at, head, query, -INFINITY);
        scaled_softmax(weights, weights, at->keys, 1);
    }
    return result;
}

INLINE isize block_floats(const Attention *at) { return least(at->queries, QUERY_BLOCK) * round_up(at->keys, LANES); }

/* A task is one block of one head. */
static void attention_task(const void *job, isize task, void *memory) {
    const Attention *at = job;
    const isize head = task / at->blocks;
    const Span rows = even_span(task % at->blocks, at->blocks, at->queries, TILE_ROWS);
    float *scratch = (float *)memory + block_floats(at);
    multiply_into(corner(head_of(at->out, head), rows.start, 0), false, rows.stop - rows.start, at->value_width,
                  at->keys, weigh(memory, at, head, rows, scratch), head_of(at->v, head), scratch);
}

static void attention_backward_task(const void *job, isize head, void *memory) {
    const Attention *at = job;
    float *of_scores = (float *)memory + block_floats(at), *scratch = of_scores + block_floats(at);
    for (isize block = 0; block < at->blocks; block++) {
        const Span rows = even_span(block, at->blocks, at->queries, TILE_ROWS);
        const isize m = rows.stop - rows.start;
        const Matrix q = corner(head_of(at->q, head), rows.start, 0), g = corner(head_of(at->g, head), rows.start, 0);
        const Matrix weights = weigh(memory, at, head, rows, scratch), pulled = {of_scores, weights.row, 1};
        multiply_into(head_of(at->of_v, head), block, at->keys, at->value_width, m, transposed(weights), g, scratch);
        multiply_into(pulled, false, m, at->keys, at->value_width, g, transposed(head_of(at->v, head)), scratch);
        for (isize r = 0; r < m; r++) {
            float *row = of_scores + r * pulled.row;
            softmax_pullback(row, row, weights.data + r * weights.row, at->keys);
            scale_and_bar(row, at, head, rows.start + r, 0);
        }
        const Matrix of_q = corner(head_of(at->out, head), rows.start, 0);
        multiply_into(of_q, false, m, at->width, at->keys, pulled, head_of(at->k, head), scratch);
        multiply_into(head_of(at->of_k, head), block, at->keys, at->width, m, transposed(pulled), q, scratch);
    }
}

/* Whether `x` is a matrix of the given size for each head. */
static bool has_heads(Array *x, const Attention *at, isize rows, isize columns) {
    const int rank = at->batch_rank;
    return x && PyArray_NDIM(x) == rank + 2 && PyArray_DIM(x, rank) == rows && PyArray_DIM(x, rank + 1) == columns &&
           memcmp(PyArray_DIMS(x), PyArray_DIMS(at->q), rank * sizeof(isize)) == 0;
}

static bool read_attention(Attention *at, PyObject *const *operands) {
    Array *q = f32_array(operands[0]), *k = f32_array(operands[1]), *v = f32_array(operands[2]);
    if (!q || !k || !v || PyArray_NDIM(q) < 2 || PyArray_NDIM(k) != PyArray_NDIM(q) || !size_of(q) || !size_of(v))
        return false;
    const int rank = PyArray_NDIM(q) - 2;
    *at = (Attention){rank, .q = q, .k = k, .v = v, .barred = any_array(operands[3])};
    at->heads = product(PyArray_DIMS(q), 0, rank);
    at->queries = PyArray_DIM(q, rank), at->keys = PyArray_DIM(k, rank);
    at->width = row_length(q), at->value_width = row_length(v);
    at->blocks = ceil_div(at->queries, QUERY_BLOCK), at->scale = (float)(1 / sqrt((double)at->width));
    if (!has_heads(k, at, at->keys, at->width) || !has_heads(v, at, at->keys, at->value_width)) return false;
    Array *barred = at->barred;
    if (!barred) return operands[3] == Py_None;
    return PyArray_TYPE(barred) == NPY_BOOL &&
           (has_heads(barred, at, at->queries, at->keys) || has_shape(barred, 2, (isize[]){at->queries, at->keys})) &&
           (at->keys == 1 || PyArray_STRIDE(barred, PyArray_NDIM(barred) - 1) == 1);
}

/* A matrix for each head. Where the heads of `q` were cut from the columns of one matrix, these join into one too. */
static Array *new_heads(const Attention *at, isize rows, isize columns) {
    const int rank = at->batch_rank;
    isize shape[NPY_MAXDIMS];
    memcpy(shape, PyArray_DIMS(at->q), rank * sizeof(isize));
    shape[rank] = rows, shape[rank + 1] = columns;
    if (rank == 0 || PyArray_STRIDE(at->q, rank - 1) >= PyArray_STRIDE(at->q, rank))
        return new_array(rank + 2, shape, NPY_FLOAT);
    shape[rank] = shape[rank - 1], shape[rank - 1] = rows;
    OWNED joined = new_array(rank + 2, shape, NPY_FLOAT);
    return joined ? (Array *)PyArray_SwapAxes(joined, rank - 1, rank) : NULL;
}

static bool run_attention(Task *task, const Attention *at, isize tasks, int blocks_held) {
    const isize longest = most(most(at->keys, QUERY_BLOCK), most(at->width, at->value_width));
    const double work = (double)at->heads * at->keys * at->queries * (4 + (at->width + at->value_width) / 16.0);
    return run_tasks(task, at, tasks, work,
                     blocks_held * block_floats(at) * sizeof(float) + scratch_for(longest, longest));
}

static PyObject *attention_kernel(const Call *call) {
    Attention at;
    if (!read_attention(&at, call->operands) || at.queries <= THIN_ROWS) return DECLINED;
    OWNED out = at.out = new_heads(&at, at.queries, at.value_width);
    return out && run_attention(attention_task, &at, at.heads * at.blocks, 1) ? Py_NewRef(out) : NULL;
}

static PyObject *attention_backward_kernel(const Call *call) {
    Attention at;
    Array *g = f32_array(call->operands[0]);
    if (!read_attention(&at, call->operands + 1) || !has_heads(g, &at, at.queries, at.value_width)) return DECLINED;
    at.g = g;
    OWNED of_q = at.out = new_heads(&at, at.queries, at.width);
    OWNED of_k = at.of_k = of_q ? new_heads(&at, at.keys, at.width) : NULL;
    OWNED of_v = at.of_v = of_k ? new_heads(&at, at.keys, at.value_width) : NULL;
    return of_v && run_attention(attention_backward_task, &at, at.heads, 2) ? PyTuple_Pack(3, of_q, of_k, of_v) : NULL;
}
