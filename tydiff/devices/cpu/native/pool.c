/* The allocator of the kernels' arrays. It keeps large freed blocks, up to a limit, because fresh memory costs a page
 * fault for every 4 KB. NumPy frees a block when the last view of it dies, so one that is in use never comes back here.
 */
#include "runtime.h"

#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(start, bytes) ((void)0)
#define ASAN_UNPOISON_MEMORY_REGION(start, bytes) ((void)0)
#endif

enum {
    ALIGNMENT = 64,
    PAGE = 4096,
    POOLED_FROM = 64 << 10,
    HUGE_PAGES_FROM = 4 << 20, /* as in NumPy's own allocator */
    LEAST_SLACK = 32 << 20,
    MOST_BLOCKS = 1024,        /* bounds the search */
};

/* Lies just before the data. */
typedef struct Block {
    void *allocation;
    size_t capacity, used;
    struct Block *newer, *older;
} Block;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static Block ring = {.newer = &ring, .older = &ring}; /* ring.older is the newest free block, ring.newer the oldest */
static size_t held, blocks, limit = (size_t)1 << 30;
static size_t lent, most_lent; /* the bytes of large blocks in use: now, and at most since the pool was emptied */

static void enter(void) { pthread_mutex_lock(&lock); }
static void leave(void) { pthread_mutex_unlock(&lock); }

static Block *unlinked(Block *block) {
    block->newer->older = block->older;
    block->older->newer = block->newer;
    held -= block->capacity;
    blocks--;
    return block;
}

static void shrink_to(size_t bytes) {
    while (held > bytes || blocks > MOST_BLOCKS) free(unlinked(ring.newer)->allocation);
}

static void lend(size_t bytes) {
    lent += bytes;
    most_lent = most(most_lent, lent);
}

static bool serves(size_t capacity, size_t bytes) { return capacity >= bytes && capacity / 2 <= bytes; }

/* The tightest free block that serves. Of equals it is the newest, which may still be cached.
 *
 * If there is none, old blocks make way for the new one: free blocks that fit nothing must not raise the peak by much.
 * First goes one that is just too small, as the new block can do its work too. So a growing buffer leaves no trail.
 */
static Block *reused(size_t bytes) {
    Block *best = NULL, *outgrown = NULL;
    enter();
    for (Block *block = ring.older; block != &ring && !(best && best->capacity == bytes); block = block->older) {
        if (serves(block->capacity, bytes) && (!best || block->capacity < best->capacity)) best = block;
        if (serves(bytes, block->capacity)) outgrown = block;
    }
    if (!best && outgrown) free(unlinked(outgrown)->allocation);
    if (best) lend(unlinked(best)->capacity);
    else shrink_to(most(0, (isize)(most_lent - lent - bytes)) + most(most_lent / 8, LEAST_SLACK));
    leave();
    return best;
}

static Block *fresh(size_t capacity, bool zeroed) {
    size_t total = capacity + sizeof(Block) + ALIGNMENT;
    char *allocation = zeroed ? calloc(1, total) : malloc(total);
    if (!allocation) return NULL;
    char *data = allocation + sizeof(Block);
    data += -(uintptr_t)data % ALIGNMENT;
#ifdef MADV_HUGEPAGE
    size_t to_page = -(uintptr_t)data % PAGE;
    if (capacity >= HUGE_PAGES_FROM) madvise(data + to_page, capacity - to_page, MADV_HUGEPAGE);
#endif
    Block *block = (Block *)data - 1;
    block->allocation = allocation;
    block->capacity = capacity;
    ASAN_POISON_MEMORY_REGION(data, allocation + total - data);
    return block;
}

static void *allocate(size_t bytes, bool zeroed) {
    if (bytes > PY_SSIZE_T_MAX / 2) return NULL;
    bool pooled = bytes >= POOLED_FROM;
    size_t capacity = pooled ? (size_t)round_up(bytes, PAGE) : bytes;
    Block *block = pooled ? reused(capacity) : NULL;
    bool dirty = block != NULL;
    if (!block && !(block = fresh(capacity, zeroed))) {
        pool_empty();
        if (!(block = fresh(capacity, zeroed))) return NULL;
    }
    if (pooled && !dirty) enter(), lend(capacity), leave();
    block->used = bytes;
    ASAN_UNPOISON_MEMORY_REGION(block + 1, bytes);
    return dirty && zeroed ? memset(block + 1, 0, bytes) : block + 1;
}

void *pool_allocate(size_t bytes) { return allocate(bytes, false); }

void pool_release(void *data) {
    if (!data) return;
    Block *block = (Block *)data - 1;
    if (block->capacity < POOLED_FROM) {
        free(block->allocation);
        return;
    }
    ASAN_POISON_MEMORY_REGION(data, block->capacity);
    enter();
    lent -= block->capacity;
    if (block->capacity > limit) {
        free(block->allocation);
    } else {
        block->newer = &ring, block->older = ring.older;
        ring.older = ring.older->newer = block;
        held += block->capacity;
        blocks++;
        shrink_to(limit);
    }
    leave();
}

size_t pool_held(void) {
    enter();
    size_t bytes = held;
    leave();
    return bytes;
}

size_t pool_limit(void) { return limit; }

void pool_set_limit(size_t bytes) {
    enter();
    shrink_to(limit = bytes);
    leave();
}

void pool_empty(void) {
    enter();
    shrink_to(0);
    most_lent = lent;
    leave();
}

int init_pool(void) { return pthread_atfork(enter, leave, leave); }

static void *numpy_malloc(void *context, size_t bytes) { return allocate(bytes, false); }

static void *numpy_calloc(void *context, size_t count, size_t each) {
    size_t bytes;
    return __builtin_mul_overflow(count, each, &bytes) ? NULL : allocate(bytes, true);
}

static void *numpy_realloc(void *context, void *old, size_t bytes) {
    void *data = allocate(bytes, false);
    if (data && old) {
        memcpy(data, old, least(bytes, ((Block *)old - 1)->used));
        pool_release(old);
    }
    return data;
}

static void numpy_free(void *context, void *data, size_t bytes) { pool_release(data); }

PyDataMem_Handler pool_handler = {"tydiff_pool", 1, {NULL, numpy_malloc, numpy_calloc, numpy_realloc, numpy_free}};
