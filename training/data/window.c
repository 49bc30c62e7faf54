// The window is overwritten in the queue of the work that reads it, so its addresses never change and no
// batch is overwritten too soon. Meanwhile the next one is gathered from the disk.
#include "training/data/window.h"

#include "scheduler/account.h"
#include "training/data/dataset_file.h"

#include <fcntl.h>
#include <math.h>

#define SCALAR_FUNCTION static inline
#include "graph/ops/scalar_math.h"

enum {
    SMALLEST_BYTES = 64 * KIB,
    LARGEST_BYTES = 32 * MIB,
    MOST_READS = 16384, // For one window, so that gathering it takes a bounded time.
};

// Of a window's first sample. Without shuffling the epoch is 0.
struct place {
    int64_t epoch, first;
};

static const struct place NOWHERE = {0, -1};

struct window {
    struct feeder_options options;
    int64_t samples;
    struct queue *queue; // That the columns are used in. A reference.
    int works;
    bool awaited, closed, reading;
    struct place shown; // What work that is submitted next finds in the columns.
    struct error failure;

    struct errand errand;
    struct dataset_reader reader;
    struct place fetched;
    struct blob *bytes; // Of that place: its samples of each column in turn.

    struct tensor *columns[];
};

int64_t window_samples(const struct feeder_options *options) {
    const struct dataset *dataset = options->dataset;
    int64_t bytes = MIN(MAX(options->room / 4, SMALLEST_BYTES), LARGEST_BYTES);
    int64_t samples = bytes / MAX(dataset->bytes / dataset->samples, 1);
    if (options->shuffle)
        samples = MIN(samples, MOST_READS / dataset->column_count);
    return MIN(MAX(samples / options->batch_size, 1) * options->batch_size, dataset->samples);
}

static bool same_place(struct place a, struct place b) {
    return a.epoch == b.epoch && a.first == b.first;
}

static int64_t samples_at(const struct window *window, struct place place) {
    return MIN(window->samples, window->options.dataset->samples - place.first);
}

status window_open(const struct feeder_options *options, struct window **opened, struct error *error) {
    size_t count = (size_t)options->dataset->column_count;
    struct window *window = memory_zeroed(1, sizeof *window + sizeof(struct tensor *) * count);
    if (!window)
        return FAIL_MEMORY(error);
    window->options = *options;
    window->samples = window_samples(options);
    window->reader.dataset = dataset_keep(options->dataset);
    window->shown = window->fetched = NOWHERE;
    account_keep(options->user);
    *opened = window;
    return STATUS_OK;
}

static void drop_columns(struct window *window) {
    for (int c = 0; c < window->options.dataset->column_count; c++) {
        tensor_release(window->columns[c]);
        window->columns[c] = NULL;
    }
    queue_release(window->queue);
    window->queue = NULL;
}

void window_close(struct window *window) {
    window->closed = true;
    drop_columns(window);
    if (window->works || window->reading)
        return;
    blob_release(window->bytes);
    hasher_free(&window->reader.hasher);
    dataset_release(window->options.dataset);
    account_release(window->options.user);
    memory_free(window);
}

int64_t window_bytes_wanted(const struct window *window) {
    const struct dataset *dataset = window->options.dataset;
    return window->queue ? 0 : dataset->bytes / dataset->samples * window->samples;
}

struct tensor *const *window_columns(const struct window *window) {
    return window->columns;
}

// --- On another thread ---

// The samples are announced first, so that the disk works on many at once.
static status read_scattered(const struct disk_file *file, int64_t start, int64_t row, const int64_t *indices,
                             int64_t count, char *to, struct error *error) {
    for (int64_t i = 0; i < count && row; i++)
        posix_fadvise(file->descriptor, start + indices[i] * row, row, POSIX_FADV_WILLNEED);
    for (int64_t i = 0; i < count; i++)
        TRY(disk_read(file, start + indices[i] * row, to + i * row, row, error));
    return STATUS_OK;
}

// `indices` has room for the window's samples if they are shuffled.
static status read_columns(struct window *window, int64_t *indices, struct error *error) {
    const struct dataset *dataset = window->options.dataset;
    const struct disk_file *file = &window->reader.file;
    struct place place = window->fetched;
    int64_t count = samples_at(window, place);
    int64_t key = (int64_t)((uint64_t)window->options.seed * EPOCHS_PER_SEED + (uint64_t)place.epoch);
    for (int64_t i = 0; i < count && window->options.shuffle; i++)
        indices[i] = shuffled_index(place.first + i, dataset->samples, key);
    char *to = window->bytes->bytes;
    for (int c = 0; c < dataset->column_count; c++) {
        int64_t start = dataset_column_offset(dataset, c), row = dataset_row_bytes(dataset, c);
        TRY(window->options.shuffle ? read_scattered(file, start, row, indices, count, to, error)
                                    : disk_read(file, start + place.first * row, to, count * row, error));
        to += count * row;
    }
    return STATUS_OK;
}

