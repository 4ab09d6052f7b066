/* Scatter. The updates of one place are applied by one thread, in index order, so the bits never vary. */
#include "arrays.h"
#include "vector.h"

/* Applies one row of updates. */
typedef void RowCombiner(void *to, const void *from, isize n);
/* Applies single elements. False at an index that is out of bounds. */
typedef bool ElementCombiner(void *to, isize n, const void *from, const int64_t *index, isize count);

/* Sorted indices come in such runs, which a register combines far faster than memory does. */
INLINE bool is_one_place(const int64_t *at) {
    UNROLLED for (int j = BATCH - 1; j > 0; j--)
        if (at[j] != at[0]) return false;
    return true;
}

/* Defines both, from an expression of the old value `a` and the update `b`. */
#define COMBINERS(name, type, ...)                                                                                     \
    INLINE type name(type a, type b) { return __VA_ARGS__; }                                                           \
    static void name##_row(void *restrict to, const void *restrict from, isize n) {                                    \
        for (isize i = 0; i < n; i++) ((type *)to)[i] = name(((type *)to)[i], ((const type *)from)[i]);                \
    }                                                                                                                  \
    static bool name##_elements(void *to, isize n, const void *from, const int64_t *index, isize count) {              \
        type *x = to;                                                                                                  \
        const type *updates = from;                                                                                    \
        isize i = 0;                                                                                                   \
        for (int64_t at[BATCH]; i + BATCH + ELEMENTS_AHEAD <= count; i += BATCH) {                                     \
            if (!read_batch(at, index + i, x, n, sizeof(type))) return false;                                          \
            if (is_one_place(at)) {                                                                                    \
                type value = x[at[0]];                                                                                 \
                UNROLLED for (int j = 0; j < BATCH; j++) value = name(value, updates[i + j]);                          \
                x[at[0]] = value;                                                                                      \
            } else {                                                                                                   \
                UNROLLED for (int j = 0; j < BATCH; j++) x[at[j]] = name(x[at[j]], updates[i + j]);                    \
            }                                                                                                          \
        }                                                                                                              \
        for (; i < count; i++) {                                                                                       \
            if (is_outside(index[i], n)) return false;                                                                 \
            x[index[i]] = name(x[index[i]], updates[i]);                                                               \
        }                                                                                                              \
        return true;                                                                                                   \
    }

COMBINERS(assign_f32, uint32_t, b)
COMBINERS(add_f32, float, a + b)
COMBINERS(sub_f32, float, a - b)
COMBINERS(mul_f32, float, a * b)
COMBINERS(div_f32, float, a / b)
COMBINERS(max_f32, float, ((a >= b) | (a != a)) ? a : b)
COMBINERS(min_f32, float, ((a <= b) | (a != a)) ? a : b)
COMBINERS(add_f64, double, a + b)
COMBINERS(add_i64, uint64_t, a + b) /* unsigned, to wrap as NumPy does */

typedef struct {
    const char *op;
    int type;
    RowCombiner *row;
    ElementCombiner *elements;
} Combiner;

#define COMBINER(op, suffix, type) {#op, type, op##_##suffix##_row, op##_##suffix##_elements}

static const Combiner *combiner_for(const char *op, Array *x) {
    static const Combiner all[] = {
        COMBINER(add, f32, NPY_FLOAT),  COMBINER(assign, f32, NPY_FLOAT), COMBINER(sub, f32, NPY_FLOAT),
        COMBINER(mul, f32, NPY_FLOAT),  COMBINER(div, f32, NPY_FLOAT),    COMBINER(max, f32, NPY_FLOAT),
        COMBINER(min, f32, NPY_FLOAT),  COMBINER(add, f64, NPY_DOUBLE),   COMBINER(add, i64, NPY_INT64),
    };
    for (size_t i = 0; i < sizeof all / sizeof *all; i++)
        if (all[i].type == PyArray_TYPE(x) && strcmp(all[i].op, op) == 0) return &all[i];
    return NULL;
}

