// A hash map with linear probing and backward-shift deletion.
#include "base/map.h"

#include "base/memory.h"

#include <string.h>
#include <sys/auxv.h>

static uint64_t salt;

__attribute__((constructor)) static void choose_salt(void) {
    // The kernel hands every process 16 random bytes.
    uint64_t words[2];
    memcpy(words, (const void *)getauxval(AT_RANDOM), sizeof words); // NOLINT(performance-no-int-to-ptr)
    salt = words[0] * 0x9e3779b97f4a7c15U + words[1];
}

static uint64_t mix(uint64_t word) {
    __uint128_t product = (__uint128_t)(word ^ salt) * 0xd6e8feb86659fd93U;
    return (uint64_t)product ^ (uint64_t)(product >> 64);
}

uint64_t hash_bytes(const void *bytes, size_t size) {
    const char *at = bytes;
    uint64_t hash = mix(size), word;
    for (; size >= sizeof word; size -= sizeof word, at += sizeof word) {
        memcpy(&word, at, sizeof word);
        hash = mix(hash ^ word);
    }
    word = 0;
    if (size)
        memcpy(&word, at, size);
    return mix(hash ^ word);
}

static size_t home_of(const struct map *map, uint64_t key) {
    return mix(mix(key)) & (map->capacity - 1);
}

// The entry that holds the key, or the vacant one where it belongs.
static struct map_entry *find(const struct map *map, uint64_t key) {
    size_t at = home_of(map, key);
    while (map->entries[at].value && map->entries[at].key != key)
        at = (at + 1) & (map->capacity - 1);
    return &map->entries[at];
}

static bool grow(struct map *map) {
    struct map grown = {.count = map->count, .capacity = map->capacity ? map->capacity * 2 : 16};
    grown.entries = NEW_ARRAY(struct map_entry, grown.capacity);
    if (!grown.entries)
        return false;
    for (size_t i = 0; i < map->capacity; i++)
        if (map->entries[i].value)
            *find(&grown, map->entries[i].key) = map->entries[i];
    memory_free(map->entries);
    *map = grown;
    return true;
}

void *map_get(const struct map *map, uint64_t key) {
    return map->capacity ? find(map, key)->value : NULL;
}

bool map_put(struct map *map, uint64_t key, void *value) {
    if (map->count * 2 >= map->capacity && !map_get(map, key) && !grow(map))
        return false;
    struct map_entry *entry = find(map, key);
    map->count += !entry->value;
    *entry = (struct map_entry){key, value};
    return true;
}

void *map_remove(struct map *map, uint64_t key) {
    struct map_entry *entry = map->capacity ? find(map, key) : NULL;
    if (!entry || !entry->value)
        return NULL;

    void *value = entry->value;
    size_t mask = map->capacity - 1, hole = (size_t)(entry - map->entries);
    for (size_t at = (hole + 1) & mask; map->entries[at].value; at = (at + 1) & mask) {
        bool probe_crosses_hole = ((at - home_of(map, map->entries[at].key)) & mask) >= ((at - hole) & mask);
        if (probe_crosses_hole) {
            map->entries[hole] = map->entries[at];
            hole = at;
        }
    }
    map->entries[hole].value = NULL;
    map->count--;
    return value;
}

void map_free(struct map *map) {
    memory_free(map->entries);
    *map = (struct map){0};
}
