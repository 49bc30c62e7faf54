// A function for each op.
// Written by scripts/generate-ops from the op table. Do not edit.
// clang-format off
#include "arguments.h"

td_status td_full(td_client *td, td_ints size, td_tensor fill_value, td_dtype dtype, td_tensor *result) {
    const td_argument arguments[] = {ints_argument(size), tensor_argument(fill_value), dtype_argument(dtype)};
    return td_op(td, "full", arguments, 3, result, 1);
}

td_status td_zeros(td_client *td, td_ints size, td_dtype dtype, td_tensor *result) {
    const td_argument arguments[] = {ints_argument(size), dtype_argument(dtype)};
    return td_op(td, "zeros", arguments, 2, result, 1);
}

td_status td_ones(td_client *td, td_ints size, td_dtype dtype, td_tensor *result) {
    const td_argument arguments[] = {ints_argument(size), dtype_argument(dtype)};
    return td_op(td, "ones", arguments, 2, result, 1);
}

td_status td_arange(td_client *td, td_tensor start, td_tensor end, td_tensor step, td_dtype dtype,
                    td_tensor *result) {
    const td_argument arguments[] = {tensor_argument(start), tensor_argument(end), tensor_argument(step),
                                     dtype_argument(dtype)};
    return td_op(td, "arange", arguments, 4, result, 1);
}

td_status td_rand(td_client *td, td_ints size, td_dtype dtype, td_tensor *result) {
    const td_argument arguments[] = {ints_argument(size), dtype_argument(dtype)};
    return td_op(td, "rand", arguments, 2, result, 1);
}

td_status td_randn(td_client *td, td_ints size, td_dtype dtype, td_tensor *result) {
    const td_argument arguments[] = {ints_argument(size), dtype_argument(dtype)};
    return td_op(td, "randn", arguments, 2, result, 1);
}

td_status td_add(td_client *td, td_tensor input, td_tensor other, td_tensor alpha, td_tensor *result) {
    const td_argument arguments[] = {tensor_argument(input), tensor_argument(other), tensor_argument(alpha)};
    return td_op(td, "add", arguments, 3, result, 1);
}

td_status td_sub(td_client *td, td_tensor input, td_tensor other, td_tensor alpha, td_tensor *result) {
    const td_argument arguments[] = {tensor_argument(input), tensor_argument(other), tensor_argument(alpha)};
    return td_op(td, "sub", arguments, 3, result, 1);
}

td_status td_div(td_client *td, td_tensor input, td_tensor other, td_tensor *result) {
    const td_argument arguments[] = {tensor_argument(input), tensor_argument(other)};
    return td_op(td, "div", arguments, 2, result, 1);
}

td_status td_mul(td_client *td, td_tensor input, td_tensor other, td_tensor *result) {
    const td_argument arguments[] = {tensor_argument(input), tensor_argument(other)};
    return td_op(td, "mul", arguments, 2, result, 1);
}

td_status td_neg(td_client *td, td_tensor input, td_tensor *result) {
    const td_argument arguments[] = {tensor_argument(input)};
    return td_op(td, "neg", arguments, 1, result, 1);
}

td_status td_abs(td_client *td, td_tensor input, td_tensor *result) {
    const td_argument arguments[] = {tensor_argument(input)};
    return td_op(td, "abs", arguments, 1, result, 1);
}

td_status td_sign(td_client *td, td_tensor input, td_tensor *result) {
    const td_argument arguments[] = {tensor_argument(input)};
    return td_op(td, "sign", arguments, 1, result, 1);
}

td_status td_maximum(td_client *td, td_tensor input, td_tensor other, td_tensor *result) {
    const td_argument arguments[] = {tensor_argument(input), tensor_argument(other)};
    return td_op(td, "maximum", arguments, 2, result, 1);
}

td_status td_minimum(td_client *td, td_tensor input, td_tensor other, td_tensor *result) {
    const td_argument arguments[] = {tensor_argument(input), tensor_argument(other)};
    return td_op(td, "minimum", arguments, 2, result, 1);
}

td_status td_sqrt(td_client *td, td_tensor input, td_tensor *result) {
    const td_argument arguments[] = {tensor_argument(input)};
    return td_op(td, "sqrt", arguments, 1, result, 1);
}

td_status td_exp(td_client *td, td_tensor input, td_tensor *result) {
    const td_argument arguments[] = {tensor_argument(input)};
    return td_op(td, "exp", arguments, 1, result, 1);
}

