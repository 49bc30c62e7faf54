// A matrix product gains nothing where it has one row. Instead an image is padded, and its response is laid
// out with the same strides, so that each tap is one BLAS call on the two as long vectors. The gaps between
// the response's lines hold what is not wanted, or zeros where it is an operand.
//
// Small images are stacked, to make those vectors long. Where windows move by several elements, an image is
// dealt into a phase for each remainder of its coordinates, within which they move by one.
#include "kernels/cpu/depthwise.h"

#include "kernels/cpu/runner.h"

#include <cblas.h>
#include <xmmintrin.h>

enum { LAYOUT_MAX = 1 << 18, STACKED_ELEMENTS = 2048, CHANNELS_MIN = 8 };
_Static_assert(sizeof(double[2][LAYOUT_MAX + LANES]) <= THREAD_SCRATCH_BYTES,
               "the layouts fit a thread's scratch");

// One channel. The response is [stacked, extents...], and the image is that for each phase.
struct planes {
    const struct convolution *convolution;
    char *data[CONVOLUTION_ROLES];
    int64_t item, strides[WINDOW_RANK_MAX], elements;
    int64_t stacked, phases, phase_elements;
    int64_t length; // From a response's first element to its last.
};

// Of a phase: enough for the windows, and for elements after the last of them.
static int64_t extent_along(const struct slide *slide) {
    return MAX(slide->windows + (slide->kernel - 1) * slide->dilation / slide->stride,
               divide_up(slide->size + slide->padding, slide->stride));
}

bool depthwise_suits(const struct convolution *convolution) {
    double elements = 1;
    for (int d = 0; d < WINDOW_RANK_MAX; d++)
        elements *= (double)extent_along(&convolution->along[d]) * (double)convolution->along[d].stride;
    return convolution->groups >= CHANNELS_MIN && convolution->channels == convolution->groups &&
           convolution->filters == convolution->groups && elements <= LAYOUT_MAX;
}

static struct planes planes_of(const struct convolution *convolution, int64_t item, char *scratch) {
    struct planes planes = {convolution, .item = item, .elements = 1, .phases = 1, .length = 1};
    for (int d = WINDOW_RANK_MAX - 1; d >= 0; d--) {
        const struct slide *slide = &convolution->along[d];
        planes.strides[d] = planes.elements;
        planes.elements *= extent_along(slide);
        planes.phases *= slide->stride;
        planes.length += (slide->windows - 1) * planes.strides[d];
    }
    planes.stacked = MIN(convolution->batch, MAX(1, STACKED_ELEMENTS / (planes.elements * planes.phases)));
    planes.phase_elements = planes.stacked * planes.elements;
    planes.data[CONVOLUTION_IMAGE] = scratch;
    planes.data[CONVOLUTION_RESPONSE] =
        scratch + round_up(planes.phases * planes.phase_elements, LANES) * item;
    return planes;
}

// The elements that a tensor's planes have in one phase. The first dimension counts the stacked planes.
struct lattice {
    int64_t sizes[1 + WINDOW_RANK_MAX];
    struct grid {
        int64_t offset, strides[1 + WINDOW_RANK_MAX];
    } dense, padded;
};

static struct lattice lattice_of(const struct planes *planes, int role, int64_t phase) {
    struct lattice lattice = {.padded = {phase * planes->phase_elements, {planes->elements}}};
    int64_t area = 1;
    for (int d = WINDOW_RANK_MAX - 1; d >= 0; d--) {
        struct slide slide = planes->convolution->along[d];
        slide = role == CONVOLUTION_IMAGE ? slide : slide_over_each(slide.windows);
        int64_t remainder = phase % slide.stride,
                skipped = divide_up(slide.padding - remainder, slide.stride);
        int64_t first = skipped * slide.stride + remainder - slide.padding;
        lattice.sizes[1 + d] = divide_up(slide.size - first, slide.stride);
        lattice.dense.offset += first * area;
        lattice.dense.strides[1 + d] = slide.stride * area;
        lattice.padded.offset += skipped * planes->strides[d];
        lattice.padded.strides[1 + d] = planes->strides[d];
        area *= slide.size;
        phase /= slide.stride;
    }
    lattice.dense.strides[0] = planes->convolution->channels * area;
    return lattice;
}

