// Brings a dataset's samples to a device for one pass: all of them, shared with other feeders, or a window at
// a time. The batches are the same either way. For the loop's thread.
#pragma once

#include "graph/graph.h"
#include "training/data/dataset.h"

struct feeder;

struct feeder_options {
    struct dataset *dataset;
    struct device *device;
    struct account *user; // Is charged.
    int64_t batch_size;   // No batch is larger, or crosses a multiple of this.
    bool shuffle;
    int64_t seed;
    int64_t room; // The device memory that it may take. A dataset that needs more is streamed.

    // Called when feeder_supply may give more than it last did; never from within a call, or after the close.
    void (*ready)(void *context);
    void *context;
};

// Takes no device memory until feeder_supply is called.
status feeder_open(const struct feeder_options *options, struct feeder **opened, struct error *error);
void feeder_close(struct feeder *feeder); // Accepts NULL. Work that was submitted is not disturbed.

// The device memory that it has yet to take.
int64_t feeder_bytes_wanted(const struct feeder *feeder);

// Adds an input to the graph for each column, and sets batch[c] to `size` samples of it: those from place
// `first` in the order of an epoch. All three values are int64 of rank 0.
void feeder_build_batch(const struct feeder *feeder, struct graph *graph, struct value *seed,
                        struct value *epoch, struct value *first, int64_t size, struct value **batch);

// How many samples from place `first` of an epoch are there for work that is submitted to the queue next.
// 0 is to wait for `ready`, and INT64_MAX is all of every epoch. Fails with STATUS_OUT_OF_MEMORY if the
// device had no room after all, and STATUS_DATA_LOSS if the file is damaged. A failure lasts until the close.
status feeder_supply(struct feeder *feeder, struct queue *queue, int64_t epoch, int64_t first, int64_t *count,
                     struct error *error);

// What to bind those inputs to, after a supply of some.
struct tensor *const *feeder_columns(const struct feeder *feeder);
