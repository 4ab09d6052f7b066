/* Convolution in f32, as products with patches that are copied out a few at a time, into the cache. */
#include "gemm.h"

enum {
    PANEL = TILE_VECTORS * LANES,
    STRIP = BLOCK_DEPTH,          /* the windows whose patches go into one product, for the weight's gradient */
    MOST_PARTS = 16,              /* of that gradient, which are summed at the end */
    MOST_PART_ELEMENTS = 1 << 20, /* in all of them together */
};

/* `inputs` and `outputs` count the channels of one group. */
typedef struct {
    Slide down, across;
    isize images, groups, inputs, outputs;
    isize area, windows, taps;
    isize block; /* the channels whose patches are held at once */
    isize parts;
    const float *x, *weight, *bias, *g;
    float *out;
} Conv;

/* Which of some numbers, none of them negative, are at least `start` and less than `stop`. */
INLINE ints lanes_within(ints x, isize start, isize stop) {
    return (x >= (int32_t)least(most(start, 0), INT32_MAX)) & (x < (int32_t)least(most(stop, 0), INT32_MAX));
}

/* Where windows step by one and a row has as many as the image has columns, a tap's elements lie together in the image,
 * though some belong to the next row, and are masked out.
 */
static void unfold_shifted(float *patches, isize width, const Conv *conv, const float *x, isize channels,
                           Span windows) {
    const Slide across = conv->across;
    const isize area = conv->area, taps = conv->taps;
    int32_t columns[STRIP];
    for (isize i = 0, column = windows.start % across.length; i < width; i++, column++)
        columns[i] = (int32_t)(column = column == across.length ? 0 : column);
    for (isize a = 0; a < conv->down.taps; a++) {
        for (isize b = 0; b < across.taps; b++, patches += width) {
            const isize left = b * across.dilation - across.padding;
            const isize first = windows.start + (a * conv->down.dilation - conv->down.padding) * across.length + left;
            ints real[STRIP / LANES];
            for (isize i = 0; i < width; i += LANES)
                real[i / LANES] = lanes_within((ints)load(columns + i, LANES), -left, across.length - left) &
                                  lanes_within(lane_numbers(), -first - i, area - first - i);
            for (isize c = 0; c < channels; c++)
                for (isize i = 0, v = 0; i < width; i += LANES, v++)
                    store(patches + c * taps * width + i, load_where(real[v], x, c * area + first + i), LANES);
        }
    }
}

/* Writes the patches of up to STRIP windows as (channels, taps, `width`), with zeros for padding. The width is whole
 * vectors, and what lies past the last window has no meaning.
 */
static void unfold(float *patches, isize width, const Conv *conv, const float *x, isize channels, Span windows) {
    const Slide down = conv->down, across = conv->across;
    const isize area = conv->area, taps = conv->taps;
    if (down.stride == 1 && across.stride == 1 && across.windows == across.length) {
        unfold_shifted(patches, width, conv, x, channels, windows);
        return;
    }
    const isize first_row = windows.start / across.windows, last_row = (windows.stop - 1) / across.windows;
    memset(patches, 0, channels * taps * width * sizeof(float));
    for (isize tap = 0; tap < taps; tap++) {
        const isize top = tap / across.taps * down.dilation - down.padding;
        const isize left = tap % across.taps * across.dilation - across.padding;
        const Span inside = within(left, across.stride, across.windows, across.length);
        for (isize i = first_row; i <= last_row; i++) {
            const isize row = top + i * down.stride, before = i * across.windows - windows.start;
            const isize start = most(inside.start, -before);
            const isize count = least(inside.stop, windows.stop - i * across.windows) - start;
            if (row < 0 || row >= down.length || count <= 0) continue;
            float *to = patches + tap * width + before + start;
            const float *from = x + row * across.length + left + start * across.stride;
            for (isize c = 0; c < channels; c++, to += taps * width, from += area) {
                if (across.stride == 1) EACH_VECTOR(count, store(to + i, load(from + i, live), live));
                else for (isize j = 0; j < count; j++) to[j] = from[j * across.stride];
            }
        }
    }
}