td_status td_log(td_client *td, td_tensor input, td_tensor *result) {
    const td_argument arguments[] = {tensor_argument(input)};
    return td_op(td, "log", arguments, 1, result, 1);
}

td_status td_cos(td_client *td, td_tensor input, td_tensor *result) {
    const td_argument arguments[] = {tensor_argument(input)};
    return td_op(td, "cos", arguments, 1, result, 1);
}

td_status td_sin(td_client *td, td_tensor input, td_tensor *result) {
    const td_argument arguments[] = {tensor_argument(input)};
    return td_op(td, "sin", arguments, 1, result, 1);
}

td_status td_tanh(td_client *td, td_tensor input, td_tensor *result) {
    const td_argument arguments[] = {tensor_argument(input)};
    return td_op(td, "tanh", arguments, 1, result, 1);
}

td_status td_relu(td_client *td, td_tensor input, td_tensor *result) {
    const td_argument arguments[] = {tensor_argument(input)};
    return td_op(td, "relu", arguments, 1, result, 1);
}

td_status td_sigmoid(td_client *td, td_tensor input, td_tensor *result) {
    const td_argument arguments[] = {tensor_argument(input)};
    return td_op(td, "sigmoid", arguments, 1, result, 1);
}

td_status td_eq(td_client *td, td_tensor input, td_tensor other, td_tensor *result) {
    const td_argument arguments[] = {tensor_argument(input), tensor_argument(other)};
    return td_op(td, "eq", arguments, 2, result, 1);
}

td_status td_ne(td_client *td, td_tensor input, td_tensor other, td_tensor *result) {
    const td_argument arguments[] = {tensor_argument(input), tensor_argument(other)};
    return td_op(td, "ne", arguments, 2, result, 1);
}

td_status td_lt(td_client *td, td_tensor input, td_tensor other, td_tensor *result) {
    const td_argument arguments[] = {tensor_argument(input), tensor_argument(other)};
    return td_op(td, "lt", arguments, 2, result, 1);
}

td_status td_le(td_client *td, td_tensor input, td_tensor other, td_tensor *result) {
    const td_argument arguments[] = {tensor_argument(input), tensor_argument(other)};
    return td_op(td, "le", arguments, 2, result, 1);
}

td_status td_gt(td_client *td, td_tensor input, td_tensor other, td_tensor *result) {
    const td_argument arguments[] = {tensor_argument(input), tensor_argument(other)};
    return td_op(td, "gt", arguments, 2, result, 1);
}

td_status td_ge(td_client *td, td_tensor input, td_tensor other, td_tensor *result) {
    const td_argument arguments[] = {tensor_argument(input), tensor_argument(other)};
    return td_op(td, "ge", arguments, 2, result, 1);
}

td_status td_isnan(td_client *td, td_tensor input, td_tensor *result) {
    const td_argument arguments[] = {tensor_argument(input)};
    return td_op(td, "isnan", arguments, 1, result, 1);
}

td_status td_isfinite(td_client *td, td_tensor input, td_tensor *result) {
    const td_argument arguments[] = {tensor_argument(input)};
    return td_op(td, "isfinite", arguments, 1, result, 1);
}

td_status td_logical_and(td_client *td, td_tensor input, td_tensor other, td_tensor *result) {
    const td_argument arguments[] = {tensor_argument(input), tensor_argument(other)};
    return td_op(td, "logical_and", arguments, 2, result, 1);
}

td_status td_logical_or(td_client *td, td_tensor input, td_tensor other, td_tensor *result) {
    const td_argument arguments[] = {tensor_argument(input), tensor_argument(other)};
    return td_op(td, "logical_or", arguments, 2, result, 1);
}

td_status td_logical_not(td_client *td, td_tensor input, td_tensor *result) {
    const td_argument arguments[] = {tensor_argument(input)};
    return td_op(td, "logical_not", arguments, 1, result, 1);
}

td_status td_where(td_client *td, td_tensor condition, td_tensor input, td_tensor other, td_tensor *result) {
    const td_argument arguments[] = {tensor_argument(condition), tensor_argument(input),
                                     tensor_argument(other)};
    return td_op(td, "where", arguments, 3, result, 1);
}

