/* Sorting, selecting and deduplicating one row. ordering.c includes this once for each width of element, and defines:
 *
 *   KEY, UNSIGNED   the signed and the unsigned integer of that width
 *   GREATEST        the greatest KEY
 *   INFINITE        the bits of that width's floating-point infinity
 *   NAMED(name)     the name with the width appended
 *
 * An element's key is a KEY whose ascending order is the order that is asked for.
 */

#define KEY_LANES ((isize)(sizeof(floats) / sizeof(KEY)))
#define keys NAMED(keys)
#define key_of NAMED(key_of)
#define keys_at NAMED(keys_at)
#define Slot NAMED(Slot)

typedef KEY keys __attribute__((vector_size(sizeof(floats))));

/* A float's magnitude, negated if the float is, so that the zeros tie. NaNs get the greatest key. */
INLINE KEY key_of(KEY bits, Order order) {
    const KEY size = bits & GREATEST, sign = -(KEY)(bits < 0);
    return (!order.is_float ? bits : size > INFINITE ? GREATEST : (size ^ sign) - sign) ^ -(KEY)order.descending;
}

/* The same for a vector. Lanes past the live ones get the greatest key. */
INLINE keys keys_at(const KEY *x, isize live, Order order) {
    const int halves = (int)(live * sizeof(KEY) / sizeof(float));
    keys key = (keys)load(x, halves);
    if (order.is_float) {
        const keys size = key & GREATEST, sign = (keys)(key < 0), is_nan = (keys)(size > INFINITE);
        key = (is_nan & GREATEST) | (~is_nan & ((size ^ sign) - sign));
    }
    key ^= -(KEY)order.descending;
    return live == KEY_LANES ? key : (keys)pick(first_lanes(halves), (floats)key, (floats)((keys){0} + GREATEST));
}

/* Packing each key above its position makes NumPy's unstable sort stable. Where the two don't fit in 63 bits, the keys
 * lose their last bits, and the runs that then tie are sorted again by those.
 */
static void NAMED(argsort)(int64_t *out, const void *row, isize n, Order order) {
    const KEY *x = row;
    const int position_bits = bit_length(n - 1);
    const int64_t positions = ((int64_t)1 << position_bits) - 1;
    KEY low = ~GREATEST, high = GREATEST;
    if (sizeof(KEY) == 8) {
        low = GREATEST, high = ~GREATEST;
        for (isize i = 0; i < n; i++) {
            const KEY key = key_of(x[i], order);
            low = key < low ? key : low, high = key > high ? key : high;
        }
    }
    const int lost = (int)most(0, bit_length((UNSIGNED)high - (UNSIGNED)low) + position_bits - 63);
    for (isize i = 0; i < n; i++)
        out[i] = (int64_t)((uint64_t)((UNSIGNED)key_of(x[i], order) - (UNSIGNED)low) >> lost << position_bits) | i;
    sort_integers(out, n, order);
    for (isize start = 0, stop; lost && start < n; start = stop) {
        for (stop = start + 1; stop < n && (out[stop] ^ out[start]) <= positions;) stop++;
        if (stop - start == 1) continue;
        for (isize i = start; i < stop; i++) {
            const uint64_t key = (UNSIGNED)key_of(x[out[i] & positions], order) - (UNSIGNED)low;
            out[i] = (int64_t)((key & (((uint64_t)1 << lost) - 1)) << position_bits) | (out[i] & positions);
        }
        sort_integers(out + start, stop - start, order);
    }
    for (isize i = 0; i < n; i++) out[i] &= positions;
}

/* The k-th least of the least keys of some interleaved groups. At least k keys reach it, and few beat it. */
static KEY NAMED(threshold)(const KEY *x, const Selection *s, int64_t *sorted, KEY *best) {
    const Order order = s->order;
    const isize n = s->n, groups = s->groups;
    for (isize j = 0; j < groups; j++) best[j] = GREATEST;
    for (isize start = 0; start < n; start += groups) {
        for (isize j = 0; j < groups && start + j < n; j += KEY_LANES) {
            const isize rest = n - start - j;
            const keys key = rest >= KEY_LANES ? keys_at(x + start + j, KEY_LANES, order) : keys_at(x + start + j, rest, order);
            const floats old = load(best + j, LANES);
            store(best + j, pick((ints)(key < (keys)old), (floats)key, old), LANES);
        }
    }
    for (isize j = 0; j < groups; j++) sorted[j] = best[j];
    sort_integers(sorted, groups, order);
    return (KEY)sorted[s->k - 1];
}

