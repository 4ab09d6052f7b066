// Stable sort and top-k of rows, and the lexicographic order of a matrix's rows.

#include "common.cuh"

// A key with its position. No two are equal, so any sorting network is stable on them.
template <class K> struct Item;

template <> struct Item<u32> {
    u64 packed;
    static INLINE Item of(u32 key, u32 position) { return {u64(key) << 32 | position}; }
    INLINE u32 position() const { return u32(packed); }
    INLINE bool operator<(const Item& other) const { return packed < other.packed; }
    INLINE Item in_lane(int lane) const { return {__shfl_sync(ALL_LANES, packed, lane)}; }
};

template <> struct Item<u64> {
    u64 key;
    u32 place;
    static INLINE Item of(u64 key, u32 position) { return {key, position}; }
    INLINE u32 position() const { return place; }
    INLINE bool operator<(const Item& other) const { return key == other.key ? place < other.place : key < other.key; }
    INLINE Item in_lane(int lane) const {
        return {__shfl_sync(ALL_LANES, key, lane), __shfl_sync(ALL_LANES, place, lane)};
    }
};

// Each row of n values is cut into pieces of `span`. The columns of a piece's best k, or of all if it has fewer,
// go side by side into a row of the output, which has `width` places.
struct Cut {
    i64 rows, n, span, k, width;
    bool descending;
};

template <class T> struct Piece {
    typedef decltype(order_key(T())) Key;

    const T* values;
    i64* out;
    i64 first_column;
    int length;  // 0 for a piece past the last
    int kept;
    Key flip;

    INLINE Piece(i64* columns, const T* x, const Cut& cut, i64 number) {
        i64 per_row = (cut.n + cut.span - 1) / cut.span;
        i64 row = number / per_row, place = number - row * per_row;
        first_column = place * cut.span;
        length = row < cut.rows ? int(lesser(cut.span, cut.n - first_column)) : 0;
        kept = lesser(length, int(cut.k));
        values = x + row * cut.n + first_column;
        out = columns + row * cut.width + place * cut.k;
        flip = cut.descending ? ~Key(0) : Key(0);
    }

    // Past the end come items that sort after all the real ones.
    INLINE Item<Key> read(int position) const {
        return Item<Key>::of(position < length ? order_key(values[position]) ^ flip : ~Key(0), position);
    }

    INLINE void write(int rank, Item<Key> item) const {
        if (rank < kept) out[rank] = first_column + item.position();
    }
};

constexpr int HELD = 8;  // items in a thread's registers
constexpr int TILE = 2048;  // the most items in a block

// Gaps keep neighbouring threads in different banks of shared memory.
INLINE int slot(int i) { return i + i / HELD; }

// Up to three steps of a bitonic merge into runs of `size`, from the stride `top` down, for one trip to shared memory.
template <class I> INLINE void merge_steps(I* tile, int span, int size, int top) {
    int low = top < HELD / 2 ? 1 : top / (HELD / 2);
    int within = threadIdx.x & (low - 1);
    int first = (threadIdx.x - within) * HELD + within;
    I held[HELD];
#pragma unroll
    for (int j = 0; j < HELD; ++j) held[j] = tile[slot(first + j * low)];
#pragma unroll
    for (int apart = HELD / 2; apart > 0; apart /= 2) {
#pragma unroll
        for (int j = 0; j < HELD; ++j) {
            if ((j & apart) == 0 && apart * low <= top) {
                bool rising = ((first + j * low) & size & (span - 1)) == 0;
                I a = held[j], b = held[j | apart];
                bool swap = (b < a) == rising;
                held[j] = swap ? b : a;
                held[j | apart] = swap ? a : b;
            }
        }
    }
#pragma unroll
    for (int j = 0; j < HELD; ++j) tile[slot(first + j * low)] = held[j];
}

// A block sorts HELD items for each of its threads: a whole number of pieces, whose span is a power of two from HELD.
template <class T> INLINE void sort_pieces(i64* columns, const T* x, const Cut& cut) {
    __shared__ Item<typename Piece<T>::Key> tile[TILE + TILE / HELD];
    int span = int(cut.span), team = span / HELD;
    int member = threadIdx.x % team, start = (threadIdx.x - member) * HELD;
    Piece<T> piece(columns, x, cut, thread_index() / team);

    for (int i = member; i < span; i += team) tile[slot(start + i)] = piece.read(i);
    __syncthreads();
    for (int size = 2; size <= span; size *= 2) {
        for (int top = size / 2; top > 0; top /= HELD) {
            merge_steps(tile, span, size, top);
            __syncthreads();
        }
    }
    for (int i = member; i < span; i += team) piece.write(i, tile[slot(start + i)]);
}

// A warp reads its piece once, and lane i holds the i-th best so far, so k is at most WARP. Few items pass the k-th
// best, and only those are inserted.
template <class T> INLINE void select_pieces(i64* columns, const T* x, const Cut& cut) {
    typedef typename Piece<T>::Key Key;
    int lane = threadIdx.x % WARP;
    Piece<T> piece(columns, x, cut, thread_index() / WARP);

    Item<Key> best = Item<Key>::of(~Key(0), ~0u), bar = best;
    for (int start = 0; start < piece.length; start += WARP) {
        Item<Key> mine = piece.read(start + lane);
        u32 waiting = __ballot_sync(ALL_LANES, mine < bar);
        while (waiting) {
            Item<Key> next = mine.in_lane(__ffs(waiting) - 1);
            Item<Key> better = best.in_lane(lane > 0 ? lane - 1 : 0);
            if (next < best) best = lane > 0 && next < better ? better : next;
            bar = best.in_lane(piece.kept - 1);
            waiting &= (waiting - 1) & __ballot_sync(ALL_LANES, mine < bar);
        }
    }
    piece.write(lane, best);
}

#define PIECES(name, T)                                                                                         \
    KERNEL name##_##T(i64* columns, const T* x, i64 rows, i64 n, i64 span, i64 k, i64 width, bool descending) { \
        name(columns, x, Cut{rows, n, span, k, width, descending});                                             \
    }
#define SORT_AND_SELECT(T) PIECES(sort_pieces, T) PIECES(select_pieces, T)
EACH_DTYPE(SORT_AND_SELECT)

template <class T> INLINE bool row_precedes(const T* keys, i64 width, i64 a, i64 b) {
    for (i64 column = 0; column < width; ++column) {
        T left = keys[a * width + column], right = keys[b * width + column];
        if (left != right) return left < right;
    }
    return a < b;
}

// Merges neighbouring sorted runs of row numbers: each finds its place by bisecting the other run.
template <class T> INLINE void merge_rows(i64* merged, const i64* order, const T* keys, i64 count, i64 width, i64 run) {
    FOR_EACH(i, count) {
        i64 own = i / run * run, other = own ^ run;
        i64 low = other, high = lesser(other + run, count);
        while (low < high) {
            i64 middle = low + (high - low) / 2;
            if (row_precedes(keys, width, order[middle], order[i])) low = middle + 1;
            else high = middle;
        }
        merged[lesser(own, other) + (i - own) + (low - other)] = order[i];
    }
}

#define MERGE_ROWS(T)                                                                                    \
    KERNEL merge_rows_##T(i64* merged, const i64* order, const T* keys, i64 count, i64 width, i64 run) { \
        merge_rows(merged, order, keys, count, width, run);                                              \
    }
EACH_SIGNED(MERGE_ROWS)
