// A function for each op; tensord.h includes this. docs/ops.md gives PyTorch's defaults.
// Written by scripts/generate-ops from the op table. Do not edit.
// clang-format off
#ifndef TENSORD_OPS_H
#define TENSORD_OPS_H

#include "tensord.h"

#ifdef __cplusplus
extern "C" {
#endif

// ---- Create ----

// A tensor filled with one number.
td_status td_full(td_client *td, td_ints size, td_tensor fill_value, td_dtype dtype, td_tensor *result);

// A tensor of zeros.
td_status td_zeros(td_client *td, td_ints size, td_dtype dtype, td_tensor *result);

// A tensor of ones.
td_status td_ones(td_client *td, td_ints size, td_dtype dtype, td_tensor *result);

// The numbers from start up to but not including end; without end, from 0 to start.
td_status td_arange(td_client *td, td_tensor start, td_tensor end, td_tensor step, td_dtype dtype,
                    td_tensor *result);

// Random numbers, uniform in [0, 1).
td_status td_rand(td_client *td, td_ints size, td_dtype dtype, td_tensor *result);

// Random numbers from the standard normal distribution.
td_status td_randn(td_client *td, td_ints size, td_dtype dtype, td_tensor *result);

// ---- Arithmetic ----

// input + alpha * other.
td_status td_add(td_client *td, td_tensor input, td_tensor other, td_tensor alpha, td_tensor *result);

// input - alpha * other.
td_status td_sub(td_client *td, td_tensor input, td_tensor other, td_tensor alpha, td_tensor *result);

// The true quotient; integers give float32.
td_status td_div(td_client *td, td_tensor input, td_tensor other, td_tensor *result);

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

// ---- Activation ----

// exp(input), scaled to sum to 1 along dim.
td_status td_softmax(td_client *td, td_tensor input, int64_t dim, td_dtype dtype, td_tensor *result);

// The logarithm of softmax, computed without overflow.
td_status td_log_softmax(td_client *td, td_tensor input, int64_t dim, td_dtype dtype, td_tensor *result);

// While training, zeroes each element with probability p and divides the others by 1 - p.
td_status td_dropout(td_client *td, td_tensor input, double p, bool training, td_tensor *result);

// ---- Reduce ----

// The sum over dim, or over everything. Integers and bools sum as int64.
td_status td_sum(td_client *td, td_tensor input, td_ints dim, bool keepdim, td_dtype dtype,
                 td_tensor *result);

// The product over dim, or over everything.
td_status td_prod(td_client *td, td_tensor input, td_ints dim, bool keepdim, td_dtype dtype,
                  td_tensor *result);

// The mean over dim, or over everything.
td_status td_mean(td_client *td, td_tensor input, td_ints dim, bool keepdim, td_dtype dtype,
                  td_tensor *result);

// The largest element; NaN wins, and ties share the gradient.
td_status td_amax(td_client *td, td_tensor input, td_ints dim, bool keepdim, td_tensor *result);

// The smallest element; NaN wins, and ties share the gradient.
td_status td_amin(td_client *td, td_tensor input, td_ints dim, bool keepdim, td_tensor *result);

// The lowest index of the largest element, or of a NaN.
td_status td_argmax(td_client *td, td_tensor input, int64_t dim, bool keepdim, td_tensor *result);

// The lowest index of the smallest element, or of a NaN.
td_status td_argmin(td_client *td, td_tensor input, int64_t dim, bool keepdim, td_tensor *result);

// The largest elements along dim, and their lowest indices.
td_status td_max(td_client *td, td_tensor input, int64_t dim, bool keepdim, td_tensor *values,
                 td_tensor *indices);

// The smallest elements along dim, and their lowest indices.
td_status td_min(td_client *td, td_tensor input, int64_t dim, bool keepdim, td_tensor *values,
                 td_tensor *indices);

// ---- Move ----

// The elements converted to a dtype.
td_status td_cast(td_client *td, td_tensor input, td_dtype dtype, td_tensor *result);

// The same elements as a tensor of its own.
td_status td_clone(td_client *td, td_tensor input, td_tensor *result);

// The same elements, through which no gradient flows.
td_status td_detach(td_client *td, td_tensor input, td_tensor *result);

// The same elements in another shape; one size may be -1.
td_status td_reshape(td_client *td, td_tensor input, td_ints shape, td_tensor *result);

// The dimensions in another order.
td_status td_permute(td_client *td, td_tensor input, td_ints dims, td_tensor *result);

// Two dimensions swapped.
td_status td_transpose(td_client *td, td_tensor input, int64_t dim0, int64_t dim1, td_tensor *result);

// The input broadcast to a shape; -1 keeps a size.
td_status td_expand(td_client *td, td_tensor input, td_ints size, td_tensor *result);

// input[start:end:step] along dim.
td_status td_slice(td_client *td, td_tensor input, int64_t dim, int64_t start, int64_t end, int64_t step,
                   td_tensor *result);

// ---- Index ----

// The element that each index picks along dim. It has no gradient.
td_status td_gather(td_client *td, td_tensor input, int64_t dim, td_tensor index, td_tensor *result);

// The slices along dim that a list of indices picks. It has no gradient.
td_status td_index_select(td_client *td, td_tensor input, int64_t dim, td_tensor index, td_tensor *result);

// The coordinates of the non-zero elements, a row for each. It is sized by data.
td_status td_nonzero(td_client *td, td_tensor input, td_tensor *result);

// ---- Linalg ----

// The matrix product, batched and broadcast over leading dimensions.
td_status td_matmul(td_client *td, td_tensor input, td_tensor other, td_tensor *result);

// input times the transpose of weight, plus bias.
td_status td_linear(td_client *td, td_tensor input, td_tensor weight, td_tensor bias, td_tensor *result);

// ---- Loss ----

// The cross-entropy between logits and class indices or probabilities.
td_status td_cross_entropy(td_client *td, td_tensor input, td_tensor target, td_tensor weight,
                           int64_t ignore_index, const char *reduction, double label_smoothing,
                           td_tensor *result);

// The squared difference.
td_status td_mse_loss(td_client *td, td_tensor input, td_tensor target, const char *reduction,
                      td_tensor *result);

// ---- Program ----

// Overwrites target with value, broadcast and converted. Tensors computed from target earlier do not change.
td_status td_assign(td_client *td, td_tensor target, td_tensor value);

// Within a program: the gradient of a one-element output with respect to each input.
td_status td_grad(td_client *td, td_tensor output, td_tensors inputs, td_tensor *gradients, size_t count);

#ifdef __cplusplus
}
#endif

#endif