td_status td_softmax(td_client *td, td_tensor input, int64_t dim, td_dtype dtype, td_tensor *result) {
    const td_argument arguments[] = {tensor_argument(input), int_argument(dim), dtype_argument(dtype)};
    return td_op(td, "softmax", arguments, 3, result, 1);
}

td_status td_log_softmax(td_client *td, td_tensor input, int64_t dim, td_dtype dtype, td_tensor *result) {
    const td_argument arguments[] = {tensor_argument(input), int_argument(dim), dtype_argument(dtype)};
    return td_op(td, "log_softmax", arguments, 3, result, 1);
}

td_status td_dropout(td_client *td, td_tensor input, double p, bool training, td_tensor *result) {
    const td_argument arguments[] = {tensor_argument(input), float_argument(p), bool_argument(training)};
    return td_op(td, "dropout", arguments, 3, result, 1);
}

td_status td_sum(td_client *td, td_tensor input, td_ints dim, bool keepdim, td_dtype dtype,
                 td_tensor *result) {
    const td_argument arguments[] = {tensor_argument(input), optional_ints_argument(dim),
                                     bool_argument(keepdim), dtype_argument(dtype)};
    return td_op(td, "sum", arguments, 4, result, 1);
}

td_status td_prod(td_client *td, td_tensor input, td_ints dim, bool keepdim, td_dtype dtype,
                  td_tensor *result) {
    const td_argument arguments[] = {tensor_argument(input), optional_ints_argument(dim),
                                     bool_argument(keepdim), dtype_argument(dtype)};
    return td_op(td, "prod", arguments, 4, result, 1);
}

td_status td_mean(td_client *td, td_tensor input, td_ints dim, bool keepdim, td_dtype dtype,
                  td_tensor *result) {
    const td_argument arguments[] = {tensor_argument(input), optional_ints_argument(dim),
                                     bool_argument(keepdim), dtype_argument(dtype)};
    return td_op(td, "mean", arguments, 4, result, 1);
}

td_status td_amax(td_client *td, td_tensor input, td_ints dim, bool keepdim, td_tensor *result) {
    const td_argument arguments[] = {tensor_argument(input), optional_ints_argument(dim),
                                     bool_argument(keepdim)};
    return td_op(td, "amax", arguments, 3, result, 1);
}

td_status td_amin(td_client *td, td_tensor input, td_ints dim, bool keepdim, td_tensor *result) {
    const td_argument arguments[] = {tensor_argument(input), optional_ints_argument(dim),
                                     bool_argument(keepdim)};
    return td_op(td, "amin", arguments, 3, result, 1);
}

td_status td_argmax(td_client *td, td_tensor input, int64_t dim, bool keepdim, td_tensor *result) {
    const td_argument arguments[] = {tensor_argument(input), optional_int_argument(dim),
                                     bool_argument(keepdim)};
    return td_op(td, "argmax", arguments, 3, result, 1);
}

td_status td_argmin(td_client *td, td_tensor input, int64_t dim, bool keepdim, td_tensor *result) {
    const td_argument arguments[] = {tensor_argument(input), optional_int_argument(dim),
                                     bool_argument(keepdim)};
    return td_op(td, "argmin", arguments, 3, result, 1);
}

td_status td_max(td_client *td, td_tensor input, int64_t dim, bool keepdim, td_tensor *values,
                 td_tensor *indices) {
    const td_argument arguments[] = {tensor_argument(input), int_argument(dim), bool_argument(keepdim)};
    td_tensor results[2];
    td_status code = td_op(td, "max", arguments, 3, results, 2);
    *values = results[0];
    *indices = results[1];
    return code;
}

td_status td_min(td_client *td, td_tensor input, int64_t dim, bool keepdim, td_tensor *values,
                 td_tensor *indices) {
    const td_argument arguments[] = {tensor_argument(input), int_argument(dim), bool_argument(keepdim)};
    td_tensor results[2];
    td_status code = td_op(td, "min", arguments, 3, results, 2);
    *values = results[0];
    *indices = results[1];
    return code;
}

td_status td_cast(td_client *td, td_tensor input, td_dtype dtype, td_tensor *result) {
    const td_argument arguments[] = {tensor_argument(input), dtype_argument(dtype)};
    return td_op(td, "cast", arguments, 2, result, 1);
}

td_status td_clone(td_client *td, td_tensor input, td_tensor *result) {
    const td_argument arguments[] = {tensor_argument(input)};
    return td_op(td, "clone", arguments, 1, result, 1);
}

