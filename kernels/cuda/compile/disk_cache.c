// An entry is a file named by its key's hash: a header, the whole key, and the value. It appears by
// renaming, and is verified when read, so neither a crash nor a collision can give a wrong value.
#include "kernels/cuda/compile/disk_cache.h"

#include "base/memory.h"
#include "base/sizes.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#define PREFIX "kernel-"

enum { FORMAT_VERSION = 1, NAME_BYTES = 64 };

struct disk_cache {
    int folder;
    int64_t most_bytes;
    _Atomic int64_t untrimmed_bytes; // Written since the last trim.
    _Atomic unsigned temporaries;
};

struct header {
    uint64_t version, key_size, value_size, value_hash;
};

struct file {
    char name[NAME_BYTES];
    int64_t size;
    double used;
};

struct files {
    struct file *items;
    int32_t count, capacity;
};

// FNV-1a, as hash_bytes differs from one process to the next.
static uint64_t stable_hash(const char *bytes, size_t size) {
    uint64_t hash = 0xcbf29ce484222325U;
    for (size_t i = 0; i < size; i++)
        hash = (hash ^ (uint8_t)bytes[i]) * 0x100000001b3U;
    return hash;
}

static void name_entry(const struct text *key, char name[static NAME_BYTES]) {
    snprintf(name, NAME_BYTES, PREFIX "%016" PRIx64, stable_hash(key->bytes, key->size));
}

static void list_files(const struct disk_cache *cache, struct files *files) {
    struct dirent **entries;
    int count = scandirat(cache->folder, ".", &entries, NULL, NULL);
    for (int i = 0; i < count; i++) {
        const char *name = entries[i]->d_name;
        struct stat facts;
        if (strncmp(name, PREFIX, strlen(PREFIX)) == 0 && strlen(name) < NAME_BYTES &&
            fstatat(cache->folder, name, &facts, 0) == 0 && ARRAY_RESERVE(files, files->count + 1)) {
            struct file *file = &files->items[files->count++];
            memcpy(file->name, name, strlen(name) + 1);
            file->size = facts.st_size;
            file->used = (double)facts.st_mtim.tv_sec + (double)facts.st_mtim.tv_nsec * 1e-9;
        }
        free(entries[i]);
    }
    if (count >= 0)
        free(entries);
}

static int newest_first(const void *a, const void *b) {
    const struct file *left = a, *right = b;
    return (left->used < right->used) - (left->used > right->used);
}

// What may be written between two trims.
static int64_t slack_of(const struct disk_cache *cache) {
    return cache->most_bytes / 8;
}

static void trim(struct disk_cache *cache) {
    struct files files = {0};
    list_files(cache, &files);
    if (files.count)
        qsort(files.items, (size_t)files.count, sizeof *files.items, newest_first);
    int64_t bytes = slack_of(cache);
    for (int i = 0; i < files.count; i++) {
        bytes += files.items[i].size;
        if (bytes > cache->most_bytes)
            unlinkat(cache->folder, files.items[i].name, 0);
    }
    ARRAY_FREE(&files);
}

// Whatever goes wrong here shows when the folder is opened.
static void make_folders(const char *folder) {
    char path[PATH_MAX];
    size_t length = strlen(folder);
    for (size_t end = 1; end <= length && end < sizeof path; end++) {
        if (end < length && folder[end] != '/')
            continue;
        memcpy(path, folder, end);
        path[end] = '\0';
        mkdir(path, S_IRWXU);
    }
}

status disk_cache_open(const char *folder, int64_t most_bytes, struct disk_cache **cache,
                       struct error *error) {
    make_folders(folder);
    int descriptor = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (descriptor < 0)
        return FAIL(error, UNAVAILABLE, "cannot open the kernel cache %s: %s", folder, strerror(errno));
    *cache = NEW(struct disk_cache);
    if (!*cache) {
        close(descriptor);
        return FAIL_MEMORY(error);
    }
    (*cache)->folder = descriptor;
    (*cache)->most_bytes = most_bytes;
    trim(*cache);
    return STATUS_OK;
}

void disk_cache_close(struct disk_cache *cache) {
    if (cache)
        close(cache->folder);
    memory_free(cache);
}

static struct header header_of(const struct text *key, const char *value, size_t size) {
    return (struct header){FORMAT_VERSION, key->size, size, stable_hash(value, size)};
}

static bool read_entry(int file, size_t size, const struct text *key, struct text *value) {
    size_t start = sizeof(struct header) + key->size;
    char *bytes = size >= start ? memory_allocate(size) : NULL;
    bool sound = bytes && read(file, bytes, size) == (ssize_t)size;
    if (sound) {
        struct header header = header_of(key, bytes + start, size - start);
        sound = memcmp(bytes, &header, sizeof header) == 0 &&
                memcmp(bytes + sizeof header, key->bytes, key->size) == 0;
    }
    if (sound)
        text_append(value, bytes + start, size - start);
    memory_free(bytes);
    return sound && !value->failed;
}

bool disk_cache_read(struct disk_cache *cache, const struct text *key, struct text *value) {
    char name[NAME_BYTES];
    name_entry(key, name);
    int file = openat(cache->folder, name, O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return false;
    struct stat facts;
    bool found = fstat(file, &facts) == 0 && facts.st_size <= cache->most_bytes &&
                 read_entry(file, (size_t)facts.st_size, key, value);
    if (found)
        futimens(file, NULL); // The least recently used go first.
    else
        text_free(value);
    close(file);
    return found;
}

void disk_cache_write(struct disk_cache *cache, const struct text *key, const struct text *value) {
    char name[NAME_BYTES], temporary[NAME_BYTES];
    name_entry(key, name);
    snprintf(temporary, sizeof temporary, PREFIX "new-%d-%u", (int)getpid(), cache->temporaries++);
    int file = openat(cache->folder, temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR);
    if (file < 0)
        return;
    struct header header = header_of(key, value->bytes, value->size);
    struct iovec parts[] = {{&header, sizeof header}, {key->bytes, key->size}, {value->bytes, value->size}};
    ssize_t size = (ssize_t)(sizeof header + key->size + value->size);
    bool written = writev(file, parts, COUNT_OF(parts)) == size;
    if (close(file) != 0 || !written || renameat(cache->folder, temporary, cache->folder, name) != 0)
        unlinkat(cache->folder, temporary, 0);
    if (atomic_fetch_add(&cache->untrimmed_bytes, size) + size > slack_of(cache)) {
        cache->untrimmed_bytes = 0;
        trim(cache);
    }
}