/* The updates of place `p` are those at `order[starts[p]]` up to `order[starts[p + 1]]`, in index order. */
typedef struct {
    const int64_t *index;
    isize n, count;
    uint32_t *starts, *order;
    bool *failed;
} Groups;

static void counting_sort_task(const void *job, isize task, void *unused) {
    const Groups groups = *(const Groups *)job;
    uint32_t *next = memset(groups.starts, 0, (groups.n + 2) * sizeof(uint32_t));
    for (isize i = 0; i < groups.count; i++) {
        if ((*groups.failed = is_outside(groups.index[i], groups.n))) return;
        next[groups.index[i] + 2]++;
    }
    for (isize place = 0; place < groups.n; place++) next[place + 2] += next[place + 1];
    for (isize i = 0; i < groups.count; i++) groups.order[next[groups.index[i] + 1]++] = (uint32_t)i;
}

/* Whether the rows are long and many enough to pay for grouping them. */
static bool worth_grouping(const Indexing *ix) {
    return ix->outer == 1 && ix->inner >= 8 && ix->count < UINT32_MAX && ix->n <= ix->count * ix->inner / 4;
}

/* Gives the memory that holds the groups, or NULL with an exception set. */
static void *group(Groups *groups, const Indexing *ix, Array *index) {
    bool failed = false;
    uint32_t *memory = temporary((ix->n + 2 + ix->count) * sizeof(uint32_t));
    if (!memory) return NULL;
    *groups = (Groups){PyArray_DATA(index), ix->n, ix->count, memory, memory + ix->n + 2, &failed};
    run_tasks(counting_sort_task, groups, 1, ix->count, 0);
    if (!failed) return memory;
    pool_release(memory);
    return out_of_bounds("scatter");
}

/* Row number `at` in the groups' order, of `rows`. It fetches a later one. */
INLINE const void *member(const Groups *groups, isize at, const void *rows, isize bytes) {
    fetch_row((const char *)rows + groups->order[least(at + ROWS_AHEAD, groups->count - 1)] * bytes, bytes);
    return (const char *)rows + groups->order[at] * bytes;
}

typedef struct {
    Indexing ix;
    Groups groups;
    const Combiner *combiner;
    isize bytes; /* of one row */
    char *out;
    const char *base, *updates; /* `base` is what `out` starts from, if it isn't there yet */
    bool clears;                /* whether `out` starts from zeros instead */
    const int64_t *index;
    atomic_bool *failed;
} Scatter;

static void grouped_scatter_task(const void *job, isize task, void *unused) {
    const Scatter *s = job;
    const Span places = span_of(task, rows_per_task(s->ix.inner), s->ix.n);
    if (s->clears) memset(s->out + places.start * s->bytes, 0, (places.stop - places.start) * s->bytes);
    for (isize place = places.start; place < places.stop; place++) {
        char *row = s->out + place * s->bytes;
        if (s->base) copy_row(row, s->base + place * s->bytes, s->bytes);
        for (isize at = s->groups.starts[place]; at < s->groups.starts[place + 1]; at++)
            s->combiner->row(row, member(&s->groups, at, s->updates, s->bytes), s->ix.inner);
    }
}

static bool scatter_rows(const Scatter *s, char *out, const char *updates) {
    if (s->ix.inner == 1) return s->combiner->elements(out, s->ix.n, updates, s->index, s->ix.count);
    for (isize i = 0; i < s->ix.count; i++) {
        if (is_outside(s->index[i], s->ix.n)) return false;
        s->combiner->row(out + s->index[i] * s->bytes, updates + i * s->bytes, s->ix.inner);
    }
    return true;
}

static void direct_scatter_task(const void *job, isize task, void *unused) {
    const Scatter *s = job;
    const isize block = s->ix.n * s->bytes;
    const Span outers = span_of(task, rows_per_task(s->ix.count * s->ix.inner), s->ix.outer);
    for (isize outer = outers.start; outer < outers.stop; outer++) {
        if (s->base) memcpy(s->out + outer * block, s->base + outer * block, block);
        if (!scatter_rows(s, s->out + outer * block, s->updates + outer * s->ix.count * s->bytes)) *s->failed = true;
    }
}