INLINE const float *planes_of(const Conv *c, isize image, isize group, isize channel) {
    return c->x + ((image * c->groups + group) * c->inputs + channel) * c->area;
}

/* A task is one panel of windows, of one group of one image. */
static void conv_task(const void *job, isize task, void *patches) {
    const Conv *c = job;
    const isize panels = ceil_div(c->windows, PANEL);
    const isize image = task / panels / c->groups, group = task / panels % c->groups;
    const Span windows = even_span(task % panels, panels, c->windows, LANES);
    const isize n = windows.stop - windows.start, depth = c->inputs * c->taps;
    Product p = {c->outputs, n, .b = {patches}, .out_row = c->windows};
    p.out = c->out + task / panels * c->outputs * c->windows + windows.start;
    for (isize channel = 0; channel < c->inputs; channel += c->block) {
        const isize channels = least(c->block, c->inputs - channel);
        unfold(patches, round_up(n, LANES), c, planes_of(c, image, group, channel), channels, windows);
        p.k = channels * c->taps;
        p.a = (Matrix){c->weight + group * c->outputs * depth + channel * c->taps, depth, 1};
        /* Tiles of nearly one height: a last one of two rows would take as long as one of four. */
        for (isize t = 0, tiles = ceil_div(p.m, TILE_ROWS); t < tiles; t++) {
            const Product tile = part_of_product(p, even_span(t, tiles, p.m, 2), (Span){0, n});
            multiply_tile(&tile);
        }
        p.base = (Matrix){p.out, p.out_row, 1};
    }
    for (isize row = 0; c->bias && row < p.m; row++) {
        float *out = p.out + row * p.out_row;
        const float offset = c->bias[group * c->outputs + row];
        EACH_VECTOR(n, store(out + i, load(out + i, live) + offset, live));
    }
}

/* Reads what both kernels have in common. The numbers of windows and of taps are set. */
static bool read_conv(Conv *c, const Call *call, Array *x, isize outputs) {
    c->groups = natural(option(call, "groups"));
    if (!read_slides(call, x, &c->down, &c->across) || c->groups < 1) return false;
    if (PyArray_DIM(x, 1) % c->groups || outputs % c->groups) return false;
    c->images = PyArray_DIM(x, 0), c->inputs = PyArray_DIM(x, 1) / c->groups, c->outputs = outputs / c->groups;
    c->area = c->down.length * c->across.length;
    c->windows = c->down.windows * c->across.windows, c->taps = c->down.taps * c->across.taps;
    c->block = ceil_div(c->inputs, ceil_div(c->inputs, most(1, BLOCK_DEPTH / c->taps)));
    return c->taps <= LARGEST_SETTING;
}

INLINE double conv_work(const Conv *c) {
    return (double)c->images * c->groups * c->inputs * c->taps * c->windows * (1 + c->outputs / 16.0);
}

static PyObject *conv_kernel(const Call *call) {
    Conv c;
    Array *given_x = f32_array(call->operands[0]), *given_weight = f32_array(call->operands[1]);
    if (!given_weight || PyArray_NDIM(given_weight) != 4 || !size_of(given_weight)) return DECLINED;
    const isize *sizes = PyArray_DIMS(given_weight);
    c.down.taps = sizes[2], c.across.taps = sizes[3];
    if (!read_pair(call, "size", 1, &c.down.windows, &c.across.windows) || !read_conv(&c, call, given_x, sizes[0]) ||
        sizes[1] != c.inputs || !read_vector(call->operands[2], sizes[0], &c.bias))
        return DECLINED;
    OWNED x = in_c_order(given_x);
    OWNED weight = x ? in_c_order(given_weight) : NULL;
    const isize shape[] = {c.images, sizes[0], c.down.windows, c.across.windows};
    OWNED out = weight ? new_array(4, shape, NPY_FLOAT) : NULL;
    if (!out) return NULL;
    c.x = PyArray_DATA(x), c.weight = PyArray_DATA(weight), c.out = PyArray_DATA(out);
    const isize tasks = c.images * c.groups * ceil_div(c.windows, PANEL);
    const size_t scratch = c.block * c.taps * PANEL * sizeof(float);
    return run_tasks(conv_task, &c, tasks, conv_work(&c), scratch) ? Py_NewRef(out) : NULL;
}

