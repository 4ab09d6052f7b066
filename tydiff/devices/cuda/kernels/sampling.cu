// Random numbers from a seed and a position alone, so that they don't depend on the card or on the grid.

#include "common.cuh"

// Word `position` of the SplitMix64 sequence that starts at `seed`.
INLINE u64 random_word(i64 seed, i64 position) {
    u64 word = u64(seed) + u64(position + 1) * 0x9e3779b97f4a7c15ull;
    word = (word ^ (word >> 30)) * 0xbf58476d1ce4e5b9ull;
    word = (word ^ (word >> 27)) * 0x94d049bb133111ebull;
    return word ^ (word >> 31);
}

// In [0, 1), with only as many bits as T holds: rounding a finer sample could give 1.
template <class T> INLINE Wide<T> fraction(u64 word) {
    constexpr int BITS = sizeof(T) == 2 ? 11 : sizeof(T) == 4 ? 24 : 53;
    return Wide<T>(word >> (64 - BITS)) / Wide<T>(1ull << BITS);
}

// By Box and Muller. The radius takes a whole word, so that the tails reach past nine standard deviations.
template <class W> INLINE W normal(u64 radial, u64 angular) {
    W inside = W(radial | 1) * W(0x1p-64);
    return sqrt(W(-2) * log(inside)) * cos(W(6.283185307179586) * fraction<W>(angular));
}

#define SAMPLING(T)                                                                                             \
    KERNEL uniform_##T(T* out, i64 count, i64 seed) {                                                           \
        FOR_EACH(i, count) out[i] = T(fraction<T>(random_word(seed, i)));                                       \
    }                                                                                                           \
    KERNEL normal_##T(T* out, i64 count, i64 seed) {                                                            \
        FOR_EACH(i, count) out[i] = T(normal<Wide<T>>(random_word(seed, 2 * i), random_word(seed, 2 * i + 1))); \
    }
EACH_FLOAT(SAMPLING)

KERNEL integers_i64(i64* out, i64 count, i64 seed, i64 n) {
    FOR_EACH(i, count) out[i] = i64(__umul64hi(random_word(seed, i), u64(n)));
}
