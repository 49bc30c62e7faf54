// A function for each op; tensord.h includes this. docs/ops.md gives PyTorch's defaults.
// Written by scripts/generate-ops from the op table. Do not edit.
// clang-format off
#ifndef TENSORD_OPS_H
#define TENSORD_OPS_H

#include "tensord.h"

#ifdef __cplusplus
extern "C" {
#endif

// ---- Pointwise ----

// The product.
td_status td_mul(td_client *td, td_tensor input, td_tensor other, td_tensor *result);

// The negation.
td_status td_neg(td_client *td, td_tensor input, td_tensor *result);

// The absolute value.
td_status td_abs(td_client *td, td_tensor input, td_tensor *result);

// -1, 0 or 1, by the sign.
td_status td_sign(td_client *td, td_tensor input, td_tensor *result);

// The larger of the two; NaN wins.
td_status td_maximum(td_client *td, td_tensor input, td_tensor other, td_tensor *result);

// The smaller of the two; NaN wins.
td_status td_minimum(td_client *td, td_tensor input, td_tensor other, td_tensor *result);

// The square root.
td_status td_sqrt(td_client *td, td_tensor input, td_tensor *result);

// The exponential.
td_status td_exp(td_client *td, td_tensor input, td_tensor *result);

// The natural logarithm.
td_status td_log(td_client *td, td_tensor input, td_tensor *result);

// The cosine.
td_status td_cos(td_client *td, td_tensor input, td_tensor *result);

// The sine.
td_status td_sin(td_client *td, td_tensor input, td_tensor *result);

// The hyperbolic tangent.
td_status td_tanh(td_client *td, td_tensor input, td_tensor *result);

// The input where it is positive, else 0.
td_status td_relu(td_client *td, td_tensor input, td_tensor *result);

// 1 / (1 + exp(-input)).
td_status td_sigmoid(td_client *td, td_tensor input, td_tensor *result);

// Whether input == other.
td_status td_eq(td_client *td, td_tensor input, td_tensor other, td_tensor *result);

// Whether input != other.
td_status td_ne(td_client *td, td_tensor input, td_tensor other, td_tensor *result);

// Whether input < other.
td_status td_lt(td_client *td, td_tensor input, td_tensor other, td_tensor *result);

// Whether input <= other.
td_status td_le(td_client *td, td_tensor input, td_tensor other, td_tensor *result);

// Whether input > other.
td_status td_gt(td_client *td, td_tensor input, td_tensor other, td_tensor *result);

// Whether input >= other.
td_status td_ge(td_client *td, td_tensor input, td_tensor other, td_tensor *result);

// Whether an element is NaN.
td_status td_isnan(td_client *td, td_tensor input, td_tensor *result);

// Whether an element is neither infinite nor NaN.
td_status td_isfinite(td_client *td, td_tensor input, td_tensor *result);

// Whether both are non-zero.
td_status td_logical_and(td_client *td, td_tensor input, td_tensor other, td_tensor *result);

// Whether either is non-zero.
td_status td_logical_or(td_client *td, td_tensor input, td_tensor other, td_tensor *result);

// Whether an element is zero.
td_status td_logical_not(td_client *td, td_tensor input, td_tensor *result);

// input where the condition holds, else other.
td_status td_where(td_client *td, td_tensor condition, td_tensor input, td_tensor other, td_tensor *result);

// input + alpha * other.
td_status td_add(td_client *td, td_tensor input, td_tensor other, td_tensor alpha, td_tensor *result);

// input - alpha * other.
td_status td_sub(td_client *td, td_tensor input, td_tensor other, td_tensor alpha, td_tensor *result);

// The quotient.
td_status td_div(td_client *td, td_tensor input, td_tensor other, td_tensor *result);

// ---- Creation ----

// One value throughout.
td_status td_full(td_client *td, td_ints size, td_tensor fill_value, td_dtype dtype, td_tensor *result);

// Zeros.
td_status td_zeros(td_client *td, td_ints size, td_dtype dtype, td_tensor *result);

// Ones.
td_status td_ones(td_client *td, td_ints size, td_dtype dtype, td_tensor *result);

// Evenly spaced values.
td_status td_arange(td_client *td, td_tensor start, td_tensor end, td_tensor step, td_dtype dtype,
                    td_tensor *result);

// Uniform on [0, 1).
td_status td_rand(td_client *td, td_ints size, td_dtype dtype, td_tensor *result);

// Standard normal.
td_status td_randn(td_client *td, td_ints size, td_dtype dtype, td_tensor *result);

// ---- Movement ----

// The input in another dtype.
td_status td_cast(td_client *td, td_tensor input, td_dtype dtype, td_tensor *result);

// A copy.
td_status td_clone(td_client *td, td_tensor input, td_tensor *result);

// The input, with no gradient.
td_status td_detach(td_client *td, td_tensor input, td_tensor *result);

// The same elements in another shape.
td_status td_reshape(td_client *td, td_tensor input, td_ints shape, td_tensor *result);

// The dimensions in another order.
td_status td_permute(td_client *td, td_tensor input, td_ints dims, td_tensor *result);

// Two dimensions swapped.
td_status td_transpose(td_client *td, td_tensor input, int64_t dim0, int64_t dim1, td_tensor *result);

// The input, broadcast.
td_status td_expand(td_client *td, td_tensor input, td_ints size, td_tensor *result);

// A range along a dimension.
td_status td_slice(td_client *td, td_tensor input, int64_t dim, int64_t start, int64_t end, int64_t step,
                   td_tensor *result);

// Changes the target.
td_status td_assign(td_client *td, td_tensor target, td_tensor value);

// ---- Reduction ----

// The sum.
td_status td_sum(td_client *td, td_tensor input, td_ints dim, bool keepdim, td_dtype dtype,
                 td_tensor *result);

// The mean.
td_status td_mean(td_client *td, td_tensor input, td_ints dim, bool keepdim, td_dtype dtype,
                  td_tensor *result);

// The largest.
td_status td_amax(td_client *td, td_tensor input, td_ints dim, bool keepdim, td_tensor *result);

// The smallest.
td_status td_amin(td_client *td, td_tensor input, td_ints dim, bool keepdim, td_tensor *result);

// The index of the largest.
td_status td_argmax(td_client *td, td_tensor input, int64_t dim, bool keepdim, td_tensor *result);

// The largest and its index.
td_status td_max(td_client *td, td_tensor input, int64_t dim, bool keepdim, td_tensor *values,
                 td_tensor *indices);

// ---- Indexing ----

// Elements picked along a dimension.
td_status td_gather(td_client *td, td_tensor input, int64_t dim, td_tensor index, td_tensor *result);

// Slices picked along a dimension.
td_status td_index_select(td_client *td, td_tensor input, int64_t dim, td_tensor index, td_tensor *result);

// The indices of the non-zero elements.
td_status td_nonzero(td_client *td, td_tensor input, td_tensor *result);

// ---- Linear algebra ----

// The matrix product.
td_status td_matmul(td_client *td, td_tensor input, td_tensor other, td_tensor *result);

// input @ weight.T + bias.
td_status td_linear(td_client *td, td_tensor input, td_tensor weight, td_tensor bias, td_tensor *result);

// ---- Layers ----

// Zeroes elements at random.
td_status td_dropout(td_client *td, td_tensor input, double p, bool training, td_tensor *result);

// The softmax.
td_status td_softmax(td_client *td, td_tensor input, int64_t dim, td_tensor *result);

// Its logarithm.
td_status td_log_softmax(td_client *td, td_tensor input, int64_t dim, td_tensor *result);

// ---- Losses ----

// The cross-entropy.
td_status td_cross_entropy(td_client *td, td_tensor input, td_tensor target, td_tensor weight,
                           int64_t ignore_index, const char *reduction, double label_smoothing,
                           td_tensor *result);

// The squared error.
td_status td_mse_loss(td_client *td, td_tensor input, td_tensor target, const char *reduction,
                      td_tensor *result);

// ---- Gradients ----

// Gradients, while recording.
td_status td_grad(td_client *td, td_tensor output, td_tensors inputs, td_tensor *gradients, size_t count);

#ifdef __cplusplus
}
#endif

#endif