// Leaves no bytes while the dataset's file is still being checked.
static status gather(struct errand *errand, struct error *error) {
    struct window *window = CONTAINER_OF(errand, struct window, errand);
    const struct dataset *dataset = window->options.dataset;
    bool whole;
    TRY(dataset_reader_open(&window->reader, &whole, error));
    if (!whole)
        return STATUS_OK;
    int64_t count = samples_at(window, window->fetched);
    int64_t *indices = NEW_ARRAY(int64_t, window->options.shuffle ? count : 0);
    window->bytes = blob_in_transit(errand->account, dataset->bytes / dataset->samples * count);
    status result = indices && window->bytes ? read_columns(window, indices, error) : FAIL_MEMORY(error);
    disk_close(&window->reader.file);
    memory_free(indices);
    return result;
}

// --- On the loop's ---

// An errand or a work has ended.
static void settle(struct window *window, const struct error *error) {
    if (error && window->failure.code == STATUS_OK)
        window->failure = *error;
    if (window->closed) {
        window_close(window);
    } else if (window->awaited &&
               (window->failure.code != STATUS_OK || (!window->works && !window->reading))) {
        window->awaited = false;
        window->options.ready(window->options.context);
    }
}

static void fetch(struct window *window, struct place place);

static void gathered(struct errand *errand) {
    struct window *window = CONTAINER_OF(errand, struct window, errand);
    bool failed = errand->error.code != STATUS_OK;
    window->reading = false;
    if (!failed && !window->bytes && !window->closed)
        fetch(window, window->fetched);
    else
        settle(window, failed ? &errand->error : NULL);
}

static void fetch(struct window *window, struct place place) {
    blob_release(window->bytes);
    window->bytes = NULL;
    window->fetched = place;
    window->reading = true;
    window->errand = (struct errand){gather, gathered, .account = window->options.user};
    errands_add(dataset_errands(window->options.dataset), ERRANDS_FILES, &window->errand);
}

static void work_done(struct work *work) {
    struct window *window = work->context;
    window->works--;
    settle(window, work->failure && !work->queue->closed ? &work->failure->error : NULL);
}

static status submit(struct window *window, struct work *work, struct error *error) {
    if (!work)
        return FAIL_MEMORY(error);
    work->done = work_done;
    work->context = window;
    work->private_failure = true;
    window->works++;
    work_submit(window->queue, work);
    return STATUS_OK;
}

// Another queue gets columns of its own, since work in the last one may still be reading those.
static status move_to(struct window *window, struct queue *queue, struct error *error) {
    const struct feeder_options *options = &window->options;
    drop_columns(window);
    reference_take(&queue->references);
    window->queue = queue;
    window->shown = NOWHERE;
    for (int c = 0; c < options->dataset->column_count; c++) {
        struct type type = dataset_batch_type(options->dataset, c, window->samples);
        window->columns[c] = tensor_new(options->device, &type, options->user);
        TRY(submit(window, window->columns[c] ? work_zero(window->columns[c], 0) : NULL, error));
    }
    return STATUS_OK;
}

static status show_fetched(struct window *window, struct error *error) {
    const struct dataset *dataset = window->options.dataset;
    struct place place = window->shown = window->fetched;
    struct piece from = {window->bytes};
    for (int c = 0; c < dataset->column_count; c++) {
        int64_t size = samples_at(window, place) * dataset_row_bytes(dataset, c);
        TRY(submit(window, work_amend_from((struct operand){window->columns[c]}, from, size, 0), error));
        from.offset += size;
    }
    place.first += window->samples;
    fetch(window,
          place.first < dataset->samples ? place : (struct place){place.epoch + window->options.shuffle});
    return STATUS_OK;
}

// Waiting for the last upload bounds the host memory, and leaves the work on that window to hide this one's.
static status seek(struct window *window, struct queue *queue, struct place place, struct error *error) {
    if (queue != window->queue)
        TRY(move_to(window, queue, error));
    if (same_place(window->shown, place) || window->reading)
        return STATUS_OK;
    if (!same_place(window->fetched, place))
        fetch(window, place);
    else if (!window->works)
        return show_fetched(window, error);
    return STATUS_OK;
}

status window_supply(struct window *window, struct queue *queue, int64_t epoch, int64_t first, int64_t *count,
                     struct error *error) {
    struct place place = {window->options.shuffle ? epoch : 0, first - first % window->samples};
    if (window->failure.code != STATUS_OK || seek(window, queue, place, &window->failure) != STATUS_OK) {
        *error = window->failure;
        return error->code;
    }
    window->awaited = !same_place(window->shown, place);
    *count = window->awaited ? 0 : place.first + samples_at(window, place) - first;
    return STATUS_OK;
}
