// The datasets on disk: who refers to which, and the cache of the others.
#include "training/data/dataset_file.h"

#include "base/log.h"
#include "base/map.h"

#include <stdlib.h>
#include <sys/statvfs.h>

// The cache's bound. A small dataset counts as more than it is, which bounds their number too.
static const int64_t CACHE_BYTES = 16 * (int64_t)GIB, LEAST_COST = 16 * (int64_t)MIB;

struct datasets {
    struct disk_path folder;
    struct errands *errands;

    // Held while a file is put in place or removed, and taken first. The loop never takes it.
    pthread_mutex_t files;

    pthread_mutex_t lock; // For the rest. Never held while waiting for the disk.
    struct map all;
    struct link cache; // The least recently used first.
    int64_t cache_bytes, cache_cost;
};

static uint64_t key_of(const char *id) {
    return hash_bytes(id, strlen(id));
}

struct errands *dataset_errands(const struct dataset *dataset) {
    return stored(dataset)->datasets->errands;
}

struct disk_path datasets_path(const struct datasets *datasets, const char *name) {
    return path_join(datasets->folder.text, name);
}

static void enter_cache(struct datasets *datasets, struct stored_dataset *dataset) {
    list_append(&datasets->cache, &dataset->cached);
    datasets->cache_bytes += dataset->dataset.bytes;
    datasets->cache_cost += MAX(dataset->dataset.bytes, LEAST_COST);
}

static void leave_cache(struct datasets *datasets, struct stored_dataset *dataset) {
    list_remove(&dataset->cached);
    datasets->cache_bytes -= dataset->dataset.bytes;
    datasets->cache_cost -= MAX(dataset->dataset.bytes, LEAST_COST);
}

struct dataset *datasets_find(struct datasets *datasets, const char *user, const char *id) {
    pthread_mutex_lock(&datasets->lock);
    struct stored_dataset *found = map_get(&datasets->all, key_of(id));
    if (found && (strcmp(found->dataset.id.text, id) != 0 || strcmp(found->user.text, user) != 0))
        found = NULL;
    if (found && found->references++ == 0)
        leave_cache(datasets, found);
    pthread_mutex_unlock(&datasets->lock);
    return found ? &found->dataset : NULL;
}

struct dataset *dataset_keep(struct dataset *dataset) {
    if (!dataset)
        return NULL;
    struct datasets *datasets = stored(dataset)->datasets;
    pthread_mutex_lock(&datasets->lock);
    stored(dataset)->references++;
    pthread_mutex_unlock(&datasets->lock);
    return dataset;
}

void dataset_release(struct dataset *dataset) {
    if (!dataset)
        return;
    struct datasets *datasets = stored(dataset)->datasets;
    pthread_mutex_lock(&datasets->lock);
    if (--stored(dataset)->references == 0)
        enter_cache(datasets, stored(dataset));
    pthread_mutex_unlock(&datasets->lock);
}

// Removes the least recently used one, if the cache costs more than the bound.
static bool evict(struct datasets *datasets, int64_t bound) {
    struct stored_dataset *oldest = NULL;
    pthread_mutex_lock(&datasets->files);
    pthread_mutex_lock(&datasets->lock);
    if (datasets->cache_cost > bound) {
        oldest = CONTAINER_OF(datasets->cache.next, struct stored_dataset, cached);
        leave_cache(datasets, oldest);
        map_remove(&datasets->all, key_of(oldest->dataset.id.text));
    }
    pthread_mutex_unlock(&datasets->lock);
    if (oldest)
        disk_remove(datasets_path(datasets, oldest->dataset.id.text).text);
    pthread_mutex_unlock(&datasets->files);
    bool evicted = oldest != NULL;
    memory_free(oldest);
    return evicted;
}

bool datasets_give_up_one(struct datasets *datasets) {
    return evict(datasets, 0);
}

status datasets_prepare(struct datasets *datasets, int64_t bytes, struct error *error) {
    while (evict(datasets, CACHE_BYTES))
        continue;
    for (;;) {
        struct statvfs disk;
        if (statvfs(datasets->folder.text, &disk) != 0)
            return disk_fail("measure", datasets->folder.text, error);
        int64_t available = (int64_t)(disk.f_bavail * disk.f_frsize);
        if (bytes <= available || disk.f_blocks == 0) // Some file systems do not tell their size.
            return STATUS_OK;
        pthread_mutex_lock(&datasets->lock);
        available += datasets->cache_bytes;
        pthread_mutex_unlock(&datasets->lock);
        if (bytes > available || !datasets_give_up_one(datasets))
            return FAIL(error, DISK_FULL, "it needs %s, and the state folder has room for %s",
                        size_text(bytes).text, size_text(available).text);
    }
}

