// Reads the gzipped IDX files that MNIST and its relatives come in.
#pragma once

#include <stdint.h>

enum { IDX_SIDE = 28, IDX_PIXELS = IDX_SIDE * IDX_SIDE };

struct samples {
    int64_t count;
    uint8_t *images, *labels;
};

// Reads PART-images-idx3-ubyte.gz and PART-labels-idx1-ubyte.gz. Exits with a message if it cannot.
struct samples idx_read_samples(const char *folder, const char *part);
void idx_free_samples(struct samples *samples);