// These are inlined for each size and for the usual steps.
#define INLINED static inline __attribute__((always_inline))

// Lines are short, so in place of a loop over what is left, the last four elements overlap those before.
INLINED void copy_line(char *to, const char *from, int64_t length, size_t item, int64_t to_step,
                       int64_t from_step) {
    if (item != sizeof(float) || to_step != 1 || from_step > 2 || length < 4) {
        for (int64_t x = 0; x < length; x++)
            memcpy(to + x * to_step * item, from + x * from_step * item, item);
        return;
    }
    for (int64_t next = 0; next < length; next += 4) {
        int64_t x = MIN(next, length - 4);
        const float *source = (const float *)from + x * from_step;
        __m128 four = _mm_loadu_ps(source);
        if (from_step == 2)
            four = _mm_shuffle_ps(four, _mm_loadu_ps(source + 3), _MM_SHUFFLE(3, 1, 2, 0));
        _mm_storeu_ps((float *)to + x, four);
    }
}

INLINED void copy_lines(char *restrict to, struct grid into, const char *restrict from, struct grid out_of,
                        const int64_t *sizes, int64_t item, int64_t to_step, int64_t from_step) {
    for (int64_t i = 0; i < sizes[0]; i++)
        for (int64_t z = 0; z < sizes[1]; z++) {
            char *line = to + (into.offset + i * into.strides[0] + z * into.strides[1]) * item;
            const char *source =
                from + (out_of.offset + i * out_of.strides[0] + z * out_of.strides[1]) * item;
            for (int64_t y = 0; y < sizes[2];
                 y++, line += into.strides[2] * item, source += out_of.strides[2] * item)
                copy_line(line, source, sizes[3], (size_t)item, to_step, from_step);
        }
}

// The lines of the smallest planes are two moves each, with no loop.
static void copy_short_lines(float *restrict to, struct grid into, const float *restrict from,
                             struct grid out_of, const int64_t *sizes) {
    int64_t lines = sizes[2], last = sizes[3] - 4;
    for (int64_t i = 0; i < sizes[0]; i++) {
        float *line = to + into.offset + i * into.strides[0];
        const float *source = from + out_of.offset + i * out_of.strides[0];
        for (int64_t y = 0; y < lines; y++, line += into.strides[2], source += out_of.strides[2]) {
            _mm_storeu_ps(line, _mm_loadu_ps(source));
            _mm_storeu_ps(line + last, _mm_loadu_ps(source + last));
        }
    }
}

static void copy_lattice(char *to, struct grid into, const char *from, struct grid out_of,
                         const int64_t *sizes, int64_t item) {
    int64_t to_step = into.strides[WINDOW_RANK_MAX], from_step = out_of.strides[WINDOW_RANK_MAX];
    if (item == sizeof(double))
        copy_lines(to, into, from, out_of, sizes, sizeof(double), to_step, from_step);
    else if (to_step == 1 && from_step == 1 && sizes[1] == 1 && sizes[3] >= 4 && sizes[3] <= 8)
        copy_short_lines((float *)to, into, (const float *)from, out_of, sizes);
    else if (to_step == 1 && from_step == 1)
        copy_lines(to, into, from, out_of, sizes, sizeof(float), 1, 1);
    else if (to_step == 1 && from_step == 2)
        copy_lines(to, into, from, out_of, sizes, sizeof(float), 1, 2);
    else
        copy_lines(to, into, from, out_of, sizes, sizeof(float), to_step, from_step);
}