/* The candidates are all that beat the threshold, and the first k that tie with it. */
static void NAMED(select)(int64_t *out, const void *row, const Selection *s, int64_t *scratch) {
    const KEY *x = row;
    const Order order = s->order;
    const isize n = s->n;
    int64_t *ranked = scratch, *positions = scratch + s->capacity;
    KEY *values = (KEY *)(positions + s->capacity);
    const KEY threshold = NAMED(threshold)(x, s, ranked, values);
    isize count = 0, ties = 0;
    for (isize start = 0; start < n; start += KEY_LANES) {
        const isize rest = n - start;
        const keys key = rest >= KEY_LANES ? keys_at(x + start, KEY_LANES, order) : keys_at(x + start, rest, order);
        unsigned hits = lane_bits(ties < s->k ? (ints)(key <= threshold) : (ints)(key < threshold));
        for (hits &= sizeof(KEY) == 8 ? 0x5555 : 0xffff; hits; hits &= hits - 1) {
            const isize at = start + __builtin_ctz(hits) / (sizeof(KEY) / sizeof(float));
            if (at >= n || count == s->capacity) break;
            ties += key_of(x[at], order) == threshold;
            positions[count] = at, values[count++] = x[at];
        }
    }
    NAMED(argsort)(ranked, values, count, order);
    for (isize i = 0; i < s->k; i++) out[i] = positions[ranked[i]];
}

/* A hash table's entry. Kinds count from 1, and 0 marks a free slot. */
typedef struct {
    KEY key;
    uint32_t kind;
} Slot;

INLINE KEY NAMED(identity)(const Census *census, isize i) {
    const KEY bits = ((const KEY *)census->x)[i];
    return census->signed_zeros && bits == ~GREATEST ? bits : key_of(bits, census->order);
}

INLINE Slot *NAMED(find)(Slot *table, int bits, KEY key) {
    size_t at = hashed(key, bits);
    while (table[at].key != key && table[at].kind) at = (at + 1) & (((size_t)1 << bits) - 1);
    return &table[at];
}

/* Leaves `kinds` at 0 if memory runs out. */
static void NAMED(count_kinds)(Census *result) {
    const Census census = *result;
    isize kinds = 0, i = 0;
    for (int bits = FIRST_TABLE_BITS; i < census.n; bits += bits < ROOMY_TABLE_BITS ? 2 : 1) {
        TEMPORARY Slot *table = pool_allocate(sizeof(Slot) << bits);
        if (!table) return;
        memset(table, 0, sizeof(Slot) << bits);
        for (isize kind = 0; kind < kinds; kind++) {
            const KEY key = NAMED(identity)(&census, census.firsts[kind]);
            *NAMED(find)(table, bits, key) = (Slot){key, (uint32_t)kind + 1};
        }
        for (const isize full = (isize)1 << (bits - (bits < ROOMY_TABLE_BITS ? 2 : 1)); i < census.n && kinds < full; i++) {
            __builtin_prefetch(&table[hashed(NAMED(identity)(&census, least(i + 16, census.n - 1)), bits)]);
            const KEY key = NAMED(identity)(&census, i);
            Slot *slot = NAMED(find)(table, bits, key);
            if (!slot->kind) {
                census.firsts[kinds++] = i;
                *slot = (Slot){key, (uint32_t)kinds};
            }
            if (census.inverse) census.inverse[i] = slot->kind - 1;
        }
    }
    result->kinds = kinds;
}

#undef KEY_LANES
#undef keys
#undef key_of
#undef keys_at
#undef Slot
#undef KEY
#undef UNSIGNED
#undef GREATEST
#undef INFINITE
#undef NAMED