static void distinct_task(const void *job, isize task, void *unused) {
    const Scatter *s = job;
    const Span span = span_of(task, TASK_ELEMENTS, s->ix.count);
    const char *updates = s->updates + span.start * s->bytes;
    if (!s->combiner->elements(s->out, s->ix.n, updates, s->index + span.start, span.stop - span.start))
        *s->failed = true;
}

typedef enum { ON_A_COPY, IN_PLACE, IN_PLACE_AND_DISTINCT } Mode;

static PyObject *scatter_with(const Call *call, const char *op, Mode mode) {
    const bool in_place = mode != ON_A_COPY;
    atomic_bool failed = false;
    Scatter s = {.failed = &failed};
    Array *x = any_array(call->operands[0]), *given_updates = any_array(call->operands[1]);
    Array *given_index = i64_array(call->operands[2]);
    if (!read_indexing(&s.ix, call, x, given_index) || !(s.combiner = combiner_for(op, x))) return DECLINED;
    if (!given_updates || PyArray_TYPE(given_updates) != PyArray_TYPE(x)) return DECLINED;
    if (!has_shape(given_updates, s.ix.rank, s.ix.picked_shape) || (in_place && !PyArray_ISCARRAY(x))) return DECLINED;
    const bool copies_as_it_goes = !in_place && PyArray_IS_C_CONTIGUOUS(x);
    const double work = 2.0 * size_of(given_updates) + (in_place ? 0 : size_of(x));
    const bool grouped = worth_grouping(&s.ix) && threads_for(work) > 1;
    s.clears = grouped && !in_place && is_broadcast_of(x, &(int64_t){0});
    OWNED index = in_c_order(given_index);
    OWNED updates = index ? in_c_order(given_updates) : NULL;
    OWNED out = !updates ? NULL : copies_as_it_goes || s.clears ? new_like(x) : in_c_order(x);
    if (!out) return NULL;
    s.bytes = s.ix.inner * PyArray_ITEMSIZE(x);
    s.out = PyArray_DATA(out), s.base = copies_as_it_goes ? PyArray_DATA(x) : NULL;
    s.updates = PyArray_DATA(updates), s.index = PyArray_DATA(index);
    if (mode == IN_PLACE_AND_DISTINCT && s.ix.outer == 1 && s.ix.inner == 1) {
        run_tasks(distinct_task, &s, ceil_div(s.ix.count, TASK_ELEMENTS), 2 * work, 0);
    } else if (grouped) {
        TEMPORARY void *memory = group(&s.groups, &s.ix, index);
        if (!memory) return NULL;
        run_tasks(grouped_scatter_task, &s, ceil_div(s.ix.n, rows_per_task(s.ix.inner)), work, 0);
    } else {
        run_tasks(direct_scatter_task, &s, ceil_div(s.ix.outer, rows_per_task(s.ix.count * s.ix.inner)), work, 0);
    }
    return failed ? out_of_bounds("scatter") : Py_NewRef(in_place ? Py_None : (PyObject *)out);
}

static PyObject *scatter_kernel(const Call *call) {
    if (!PyUnicode_Check(option(call, "op"))) return DECLINED;
    const char *op = PyUnicode_AsUTF8(option(call, "op"));
    return op ? scatter_with(call, op, ON_A_COPY) : NULL;
}

static PyObject *scatter_add_into_kernel(const Call *call) { return scatter_with(call, "add", IN_PLACE); }
static PyObject *add_distinct_into_kernel(const Call *call) { return scatter_with(call, "add", IN_PLACE_AND_DISTINCT); }

/* The backward pass of a scatter under max or min. `x` and `of_x` may be NULL. */
typedef struct {
    Indexing ix;
    Groups groups;
    const float *g, *x, *updates, *y;
    float *of_x, *of_updates;
} Extremes;

