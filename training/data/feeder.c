// Chooses between a resident copy and a window, and draws batches from either.
#include "training/data/feeder.h"

#include "graph/formula.h"
#include "graph/primitives.h"
#include "training/data/resident.h"
#include "training/data/window.h"

#include <inttypes.h>

struct feeder {
    struct dataset *dataset;
    int64_t samples; // That the device has at once.
    bool shuffle;

    // It has one of these two.
    struct resident *resident;
    struct window *window;
    struct resident_waiter waiter;
};

status feeder_open(const struct feeder_options *options, struct feeder **opened, struct error *error) {
    struct dataset *dataset = options->dataset;
    *opened = NULL;
    if (options->batch_size < 1)
        return FAIL(error, INVALID_ARGUMENT, "batch_size is %" PRId64 ", expected at least 1",
                    options->batch_size);
    struct feeder *feeder = NEW(struct feeder);
    if (!feeder)
        return FAIL_MEMORY(error);
    bool fits = dataset->bytes <= MAX(options->room, 0) || resident_exists(dataset, options->device);
    *feeder = (struct feeder){dataset, fits ? dataset->samples : window_samples(options), options->shuffle,
                              .waiter = {.ready = options->ready, .context = options->context}};
    list_init(&feeder->waiter.link);
    status result = feeder->samples == dataset->samples
                        ? resident_open(dataset, options->device, options->user, &feeder->resident, error)
                        : window_open(options, &feeder->window, error);
    if (result == STATUS_OK)
        *opened = feeder;
    else
        memory_free(feeder);
    return result;
}

void feeder_close(struct feeder *feeder) {
    if (!feeder)
        return;
    list_remove(&feeder->waiter.link);
    if (feeder->window)
        window_close(feeder->window);
    else
        resident_close(feeder->resident);
    memory_free(feeder);
}

int64_t feeder_bytes_wanted(const struct feeder *feeder) {
    return feeder->window ? window_bytes_wanted(feeder->window) : resident_bytes_wanted(feeder->resident);
}

// The order of an epoch's samples is a function of the seed and the epoch, so there is nothing to store. The
// index is in range whatever `first` is.
void feeder_build_batch(const struct feeder *feeder, struct graph *graph, struct value *seed,
                        struct value *epoch, struct value *first, int64_t size, struct value **batch) {
    struct value *samples = build_integer(graph, feeder->samples);
    struct value *place = build_coordinate(graph, &SHAPE(size), 0);
    if (feeder->window)
        first = FORMULA(graph, "rest(first, samples)", first, samples);
    struct value *index = FORMULA(graph, "clamped(first + place, 0, samples - 1)", first, place, samples);
    if (feeder->shuffle && !feeder->window) {
        struct value *epochs = build_integer(graph, EPOCHS_PER_SEED);
        index = FORMULA(graph, "shuffled(index, samples, seed * epochs + epoch)", index, samples, seed,
                        epochs, epoch);
    }
    for (int c = 0; c < feeder->dataset->column_count; c++) {
        struct type type = dataset_batch_type(feeder->dataset, c, feeder->samples);
        batch[c] = build_index_select(graph, graph_input(graph, &type, false), 0, index);
    }
}

status feeder_supply(struct feeder *feeder, struct queue *queue, int64_t epoch, int64_t first, int64_t *count,
                     struct error *error) {
    *count = 0;
    if (first < 0 || first >= feeder->dataset->samples)
        return FAIL(error, INVALID_ARGUMENT, "there is no sample %" PRId64 " in a dataset of %" PRId64, first,
                    feeder->dataset->samples);
    if (feeder->window)
        return window_supply(feeder->window, queue, epoch, first, count, error);
    bool loaded = false;
    TRY(resident_load(feeder->resident, &feeder->waiter, &loaded, error));
    *count = loaded ? INT64_MAX : 0;
    return STATUS_OK;
}

struct tensor *const *feeder_columns(const struct feeder *feeder) {
    return feeder->window ? window_columns(feeder->window) : resident_columns(feeder->resident);
}
