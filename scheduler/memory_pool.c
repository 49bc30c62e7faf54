// A device's memory: good-fit allocation from segments, with free neighbours merged.
#include "scheduler/memory_pool.h"

#include "base/text.h"

enum { SMALL_BYTES = 1 * MIB, SEGMENT_UNIT = 2 * MIB, TRIES_IN_OWN_BIN = 16 };

void memory_pool_init(struct memory_pool *pool) {
    pthread_mutex_init(&pool->lock, NULL);
    for (int i = 0; i < 2 * POOL_BINS; i++)
        list_init(&pool->bins[i / POOL_BINS][i % POOL_BINS]);
}

void memory_pool_destroy(struct memory_pool *pool) {
    memory_pool_trim(pool);
    pthread_mutex_destroy(&pool->lock);
}

static int bin_of(int64_t size) {
    return POOL_BINS - 1 - __builtin_clzll((uint64_t)size);
}

// At the front, so that the block most likely to be in a cache is taken next.
static void shelve(struct memory_pool *pool, struct block *block) {
    list_append(pool->bins[block->small][bin_of(block->size)].next, &block->bin);
}

// A segment goes back to the device only when it is wholly free, so a much smaller block stays out of one
// that is.
static bool would_pin(const struct block *block, int64_t size) {
    return !block->before && !block->after && block->size > MAX(4 * size, SEGMENT_UNIT);
}

static struct block *find_free(struct memory_pool *pool, int64_t size) {
    struct link *bins = pool->bins[size <= SMALL_BYTES];
    struct block *best = NULL;
    for (int bin = bin_of(size); bin < POOL_BINS && !best; bin++) {
        int tries = 0;
        for (struct link *at = bins[bin].next; at != &bins[bin] && tries++ < TRIES_IN_OWN_BIN;
             at = at->next) {
            struct block *block = CONTAINER_OF(at, struct block, bin);
            if (block->size == size)
                return block;
            if (block->size > size && !would_pin(block, size) && (!best || block->size < best->size))
                best = block;
        }
    }
    return best;
}

// Without memory for the remainder's record, the block just stays larger than was asked.
static void claim(struct memory_pool *pool, struct block *block, int64_t size, struct account *owner) {
    list_remove(&block->bin);
    struct block *rest = block->size > size ? memory_allocate(sizeof *rest) : NULL;
    if (rest) {
        *rest = (struct block){block->address + size, block->size - size,   NULL, block,
                               block->after,          .small = block->small};
        if (rest->after)
            rest->after->before = rest;
        block->after = rest;
        block->size = size;
        shelve(pool, rest);
    }
    block->owner = account_keep(owner);
    account_charge_bytes(owner, pool->device_number, block->size);
    pool->used += block->size;
}

static status reserve(struct memory_pool *pool, int64_t size, void **address, struct error *error) {
    if (size > pool->limit - pool->reserved)
        return FAIL(error, OUT_OF_MEMORY, "the pool is at its limit");
    TRY(pool->backend->allocate(pool->device, size, address, error));
    pool->reserved += size;
    return STATUS_OK;
}

static status refuse(const struct memory_pool *pool, int64_t wanted, struct error *error) {
    return FAIL(error, OUT_OF_MEMORY, "%s is out of memory: %s more is needed, and %s of its %s is in use",
                pool->device_name, size_text(wanted).text, size_text(pool->used).text,
                size_text(pool->limit).text);
}

static status add_segment(struct memory_pool *pool, int64_t wanted, struct block **block,
                          struct error *error) {
    int64_t size = MAX(MIN(round_up(wanted, SEGMENT_UNIT), pool->limit), wanted);
    void *address;
    *block = NEW(struct block);
    if (!*block)
        return FAIL_MEMORY(error);
    status result = reserve(pool, size, &address, error);
    if (result == STATUS_OUT_OF_MEMORY && size <= pool->limit) {
        memory_pool_trim(pool);
        result = reserve(pool, size, &address, error);
    }
    if (result == STATUS_OK) {
        **block = (struct block){address, size, .small = wanted <= SMALL_BYTES};
        list_init(&(*block)->bin);
        return STATUS_OK;
    }
    memory_free(*block);
    *block = NULL;
    if (result != STATUS_OUT_OF_MEMORY)
        return result;
    return refuse(pool, wanted, error);
}

status memory_pool_take(struct memory_pool *pool, int64_t size, struct account *owner, struct block **block,
                        struct error *error) {
    size = round_up(size, BUFFER_ALIGNMENT);
    *block = NULL;
    if (size > pool->limit - pool->used) // Free blocks may lie beyond a limit that has been lowered.
        return refuse(pool, size, error);
    pthread_mutex_lock(&pool->lock);
    *block = find_free(pool, size);
    if (!*block) {
        pthread_mutex_unlock(&pool->lock);
        TRY(add_segment(pool, size, block, error));
        pthread_mutex_lock(&pool->lock);
    }
    claim(pool, *block, size, owner);
    pthread_mutex_unlock(&pool->lock);
    return STATUS_OK;
}

static void absorb_next(struct block *block) {
    struct block *next = block->after;
    block->size += next->size;
    block->after = next->after;
    if (block->after)
        block->after->before = block;
    memory_free(next);
}

void memory_pool_give(struct memory_pool *pool, struct block *block) {
    struct account *owner = block->owner;
    account_charge_bytes(owner, pool->device_number, -block->size);
    pool->used -= block->size;

    pthread_mutex_lock(&pool->lock);
    block->owner = NULL;
    if (block->after && !block->after->owner) {
        list_remove(&block->after->bin);
        absorb_next(block);
    }
    if (block->before && !block->before->owner) {
        block = block->before;
        list_remove(&block->bin);
        absorb_next(block);
    }
    shelve(pool, block);
    pthread_mutex_unlock(&pool->lock);
    account_release(owner);
}

void memory_pool_trim(struct memory_pool *pool) {
    struct link segments;
    list_init(&segments);
    pthread_mutex_lock(&pool->lock);
    for (int i = 0; i < 2 * POOL_BINS; i++)
        LIST_EACH (at, &pool->bins[i / POOL_BINS][i % POOL_BINS]) {
            const struct block *block = CONTAINER_OF(at, struct block, bin);
            if (!block->before && !block->after) {
                list_remove(at);
                list_append(&segments, at);
            }
        }
    pthread_mutex_unlock(&pool->lock);

    LIST_EACH (at, &segments) {
        struct block *block = CONTAINER_OF(at, struct block, bin);
        pool->backend->release(pool->device, block->address, block->size);
        pool->reserved -= block->size;
        memory_free(block);
    }
}
