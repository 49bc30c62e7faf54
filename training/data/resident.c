// Loads a dataset onto a device, in a queue of its own: one chunk is read while others are uploaded.
#include "training/data/resident.h"

#include "training/data/dataset_file.h"

enum { CHUNK_BYTES = 4 * MIB, UPLOADS_IN_FLIGHT = 2 };

struct resident {
    struct link link; // Of the dataset's copies, until it has failed or lost its last user.
    struct device *device;
    struct queue *queue;
    int users, works;
    bool started, reading, loaded;
    struct error failure;
    struct link waiters;

    struct errand errand;
    struct dataset_reader reader;
    int column;     // Where the next chunk is from.
    int64_t offset; // Within that column.
    struct blob *chunk;

    struct tensor *columns[];
};

static struct resident *find(const struct dataset *dataset, const struct device *device) {
    LIST_EACH (at, &stored(dataset)->copies)
        if (CONTAINER_OF(at, struct resident, link)->device == device)
            return CONTAINER_OF(at, struct resident, link);
    return NULL;
}

bool resident_exists(const struct dataset *dataset, const struct device *device) {
    const struct resident *resident = find(dataset, device);
    return resident && resident->started;
}

// Work that was submitted has its own references to the columns.
static void let_go(struct resident *resident) {
    list_remove(&resident->link);
    queue_close(resident->queue);
    resident->queue = NULL;
    for (int c = 0; c < resident->reader.dataset->column_count; c++) {
        tensor_release(resident->columns[c]);
        resident->columns[c] = NULL;
    }
}

static void free_if_unused(struct resident *resident) {
    if (resident->users)
        return;
    let_go(resident);
    if (resident->works || resident->reading)
        return;
    hasher_free(&resident->reader.hasher);
    dataset_release(resident->reader.dataset);
    memory_free(resident);
}

void resident_close(struct resident *resident) {
    resident->users--;
    free_if_unused(resident);
}

status resident_open(struct dataset *dataset, struct device *device, struct account *user,
                     struct resident **opened, struct error *error) {
    struct resident *resident = *opened = find(dataset, device);
    if (resident) {
        resident->users++;
        return STATUS_OK;
    }
    resident = memory_zeroed(1, sizeof *resident + sizeof(struct tensor *) * (size_t)dataset->column_count);
    if (!resident)
        return FAIL_MEMORY(error);
    resident->device = device;
    resident->users = 1;
    resident->reader.dataset = dataset_keep(dataset);
    list_init(&resident->waiters);
    list_append(&stored(dataset)->copies, &resident->link);
    bool made = (resident->queue = queue_new(device, user)) != NULL;
    for (int c = 0; c < dataset->column_count && made; c++)
        made = (resident->columns[c] = tensor_new(device, &dataset->columns[c], user)) != NULL;
    if (!made) {
        resident_close(resident);
        return FAIL_MEMORY(error);
    }
    *opened = resident;
    return STATUS_OK;
}

int64_t resident_bytes_wanted(const struct resident *resident) {
    return resident->started ? 0 : resident->reader.dataset->bytes;
}

struct tensor *const *resident_columns(const struct resident *resident) {
    return resident->columns;
}

static void fail(struct resident *resident, const struct error *error) {
    if (resident->failure.code == STATUS_OK)
        resident->failure = *error;
    let_go(resident);
}

static void advance(struct resident *resident);

static void work_done(struct work *work) {
    struct resident *resident = work->context;
    resident->works--;
    if (work->failure)
        fail(resident, &work->failure->error);
    advance(resident);
}

static void submit(struct resident *resident, struct work *work) {
    if (!work) {
        fail(resident, &failure_of_memory()->error);
        return;
    }
    work->done = work_done;
    work->context = resident;
    resident->works++;
    work_submit(resident->queue, work);
}

// Leaves no chunk while the file is still being checked.
static status read_chunk(struct errand *errand, struct error *error) {
    struct resident *resident = CONTAINER_OF(errand, struct resident, errand);
    const struct dataset *dataset = resident->reader.dataset;
    bool whole;
    TRY(dataset_reader_open(&resident->reader, &whole, error));
    if (!whole)
        return STATUS_OK;
    int64_t size = MIN(type_bytes(&dataset->columns[resident->column]) - resident->offset, CHUNK_BYTES);
    int64_t offset = dataset_column_offset(dataset, resident->column) + resident->offset;
    resident->chunk = blob_in_transit(errand->account, size);
    status result = resident->chunk
                        ? disk_read(&resident->reader.file, offset, resident->chunk->bytes, size, error)
                        : FAIL_MEMORY(error);
    disk_close(&resident->reader.file);
    return result;
}

static void chunk_read(struct errand *errand) {
    struct resident *resident = CONTAINER_OF(errand, struct resident, errand);
    struct blob *chunk = resident->chunk;
    resident->reading = false;
    resident->chunk = NULL;
    if (errand->error.code != STATUS_OK)
        fail(resident, &errand->error);
    if (chunk && resident->queue) {
        struct operand to = {resident->columns[resident->column], resident->offset};
        resident->offset += chunk->size;
        if (resident->offset == type_bytes(&to.tensor->type)) {
            resident->column++;
            resident->offset = 0;
        }
        submit(resident, work_amend_from(to, (struct piece){chunk}, chunk->size, 0));
    }
    blob_release(chunk);
    advance(resident);
}

// A waiter may close any feeder, this copy's last one too.
static void tell_waiters(struct resident *resident) {
    resident->users++;
    for (struct link *link; (link = list_pop(&resident->waiters));) {
        const struct resident_waiter *waiter = CONTAINER_OF(link, struct resident_waiter, link);
        waiter->ready(waiter->context);
    }
    resident_close(resident);
}

static void advance(struct resident *resident) {
    bool all_read = resident->column == resident->reader.dataset->column_count;
    resident->loaded = resident->queue && all_read && !resident->works;
    if (resident->loaded || !resident->queue) {
        tell_waiters(resident);
    } else if (!all_read && !resident->reading && resident->works < UPLOADS_IN_FLIGHT) {
        resident->reading = true;
        resident->errand =
            (struct errand){read_chunk, chunk_read, .account = stored(resident->reader.dataset)->disk.user};
        errands_add(dataset_errands(resident->reader.dataset), ERRANDS_FILES, &resident->errand);
    }
}

status resident_load(struct resident *resident, struct resident_waiter *waiter, bool *loaded,
                     struct error *error) {
    for (int c = 0; !resident->started && resident->queue && c < resident->reader.dataset->column_count; c++)
        submit(resident, work_zero(resident->columns[c], 0));
    resident->started = true;
    if (resident->failure.code != STATUS_OK) {
        *error = resident->failure;
        return error->code;
    }
    *loaded = resident->loaded;
    if (!*loaded && list_is_empty(&waiter->link))
        list_append(&resident->waiters, &waiter->link);
    return STATUS_OK;
}
