// Where float32 may be multiplied as TF32, with ten bits of mantissa, on a device that gains by it.
#pragma once

#include "base/error.h"
#include "base/text.h"

struct msgpack_object;

struct tf32 {
    bool matmul, convolution;
};

// On the wire it is a list of the fields that are set: OPTIONAL_FIELD(tf32, options, "tf32", &tf32, error).
status read_tf32(const struct msgpack_object *object, const char *what, struct tf32 *result,
                 struct error *error);
void write_tf32(struct text *out, struct tf32 tf32);
