// A matrix product gains nothing where it has one row. Instead an image is padded, and its response is laid
// out with the same strides, so that each tap is one BLAS call on the two as long vectors. The gaps between
// the response's lines hold what is not wanted, or zeros where it is an operand.
#include "kernels/cpu/depthwise.h"

#include "kernels/cpu/runner.h"

#include <cblas.h>

enum { PLANE_MAX = 1 << 18, CHANNELS_MIN = 8 };
_Static_assert(sizeof(double[2][PLANE_MAX]) <= THREAD_SCRATCH_BYTES, "two planes fit a thread's scratch");

// One channel of one image or response, within the padded layout.
struct plane {
    char *data;
    int64_t first, sizes[WINDOW_RANK_MAX];
};

struct planes {
    struct plane image, response;
    int64_t item, strides[WINDOW_RANK_MAX], elements;
    int length; // From the response's first element to its last.
};

bool depthwise_suits(const struct convolution *convolution) {
    bool suits = convolution->groups >= CHANNELS_MIN && convolution->channels == convolution->groups &&
                 convolution->filters == convolution->groups;
    double elements = 1;
    for (int d = 0; d < WINDOW_RANK_MAX; d++) {
        const struct slide *slide = &convolution->along[d];
        int64_t padded = slide->size + 2 * slide->padding;
        suits &= slide->stride == 1 && slide->windows == padded - (slide->kernel - 1) * slide->dilation;
        elements *= (double)padded;
    }
    return suits && elements <= PLANE_MAX;
}

static struct planes planes_of(const struct slide *along, int64_t item, char *scratch) {
    struct planes planes = {.image.data = scratch, .item = item, .elements = 1, .length = 1};
    for (int d = WINDOW_RANK_MAX - 1; d >= 0; d--) {
        planes.strides[d] = planes.elements;
        planes.elements *= along[d].size + 2 * along[d].padding;
        planes.image.first += along[d].padding * planes.strides[d];
        planes.image.sizes[d] = along[d].size;
        planes.response.sizes[d] = along[d].windows;
        planes.length += (int)((along[d].windows - 1) * planes.strides[d]);
    }
    planes.response.data = scratch + round_up(planes.elements, LANES) * item;
    return planes;
}

// Between a plane and number `index` of a tensor's.
static void copy(const struct planes *planes, const struct plane *plane, char *tensor, int64_t index,
                 bool to_tensor) {
    int64_t line_bytes = plane->sizes[2] * planes->item;
    char *dense = tensor + index * plane->sizes[0] * plane->sizes[1] * line_bytes;
    for (int64_t z = 0; z < plane->sizes[0]; z++)
        for (int64_t y = 0; y < plane->sizes[1]; y++, dense += line_bytes) {
            char *line =
                plane->data + (plane->first + z * planes->strides[0] + y * planes->strides[1]) * planes->item;
            memcpy(to_tensor ? dense : line, to_tensor ? line : dense, (size_t)line_bytes);
        }
}

static void apply_tap(const struct planes *planes, int64_t computed, void *weight, int64_t shift) {
    void *image = planes->image.data + shift * planes->item, *response = planes->response.data;
    void *from = computed == CONVOLUTION_IMAGE ? response : image;
    void *to = computed == CONVOLUTION_IMAGE ? image : response;
    bool wide = planes->item == sizeof(double);
    if (computed == CONVOLUTION_WEIGHT && wide)
        *(double *)weight += cblas_ddot(planes->length, image, 1, response, 1);
    else if (computed == CONVOLUTION_WEIGHT)
        *(float *)weight += cblas_sdot(planes->length, image, 1, response, 1);
    else if (wide)
        cblas_daxpy(planes->length, *(double *)weight, from, 1, to, 1);
    else
        cblas_saxpy(planes->length, *(float *)weight, from, 1, to, 1);
}

static void apply_taps(const struct convolution *convolution, const struct planes *planes, char *weight) {
    const struct slide *along = convolution->along;
    for (int64_t z = 0; z < along[0].kernel; z++)
        for (int64_t y = 0; y < along[1].kernel; y++)
            for (int64_t x = 0; x < along[2].kernel; x++, weight += planes->item)
                apply_tap(planes, convolution->computed, weight,
                          z * along[0].dilation * planes->strides[0] +
                              y * along[1].dilation * planes->strides[1] + x * along[2].dilation);
}

void depthwise_run(const struct convolution *convolution, char *const *tensors, int64_t item, int64_t channel,
                   void *scratch) {
    const struct slide *along = convolution->along;
    struct planes planes = planes_of(along, item, scratch);
    const struct plane *by_role[] = {
        [CONVOLUTION_IMAGE] = &planes.image, [CONVOLUTION_RESPONSE] = &planes.response};
    int64_t computed = convolution->computed;
    int64_t filter_bytes = along[0].kernel * along[1].kernel * along[2].kernel * item;
    char *weight = tensors[CONVOLUTION_WEIGHT] + channel * filter_bytes;
    if (computed == CONVOLUTION_WEIGHT)
        memset(weight, 0, (size_t)filter_bytes);
    for (int64_t i = 0; i < convolution->batch; i++) {
        int64_t index = i * convolution->channels + channel;
        for (int role = 0; role < CONVOLUTION_ROLES; role++) {
            if (by_role[role] && (i == 0 || role == computed))
                memset(by_role[role]->data, 0, (size_t)(planes.elements * item));
            if (by_role[role] && role != computed)
                copy(&planes, by_role[role], tensors[role], index, false);
        }
        apply_taps(convolution, &planes, weight);
        if (by_role[computed])
            copy(&planes, by_role[computed], tensors[computed], index, true);
    }
}