static status add(struct datasets *datasets, struct stored_dataset *dataset, struct error *error) {
    dataset->datasets = datasets;
    pthread_mutex_lock(&datasets->lock);
    bool added = map_put(&datasets->all, key_of(dataset->dataset.id.text), dataset);
    pthread_mutex_unlock(&datasets->lock);
    if (added)
        return STATUS_OK;
    memory_free(dataset);
    return FAIL_MEMORY(error);
}

static status publish_locked(struct datasets *datasets, struct stored_dataset *description,
                             struct disk_file *draft, struct dataset **dataset, struct error *error) {
    uint64_t stamp = description->trusted;
    *dataset = datasets_find(datasets, description->user.text, description->dataset.id.text);
    if (*dataset) {
        memory_free(description);
    } else {
        description->references = 1;
        TRY(add(datasets, description, error));
        *dataset = &description->dataset;
    }
    TRY(draft_publish(draft, datasets_path(datasets, (*dataset)->id.text).text, error));
    stored(*dataset)->trusted = stamp;
    return STATUS_OK;
}

status datasets_publish(struct datasets *datasets, struct stored_dataset *description,
                        struct disk_file *draft, struct dataset **dataset, struct error *error) {
    pthread_mutex_lock(&datasets->files);
    status result = publish_locked(datasets, description, draft, dataset, error);
    pthread_mutex_unlock(&datasets->files);
    if (result != STATUS_OK) {
        dataset_release(*dataset);
        *dataset = NULL;
    }
    return result;
}

// A file that cannot be read is left alone, since that may pass. One that is a draft or is damaged goes.
static status take_file(void *context, const char *name, struct error *error) {
    struct datasets *datasets = context;
    struct stored_dataset *found = NULL;
    bool has_id = digest_from_text(name, &(struct digest){0});
    status result = has_id ? stored_dataset_read(datasets->folder.text, name, &found, error) : STATUS_OK;
    if (found)
        return add(datasets, found, error);
    if (result == STATUS_OUT_OF_MEMORY)
        return result;
    if (has_id)
        log_warning("the dataset %s is lost: %s", name,
                    result == STATUS_OK ? "it is damaged" : error->message);
    if (result == STATUS_OK)
        disk_remove(datasets_path(datasets, name).text);
    return STATUS_OK;
}

static int64_t last_use(const struct map_entry *entry) {
    return entry->value ? ((const struct stored_dataset *)entry->value)->last_used : 0;
}

static int compare_uses(const void *a, const void *b) {
    return (last_use(a) > last_use(b)) - (last_use(a) < last_use(b));
}

static status take_files(struct datasets *datasets, const char *state_folder, struct error *error) {
    TRY(disk_make_folder(state_folder, "datasets", &datasets->folder, error));
    TRY(disk_list(datasets->folder.text, take_file, datasets, error));
    size_t count = datasets->all.capacity;
    struct map_entry *entries = memory_duplicate(datasets->all.entries, count * sizeof *entries);
    if (!entries)
        return FAIL_MEMORY(error);
    qsort(entries, count, sizeof *entries, compare_uses);
    for (size_t i = 0; i < count; i++)
        if (entries[i].value)
            enter_cache(datasets, entries[i].value);
    memory_free(entries);
    return STATUS_OK;
}

status datasets_open(const char *state_folder, struct errands *errands, struct datasets **datasets,
                     struct error *error) {
    *datasets = NEW(struct datasets);
    if (!*datasets)
        return FAIL_MEMORY(error);
    **datasets = (struct datasets){
        .errands = errands, .files = PTHREAD_MUTEX_INITIALIZER, .lock = PTHREAD_MUTEX_INITIALIZER};
    list_init(&(*datasets)->cache);
    status result = take_files(*datasets, state_folder, error);
    if (result != STATUS_OK) {
        datasets_close(*datasets);
        *datasets = NULL;
    }
    return result;
}

void datasets_close(struct datasets *datasets) {
    if (!datasets)
        return;
    for (size_t i = 0; i < datasets->all.capacity; i++)
        memory_free(datasets->all.entries[i].value);
    map_free(&datasets->all);
    memory_free(datasets);
}
