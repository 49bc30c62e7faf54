// Wraps each kind of C parameter as a td_argument, for the generated ops.c.
#pragma once

#include <tensord.h>

static inline td_argument tensor_argument(td_tensor tensor) {
    return (td_argument){.kind = TD_ARGUMENT_TENSOR, .as.tensor = tensor};
}

static inline td_argument tensors_argument(td_tensors tensors) {
    return (td_argument){.kind = TD_ARGUMENT_TENSORS, .as.tensors = tensors};
}

static inline td_argument optional_tensors_argument(td_tensors tensors) {
    return tensors.items ? tensors_argument(tensors) : tensor_argument(TD_NONE);
}

static inline td_argument int_argument(int64_t value) {
    return tensor_argument(td_int(value));
}

static inline td_argument optional_int_argument(int64_t value) {
    return tensor_argument(value == TD_NO_INT ? TD_NONE : td_int(value));
}

static inline td_argument ints_argument(td_ints ints) {
    return (td_argument){.kind = TD_ARGUMENT_INTS, .as.ints = ints};
}

static inline td_argument optional_ints_argument(td_ints ints) {
    return ints.items ? ints_argument(ints) : tensor_argument(TD_NONE);
}

static inline td_argument float_argument(double value) {
    return tensor_argument(td_float(value));
}

static inline td_argument bool_argument(bool value) {
    return tensor_argument(td_bool(value));
}

static inline td_argument string_argument(const char *string) {
    return (td_argument){.kind = TD_ARGUMENT_STRING, .as.string = string};
}

static inline td_argument dtype_argument(td_dtype dtype) {
    return string_argument(td_dtype_name(dtype));
}