INLINE ints reached(floats x, floats extreme) { return (x == extreme) | (x != x); }

INLINE void count_winners(float *winners, const float *row, const float *y, isize n) {
    EACH_VECTOR(n, {
        const floats won = pick(reached(load(row + i, live), load(y + i, live)), splat(1), splat(0));
        store(winners + i, load(winners + i, LANES) + won, LANES);
    });
}

INLINE void pay_winners(float *out, const float *share, const float *row, const float *y, isize n) {
    EACH_VECTOR(n, {
        const ints won = reached(load(row + i, live), load(y + i, live));
        store(out + i, pick(won, load(share + i, LANES), splat(0)), live);
    });
}

static void extremes_task(const void *job, isize task, void *scratch) {
    const Extremes *e = job;
    const isize n = e->ix.inner, bytes = n * sizeof(float);
    const Span places = span_of(task, rows_per_task(n), e->ix.n);
    float *share = scratch; /* the number of winners, and then what each gets */
    for (isize place = places.start; place < places.stop; place++) {
        const Span members = {e->groups.starts[place], e->groups.starts[place + 1]};
        const float *y = e->y + place * n, *g = e->g + place * n;
        memset(share, 0, round_up(n, LANES) * sizeof(float));
        if (e->x) count_winners(share, e->x + place * n, y, n);
        for (isize at = members.start; at < members.stop; at++)
            count_winners(share, member(&e->groups, at, e->updates, bytes), y, n);
        EACH_VECTOR(n, store(share + i, load(g + i, live) / greater(load(share + i, LANES), splat(1)), LANES));
        if (e->x) pay_winners(e->of_x + place * n, share, e->x + place * n, y, n);
        for (isize at = members.start; at < members.stop; at++)
            pay_winners((float *)member(&e->groups, at, e->of_updates, bytes), share,
                        e->updates + e->groups.order[at] * n, y, n);
    }
}

static PyObject *scatter_extreme_backward_kernel(const Call *call) {
    Extremes e = {0};
    Array *given_g = f32_array(call->operands[0]), *x = f32_array(call->operands[1]);
    Array *updates = f32_array(call->operands[2]), *y = f32_array(call->operands[3]);
    Array *index = i64_array(call->operands[4]);
    if (!read_indexing(&e.ix, call, y, index) || !worth_grouping(&e.ix)) return DECLINED;
    if (!given_g || !same_shape(given_g, y) || !updates || !has_shape(updates, e.ix.rank, e.ix.picked_shape))
        return DECLINED;
    if (x ? !same_shape(x, y) || !PyArray_IS_C_CONTIGUOUS(x) : call->operands[1] != Py_None) return DECLINED;
    if (!PyArray_IS_C_CONTIGUOUS(updates) || !PyArray_IS_C_CONTIGUOUS(y) || !PyArray_IS_C_CONTIGUOUS(index))
        return DECLINED;
    OWNED g = in_c_order(given_g);
    OWNED of_updates = g ? new_like(updates) : NULL;
    OWNED of_x = of_updates && x ? new_like(x) : NULL;
    TEMPORARY void *memory = of_updates && (of_x || !x) ? group(&e.groups, &e.ix, index) : NULL;
    if (!memory) return NULL;
    e.g = PyArray_DATA(g), e.updates = PyArray_DATA(updates), e.y = PyArray_DATA(y);
    e.of_updates = PyArray_DATA(of_updates);
    if (x) e.x = PyArray_DATA(x), e.of_x = PyArray_DATA(of_x);
    const isize tasks = ceil_div(e.ix.n, rows_per_task(e.ix.inner));
    const double work = 3.0 * (size_of(updates) + size_of(y));
    if (!run_tasks(extremes_task, &e, tasks, work, round_up(e.ix.inner, LANES) * sizeof(float))) return NULL;
    return PyTuple_Pack(2, x ? (PyObject *)of_x : Py_None, of_updates);
}