/* A task is one block of channels of one group, over one part of all the strips. `out` is (parts, groups, inputs,
 * taps, outputs).
 */
static void conv_weight_task(const void *job, isize task, void *scratch) {
    const Conv *c = job;
    const isize blocks = ceil_div(c->inputs, c->block), group = task / blocks % c->groups;
    const isize strips = ceil_div(c->windows, STRIP);
    const Span channels = span_of(task % blocks, c->block, c->inputs);
    const Span part = even_span(task / blocks / c->groups, c->parts, c->images * strips, 1);
    float *patches = scratch;
    Product p = {(channels.stop - channels.start) * c->taps, c->outputs, .out_row = c->outputs};
    p.out = c->out + (task / blocks * c->inputs + channels.start) * c->taps * c->outputs;
    for (isize strip = part.start; strip < part.stop; strip++) {
        const isize image = strip / strips;
        const Span windows = even_span(strip % strips, strips, c->windows, 1);
        p.k = windows.stop - windows.start;
        p.a = (Matrix){patches, round_up(p.k, LANES), 1};
        const float *x = planes_of(c, image, group, channels.start);
        unfold(patches, p.a.row, c, x, channels.stop - channels.start, windows);
        p.b = (Matrix){c->g + (image * c->groups + group) * c->outputs * c->windows + windows.start, 1, c->windows};
        multiply(p, patches + c->block * c->taps * STRIP);
        p.base = (Matrix){p.out, p.out_row, 1};
    }
}

static PyObject *conv_weight_kernel(const Call *call) {
    Conv c;
    Array *given_x = f32_array(call->operands[0]), *given_g = f32_array(call->operands[1]);
    if (!given_g || PyArray_NDIM(given_g) != 4 || !size_of(given_g)) return DECLINED;
    const isize *sizes = PyArray_DIMS(given_g);
    c.down.windows = sizes[2], c.across.windows = sizes[3];
    if (!read_pair(call, "size", 1, &c.down.taps, &c.across.taps) || !read_conv(&c, call, given_x, sizes[1]) ||
        sizes[0] != c.images)
        return DECLINED;
    OWNED x = in_c_order(given_x);
    OWNED g = x ? in_c_order(given_g) : NULL;
    OWNED out = g ? new_array(4, (isize[]){sizes[1], c.inputs, c.down.taps, c.across.taps}, NPY_FLOAT) : NULL;
    if (!out) return NULL;
    const isize size = size_of(out), depth = c.inputs * c.taps;
    c.parts = least(least(MOST_PARTS, most(1, MOST_PART_ELEMENTS / size)), c.images * ceil_div(c.windows, STRIP));
    TEMPORARY float *partial = temporary((c.parts + 1) * size * sizeof(float));
    if (!partial) return NULL;
    c.x = PyArray_DATA(x), c.g = PyArray_DATA(g), c.out = partial;
    const size_t scratch = c.block * c.taps * STRIP * sizeof(float) + scratch_for(c.outputs, STRIP);
    float *total = partial + c.parts * size, *to = PyArray_DATA(out);
    if (!run_tasks(conv_weight_task, &c, c.parts * c.groups * ceil_div(c.inputs, c.block), conv_work(&c), scratch) ||
        !sum_middle(total, partial, 1, c.parts, size))
        return NULL;
    for (isize output = 0; output < sizes[1]; output++) {
        const float *from = total + output / c.outputs * depth * c.outputs + output % c.outputs;
        for (isize i = 0; i < depth; i++) *to++ = from[i * c.outputs];
    }
    return Py_NewRef(out);
}
