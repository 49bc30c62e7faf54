// A hash map from 64-bit keys to pointers, and the hash that turns longer keys into such.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct map_entry {
    uint64_t key;
    void *value; // NULL in a vacant entry.
};

// All zeros is an empty map. To visit it, go through entries[0..capacity) and skip the vacant.
struct map {
    struct map_entry *entries;
    size_t count, capacity;
};

void *map_get(const struct map *map, uint64_t key);

// The value is not NULL. False when memory runs out, which replacing a value never does.
bool map_put(struct map *map, uint64_t key, void *value);

// Returns the value that was there, or NULL.
void *map_remove(struct map *map, uint64_t key);
void map_free(struct map *map);

// Salted afresh in each process, so that a client cannot choose keys that collide. Never store one.
uint64_t hash_bytes(const void *bytes, size_t size);