td_status td_detach(td_client *td, td_tensor input, td_tensor *result) {
    const td_argument arguments[] = {tensor_argument(input)};
    return td_op(td, "detach", arguments, 1, result, 1);
}

td_status td_reshape(td_client *td, td_tensor input, td_ints shape, td_tensor *result) {
    const td_argument arguments[] = {tensor_argument(input), ints_argument(shape)};
    return td_op(td, "reshape", arguments, 2, result, 1);
}

td_status td_permute(td_client *td, td_tensor input, td_ints dims, td_tensor *result) {
    const td_argument arguments[] = {tensor_argument(input), ints_argument(dims)};
    return td_op(td, "permute", arguments, 2, result, 1);
}

td_status td_transpose(td_client *td, td_tensor input, int64_t dim0, int64_t dim1, td_tensor *result) {
    const td_argument arguments[] = {tensor_argument(input), int_argument(dim0), int_argument(dim1)};
    return td_op(td, "transpose", arguments, 3, result, 1);
}

td_status td_expand(td_client *td, td_tensor input, td_ints size, td_tensor *result) {
    const td_argument arguments[] = {tensor_argument(input), ints_argument(size)};
    return td_op(td, "expand", arguments, 2, result, 1);
}

td_status td_slice(td_client *td, td_tensor input, int64_t dim, int64_t start, int64_t end, int64_t step,
                   td_tensor *result) {
    const td_argument arguments[] = {tensor_argument(input), int_argument(dim), optional_int_argument(start),
                                     optional_int_argument(end), int_argument(step)};
    return td_op(td, "slice", arguments, 5, result, 1);
}

td_status td_gather(td_client *td, td_tensor input, int64_t dim, td_tensor index, td_tensor *result) {
    const td_argument arguments[] = {tensor_argument(input), int_argument(dim), tensor_argument(index)};
    return td_op(td, "gather", arguments, 3, result, 1);
}

td_status td_index_select(td_client *td, td_tensor input, int64_t dim, td_tensor index, td_tensor *result) {
    const td_argument arguments[] = {tensor_argument(input), int_argument(dim), tensor_argument(index)};
    return td_op(td, "index_select", arguments, 3, result, 1);
}

td_status td_nonzero(td_client *td, td_tensor input, td_tensor *result) {
    const td_argument arguments[] = {tensor_argument(input)};
    return td_op(td, "nonzero", arguments, 1, result, 1);
}

td_status td_matmul(td_client *td, td_tensor input, td_tensor other, td_tensor *result) {
    const td_argument arguments[] = {tensor_argument(input), tensor_argument(other)};
    return td_op(td, "matmul", arguments, 2, result, 1);
}

td_status td_linear(td_client *td, td_tensor input, td_tensor weight, td_tensor bias, td_tensor *result) {
    const td_argument arguments[] = {tensor_argument(input), tensor_argument(weight), tensor_argument(bias)};
    return td_op(td, "linear", arguments, 3, result, 1);
}

td_status td_cross_entropy(td_client *td, td_tensor input, td_tensor target, td_tensor weight,
                           int64_t ignore_index, const char *reduction, double label_smoothing,
                           td_tensor *result) {
    const td_argument arguments[] = {tensor_argument(input), tensor_argument(target), tensor_argument(weight),
                                     int_argument(ignore_index), string_argument(reduction),
                                     float_argument(label_smoothing)};
    return td_op(td, "cross_entropy", arguments, 6, result, 1);
}

td_status td_mse_loss(td_client *td, td_tensor input, td_tensor target, const char *reduction,
                      td_tensor *result) {
    const td_argument arguments[] = {tensor_argument(input), tensor_argument(target),
                                     string_argument(reduction)};
    return td_op(td, "mse_loss", arguments, 3, result, 1);
}

td_status td_assign(td_client *td, td_tensor target, td_tensor value) {
    const td_argument arguments[] = {tensor_argument(target), tensor_argument(value)};
    return td_op(td, "assign", arguments, 2, NULL, 0);
}

td_status td_grad(td_client *td, td_tensor output, td_tensors inputs, td_tensor *gradients, size_t count) {
    const td_argument arguments[] = {tensor_argument(output), tensors_argument(inputs)};
    return td_op(td, "grad", arguments, 2, gradients, count);
}