static int64_t phases_of(const struct planes *planes, int role) {
    return role == CONVOLUTION_IMAGE ? planes->phases : 1;
}

// Between the layout and `count` of a tensor's planes, starting with number `index`. It writes what is
// computed.
static void copy(const struct planes *planes, int role, char *tensor, int64_t index, int64_t count) {
    for (int64_t phase = 0; phase < phases_of(planes, role); phase++) {
        struct lattice lattice = lattice_of(planes, role, phase);
        lattice.sizes[0] = count;
        lattice.dense.offset += index * (lattice.dense.strides[0] / planes->convolution->channels);
        if (role == planes->convolution->computed)
            copy_lattice(tensor, lattice.dense, planes->data[role], lattice.padded, lattice.sizes,
                         planes->item);
        else
            copy_lattice(planes->data[role], lattice.padded, tensor, lattice.dense, lattice.sizes,
                         planes->item);
    }
}

static void apply_tap(const struct planes *planes, void *weight, int64_t shift, int length) {
    int64_t computed = planes->convolution->computed;
    void *image = planes->data[CONVOLUTION_IMAGE] + shift * planes->item,
         *response = planes->data[CONVOLUTION_RESPONSE];
    void *from = computed == CONVOLUTION_IMAGE ? response : image;
    void *to = computed == CONVOLUTION_IMAGE ? image : response;
    bool wide = planes->item == sizeof(double);
    if (computed == CONVOLUTION_WEIGHT && wide)
        *(double *)weight += cblas_ddot(length, image, 1, response, 1);
    else if (computed == CONVOLUTION_WEIGHT)
        *(float *)weight += cblas_sdot(length, image, 1, response, 1);
    else if (wide)
        cblas_daxpy(length, *(double *)weight, from, 1, to, 1);
    else
        cblas_saxpy(length, *(float *)weight, from, 1, to, 1);
}

// Applies the taps of dimensions `d` and after, and gives the weight that follows theirs.
static char *apply_taps(const struct planes *planes, char *weight, int d, int64_t phase, int64_t shift,
                        int length) {
    if (d == WINDOW_RANK_MAX) {
        apply_tap(planes, weight, phase * planes->phase_elements + shift, length);
        return weight + planes->item;
    }
    const struct slide *slide = &planes->convolution->along[d];
    for (int64_t at = 0; at < slide->kernel * slide->dilation; at += slide->dilation)
        weight = apply_taps(planes, weight, d + 1, phase * slide->stride + at % slide->stride,
                            shift + at / slide->stride * planes->strides[d], length);
    return weight;
}

void depthwise_run(const struct convolution *convolution, char *const *tensors, int64_t item, int64_t channel,
                   void *scratch) {
    const struct slide *along = convolution->along;
    struct planes planes = planes_of(convolution, item, scratch);
    int computed = (int)convolution->computed;
    int64_t filter_bytes = along[0].kernel * along[1].kernel * along[2].kernel * item;
    char *weight = tensors[CONVOLUTION_WEIGHT] + channel * filter_bytes;
    if (computed == CONVOLUTION_WEIGHT)
        memset(weight, 0, (size_t)filter_bytes);
    for (int64_t i = 0; i < convolution->batch; i += planes.stacked) {
        int64_t index = i * convolution->channels + channel,
                count = MIN(planes.stacked, convolution->batch - i);
        for (int role = 0; role < CONVOLUTION_ROLES; role++) {
            if (planes.data[role] && (i == 0 || role == computed))
                memset(planes.data[role], 0,
                       (size_t)(phases_of(&planes, role) * planes.phase_elements * item));
            if (planes.data[role] && role != computed)
                copy(&planes, role, tensors[role], index, count);
        }
        apply_taps(&planes, weight, 0, 0, 0, (int)((count - 1) * planes.elements + planes.length));
        if (planes.data[computed])
            copy(&planes, computed, tensors[computed], index, count);
    }
}
