// Streams a dataset through a window on the device: a range of an epoch's samples, already in the epoch's
// order. For the loop's thread; the functions are those of feeder.h.
#pragma once

#include "training/data/feeder.h"

struct window;

// How many samples a window has: a multiple of the batch size, or all of them.
int64_t window_samples(const struct feeder_options *options);

status window_open(const struct feeder_options *options, struct window **opened, struct error *error);
void window_close(struct window *window);
int64_t window_bytes_wanted(const struct window *window);
status window_supply(struct window *window, struct queue *queue, int64_t epoch, int64_t first, int64_t *count,
                     struct error *error);
struct tensor *const *window_columns(const struct window *window);

// The key of an epoch's permutation is seed * EPOCHS_PER_SEED + epoch, modulo 2^64.
enum { EPOCHS_PER_SEED = 1000000007 };
