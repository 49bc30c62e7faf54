// A device's compiled plans.
#include "scheduler/plan_cache.h"

#include "scheduler/device.h"

#include <string.h>

enum { SPECULATIONS_MAX = WORKERS_MAX - 2 }; // The other workers stay free for plans that a client waits for.

void plan_cache_init(struct plan_cache *cache) {
    pthread_mutex_init(&cache->lock, NULL);
    list_init(&cache->recency);
}

static void discard(struct chore *chore) {
    struct compiled *compiled = CONTAINER_OF(chore, struct compiled, chore);
    if (compiled->executable)
        compiled->device->backend->discard_executable(compiled->device->handle, compiled->executable);
    plan_free(&compiled->plan);
    memory_free(compiled->slowness);
    memory_free(compiled);
}

void compiled_release(struct compiled *compiled) {
    if (!compiled || !reference_drop(&compiled->references))
        return;
    compiled->chore.run = discard;
    workers_add(&compiled->device->workers, &compiled->chore, false);
}

static void compile(struct chore *chore) {
    struct compiled *compiled = CONTAINER_OF(chore, struct compiled, chore);
    struct device *device = compiled->device;
    struct executable *executable = NULL;
    status result = plan_build(compiled->words, device->description.rules, compiled->optimization,
                               &compiled->plan, &compiled->error);
    if (result == STATUS_OK)
        result = device->backend->compile(device->handle, &compiled->plan, &executable, &compiled->error);
    compiled->executable = result == STATUS_OK ? executable : NULL;
    compiled->state = result == STATUS_OK ? COMPILATION_READY : COMPILATION_FAILED;
    executor_wake(&device->executor);
    compiled_release(compiled);
}

static void speculate(struct chore *chore) {
    struct device *device = CONTAINER_OF(chore, struct compiled, chore)->device;
    compile(chore);
    device->plans.speculations--;
}

static void evict(struct plan_cache *cache, struct compiled *compiled) {
    map_remove(&cache->by_hash, compiled->hash);
    list_remove(&compiled->recency);
    cache->words -= compiled->word_count;
    cache->entries--;
    compiled_release(compiled);
}

void plan_cache_clear(struct plan_cache *cache) {
    LIST_EACH (at, &cache->recency)
        evict(cache, CONTAINER_OF(at, struct compiled, recency));
    map_free(&cache->by_hash);
}

struct key {
    const struct lowered *lowered;
    uint64_t hash;
};

// A plan that failed to compile is forgotten, since the cause may have passed.
static struct compiled *look_up(struct plan_cache *cache, struct key key, enum optimization optimization) {
    struct compiled *compiled = map_get(&cache->by_hash, key.hash + optimization);
    if (!compiled)
        return NULL;
    if (compiled->state == COMPILATION_FAILED || compiled->optimization != optimization ||
        compiled->word_count != key.lowered->words.count ||
        memcmp(compiled->words, key.lowered->words.items, sizeof(int64_t) * (size_t)compiled->word_count) !=
            0) {
        evict(cache, compiled);
        return NULL;
    }
    list_remove(&compiled->recency);
    list_append(&cache->recency, &compiled->recency);
    return compiled;
}

static struct compiled *insert(struct device *device, struct key key, enum optimization optimization,
                               bool awaited) {
    struct plan_cache *cache = &device->plans;
    int32_t word_count = key.lowered->words.count;
    while (cache->entries == PLAN_CACHE_ENTRIES ||
           (cache->entries && cache->words + word_count > PLAN_CACHE_KEY_WORDS))
        evict(cache, CONTAINER_OF(cache->recency.next, struct compiled, recency));

    struct compiled *compiled = memory_allocate(sizeof *compiled + sizeof(int64_t) * (size_t)word_count);
    if (!compiled || !map_put(&cache->by_hash, key.hash + optimization, compiled)) {
        memory_free(compiled);
        return NULL;
    }
    // One reference is the cache's and one the chore's.
    *compiled = (struct compiled){2,
                                  .device = device,
                                  .optimization = optimization,
                                  .chore.run = awaited ? compile : speculate,
                                  .hash = key.hash + optimization,
                                  .word_count = word_count};
    memcpy(compiled->words, key.lowered->words.items, sizeof(int64_t) * (size_t)word_count);
    list_append(&cache->recency, &compiled->recency);
    cache->words += word_count;
    cache->entries++;
    cache->speculations += !awaited;
    workers_add(&device->workers, &compiled->chore, awaited);
    return compiled;
}

struct compiled *plan_cache_find(struct device *device, const struct lowered *lowered, bool lasting) {
    struct plan_cache *cache = &device->plans;
    struct key key = {lowered,
                      hash_bytes(lowered->words.items, sizeof(int64_t) * (size_t)lowered->words.count)};
    enum optimization optimization = device->optimize ? OPTIMIZE_ALL : OPTIMIZE_NOTHING;

    pthread_mutex_lock(&cache->lock);
    struct compiled *compiled = look_up(cache, key, optimization);
    bool repeats = false;
    if (device->optimize && device->description.compiles && !lasting &&
        (!compiled || compiled->state != COMPILATION_READY)) {
        bool fusing = compiled != NULL;
        optimization = OPTIMIZE_WITHIN_OPS;
        compiled = look_up(cache, key, optimization);
        repeats = compiled && !fusing;
    }
    *(compiled ? &cache->hits : &cache->misses) += 1;
    if (!compiled)
        compiled = insert(device, key, optimization, true);
    if (compiled)
        reference_take(&compiled->references);
    if (repeats && cache->speculations < SPECULATIONS_MAX)
        insert(device, key, OPTIMIZE_ALL, false);
    pthread_mutex_unlock(&cache->lock);
    return compiled;
}
