// A folder of values by key, bounded in bytes, that any threads and processes may share.
// An entry that cannot be read or written, for whatever reason, is just a miss.
#pragma once

#include "base/text.h"

struct disk_cache;

// Makes the folder and its parents if they are missing.
status disk_cache_open(const char *folder, int64_t most_bytes, struct disk_cache **cache,
                       struct error *error);
void disk_cache_close(struct disk_cache *cache);

// The value is empty beforehand, and stays so after a miss.
bool disk_cache_read(struct disk_cache *cache, const struct text *key, struct text *value);
void disk_cache_write(struct disk_cache *cache, const struct text *key, const struct text *value);
