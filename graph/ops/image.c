// PNG coding, through libpng. These are the only ops that run on the host, whatever the device.
#include "graph/ops/family.h"

#include "protocol/limits.h"

#include <png.h>

enum { CHANNELS_MAX = 4, LEVEL_MAX = 9, FAST_LEVEL_MAX = 3 };

// libpng's formats by their number of channels: grey, grey and alpha, RGB, RGBA.
static const png_uint_32 formats[] = {0, PNG_FORMAT_GRAY, PNG_FORMAT_GA, PNG_FORMAT_RGB, PNG_FORMAT_RGBA};

static void expand_decode(struct graph *graph, struct call *call) {
    struct value *contents = tensor_of(graph, call, 0);
    int64_t channels = call->arguments[1].integer;
    REQUIRE(graph,
            contents->type.dtype == DTYPE_UINT8 && contents->type.shape.rank == 1 && elements_of(contents),
            "contents is %s, expected a file's bytes as uint8, in one dimension", TYPE_TEXT(contents));
    REQUIRE(graph, channels >= 0 && channels <= CHANNELS_MAX, "channels is %" PRId64 ", expected 0 to %d",
            channels, CHANNELS_MAX);
    call->results.items[0] = contents;
}

// In place, where there is room for the larger form. libpng would blend with a background to drop alpha, and
// weigh colours in linear light; TensorFlow, whose op this is, does neither.
static void convert_pixels(uint8_t *pixels, int64_t count, int from, int to) {
    for (int64_t step = 0; step < count; step++) {
        int64_t at = to > from ? count - 1 - step : step;
        const uint8_t *in = pixels + at * from;
        uint8_t red = in[0], green = in[from > 2], blue = in[from > 2 ? 2 : 0];
        uint8_t alpha = from % 2 ? UINT8_MAX : in[from - 1], *out = pixels + at * to;
        if (to > 2)
            out[0] = red, out[1] = green, out[2] = blue;
        else
            out[0] = (uint8_t)((299 * red + 587 * green + 114 * blue + 500) / 1000);
        if (to % 2 == 0)
            out[to - 1] = alpha;
    }
}

static status read_pixels(png_image *image, int channels, struct host_tensor *result, struct error *error) {
    image->format &= PNG_FORMAT_FLAG_COLOR | PNG_FORMAT_FLAG_ALPHA;
    image->flags |= PNG_IMAGE_FLAG_16BIT_sRGB;
    int own = (int)PNG_IMAGE_PIXEL_CHANNELS(image->format), wanted = channels ? channels : own;
    int64_t pixels = (int64_t)image->width * image->height;
    if (pixels > LIMIT_HOST_OP_BYTES / MAX(own, wanted))
        return FAIL(error, LIMIT_EXCEEDED, "an image of %u by %u pixels is past the limit of %d MiB",
                    image->width, image->height, LIMIT_HOST_OP_BYTES / MIB);
    *result = (struct host_tensor){{DTYPE_UINT8, SHAPE(image->height, image->width, wanted)},
                                   memory_zeroed((size_t)pixels, (size_t)MAX(own, wanted))};
    if (!result->bytes)
        return FAIL_MEMORY(error);
    if (!png_image_finish_read(image, NULL, result->bytes, 0, NULL))
        return FAIL(error, INVALID_ARGUMENT, "the PNG file is damaged: %s", image->message);
    if (wanted != own)
        convert_pixels(result->bytes, pixels, own, wanted);
    return STATUS_OK;
}

static status decode(const struct argument *arguments, const struct host_tensor *file,
                     struct host_tensor *result, struct error *error) {
    png_image image = {.version = PNG_IMAGE_VERSION};
    if (!png_image_begin_read_from_memory(&image, file->bytes, (size_t)type_bytes(&file->type)))
        return FAIL(error, INVALID_ARGUMENT, "contents is no PNG file, or a damaged one: %s", image.message);
    status code = read_pixels(&image, (int)arguments[1].integer, result, error);
    png_image_free(&image);
    return code;
}

static void expand_encode(struct graph *graph, struct call *call) {
    struct value *image = tensor_of(graph, call, 0);
    int64_t level = call->arguments[1].integer;
    REQUIRE(graph,
            image->type.dtype == DTYPE_UINT8 && image->type.shape.rank == 3 && elements_of(image) &&
                size_along(image, 2) <= CHANNELS_MAX,
            "image is %s, expected uint8 [height, width, 1 to %d channels], not empty", TYPE_TEXT(image),
            CHANNELS_MAX);
    REQUIRE(graph, level >= -1 && level <= LEVEL_MAX, "compression is %" PRId64 ", expected -1 to %d", level,
            LEVEL_MAX);
    call->results.items[0] = image;
}

static status encode(const struct argument *arguments, const struct host_tensor *pixels,
                     struct host_tensor *result, struct error *error) {
    const int64_t *sizes = pixels->type.shape.sizes, level = arguments[1].integer;
    png_image image = {.version = PNG_IMAGE_VERSION,
                       .height = (png_uint_32)sizes[0],
                       .width = (png_uint_32)sizes[1],
                       .format = formats[sizes[2]],
                       .flags = level >= 0 && level <= FAST_LEVEL_MAX ? PNG_IMAGE_FLAG_FAST : 0};
    png_alloc_size_t size = PNG_IMAGE_PNG_SIZE_MAX(image);
    result->bytes = memory_allocate(size);
    if (!result->bytes)
        return FAIL_MEMORY(error);
    if (!png_image_write_to_memory(&image, result->bytes, &size, 0, pixels->bytes, 0, NULL))
        return FAIL(error, INVALID_ARGUMENT, "image %s cannot be a PNG file: %s",
                    type_text(&pixels->type).text, image.message);
    result->type = (struct type){DTYPE_UINT8, SHAPE((int64_t)size)};
    return STATUS_OK;
}

const struct op_definition image_ops[] = {
    {"decode_png(Tensor contents, int channels=0)",
     "The pixels of a PNG file's bytes, as sRGB uint8 [height, width, channels]: grey, grey and alpha, RGB "
     "or "
     "RGBA, and with 0 the file's own. It runs on the host, and is sized by data.",
     expand_decode, .on_host = decode},
    {"encode_png(Tensor image, int compression=-1)",
     "The bytes of a PNG file of uint8 [height, width, channels]. A compression of 0 to 3 favours speed over "
     "size. It runs on the host, and is sized by data.",
     expand_encode, .on_host = encode},
    {0},
};
