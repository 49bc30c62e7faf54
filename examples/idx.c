// Reads gzipped IDX files: big-endian words for the format and each size, and then the bytes.
#include "idx.h"

#include <endian.h>
#include <err.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <zlib.h>

enum { FORMAT_OF_BYTES = 0x800, SAMPLES_MAX = 1000000 };

// Reading past the end is what makes zlib verify the checksum.
static void read_exactly(gzFile file, const char *path, void *bytes, size_t size, bool last) {
    size_t got = gzfread(bytes, 1, size, file);
    bool extra = last && gzgetc(file) >= 0;
    int failure;
    const char *cause = gzerror(file, &failure); // It names the file.
    if (failure != Z_OK)
        errx(EXIT_FAILURE, "a data file is damaged: %s", cause);
    if (got != size || extra)
        errx(EXIT_FAILURE, "a data file is damaged: %s: it is too %s", path, extra ? "long" : "short");
}

// Labels have rank 1, and images rank 3.
static uint8_t *read_file(const char *folder, const char *part, const char *kind, unsigned rank,
                          int64_t *count) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s-%s-idx%u-ubyte.gz", folder, part, kind, rank);
    gzFile file = gzopen(path, "rbe");
    if (!file)
        errx(EXIT_FAILURE, "cannot open %s: %m\nInstall the package dataset-fashion-mnist, or give --data.",
             path);

    uint32_t words[4] = {0, 0, htobe32(IDX_SIDE), htobe32(IDX_SIDE)};
    read_exactly(file, path, words, (1 + rank) * sizeof *words, false);
    *count = be32toh(words[1]);
    if (be32toh(words[0]) != FORMAT_OF_BYTES + rank || *count < 1 || *count > SAMPLES_MAX ||
        be32toh(words[2]) != IDX_SIDE || be32toh(words[3]) != IDX_SIDE)
        errx(EXIT_FAILURE, "%s is not an IDX file of Fashion-MNIST %s", path, kind);

    size_t size = (size_t)*count * (rank == 1 ? 1 : IDX_PIXELS);
    uint8_t *bytes = malloc(size);
    if (!bytes)
        err(EXIT_FAILURE, "cannot read %s", path);
    read_exactly(file, path, bytes, size, true);
    gzclose(file);
    return bytes;
}

struct samples idx_read_samples(const char *folder, const char *part) {
    struct samples samples;
    int64_t label_count;
    samples.images = read_file(folder, part, "images", 3, &samples.count);
    samples.labels = read_file(folder, part, "labels", 1, &label_count);
    if (label_count != samples.count)
        errx(EXIT_FAILURE, "%s has %lld %s images but %lld labels", folder, (long long)samples.count, part,
             (long long)label_count);
    return samples;
}

void idx_free_samples(struct samples *samples) {
    free(samples->images);
    free(samples->labels);
}
