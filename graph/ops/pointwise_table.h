// The pointwise ops. An entry is all there is to one: both backends and autodiff are made from it.
//
// POINTWISE(name, arity, typing, floating formula, integer formula, parameters, summary, gradients...)
//
// A formula is an expression in a, b and c that is both C (with <tgmath.h>) and CUDA C++. T is the
// operands' register type, and U its unsigned twin. It may call scalar_math.h, and must not trap on
// any value. NONE stands where the typing rules the case out.
// A gradient, one for each operand, is a graph formula (graph/formula.h) in a, b, c, the result y and
// its gradient g; NULL if none flows. An op without a summary is for the daemon's own use.
//
// The includer defines POINTWISE.
// clang-format off

POINTWISE(plus, 2, PROMOTED, a + b, (T)((U)a + (U)b), BINARY, NULL, "g", "g")
POINTWISE(minus, 2, NUMERIC, a - b, (T)((U)a - (U)b), BINARY, NULL, "g", "-g")
POINTWISE(mul, 2, PROMOTED, a * b, (T)((U)a * (U)b), BINARY, "The product.", "g * b", "g * a")
POINTWISE(divide, 2, FLOATING, a / b, NONE, BINARY, NULL, "g / b", "-g * (y / b)")
POINTWISE(quotient, 2, INTEGRAL, NONE, b == 0 ? 0 : b == -1 ? (T)(0 - (U)a) : a / b, BINARY, NULL, NULL)
POINTWISE(power, 2, FLOATING, pow(a, b), NONE, BINARY, NULL,
          "where(b == 0, 0, g * b * power(a, b - 1))", "where(a == 0 & b >= 0, 0, g * y * log(a))")
POINTWISE(neg, 1, NUMERIC, -a, (T)(0 - (U)a), UNARY, "The negation.", "-g")
POINTWISE(abs, 1, NUMERIC, fabs(a), a < 0 ? (T)(0 - (U)a) : a, UNARY, "The absolute value.", "g * sign(a)")
POINTWISE(sign, 1, PROMOTED, (T)((a > 0) - (a < 0)), (a > 0) - (a < 0), UNARY, "-1, 0 or 1, by the sign.", NULL)
POINTWISE(maximum, 2, PROMOTED, (a > b) | (a != a) ? a : b, a > b ? a : b, BINARY, "The larger of the two; NaN wins.",
          "where(a == b, g / 2, where(a < b, 0, g))", "where(a == b, g / 2, where(a > b, 0, g))")
POINTWISE(minimum, 2, PROMOTED, (a < b) | (a != a) ? a : b, a < b ? a : b, BINARY, "The smaller of the two; NaN wins.",
          "where(a == b, g / 2, where(a > b, 0, g))", "where(a == b, g / 2, where(a < b, 0, g))")

POINTWISE(sqrt, 1, FLOATING, sqrt(a), NONE, UNARY, "The square root.", "g / (2 * y)")
POINTWISE(exp, 1, FLOATING, exp(a), NONE, UNARY, "The exponential.", "g * y")
POINTWISE(log, 1, FLOATING, log(a), NONE, UNARY, "The natural logarithm.", "g / a")
POINTWISE(cos, 1, FLOATING, cos(a), NONE, UNARY, "The cosine.", "-g * sin(a)")
POINTWISE(sin, 1, FLOATING, sin(a), NONE, UNARY, "The sine.", "g * cos(a)")
POINTWISE(tanh, 1, FLOATING, tanh(a), NONE, UNARY, "The hyperbolic tangent.", "g * (1 - y * y)")

POINTWISE(relu, 1, NUMERIC, a < 0 ? 0 : a, a < 0 ? 0 : a, UNARY, "The input where it is positive, else 0.",
          "where(y <= 0, 0, g)")
POINTWISE(sigmoid, 1, FLOATING, 1 / (1 + exp(-a)), NONE, UNARY, "1 / (1 + exp(-input)).", "g * y * (1 - y)")

POINTWISE(eq, 2, PREDICATE, a == b, a == b, BINARY, "Whether input == other.", NULL)
POINTWISE(ne, 2, PREDICATE, a != b, a != b, BINARY, "Whether input != other.", NULL)
POINTWISE(lt, 2, PREDICATE, a < b, a < b, BINARY, "Whether input < other.", NULL)
POINTWISE(le, 2, PREDICATE, a <= b, a <= b, BINARY, "Whether input <= other.", NULL)
POINTWISE(gt, 2, PREDICATE, a > b, a > b, BINARY, "Whether input > other.", NULL)
POINTWISE(ge, 2, PREDICATE, a >= b, a >= b, BINARY, "Whether input >= other.", NULL)
POINTWISE(isnan, 1, PREDICATE, a != a, 0, UNARY, "Whether an element is NaN.", NULL)
POINTWISE(isfinite, 1, PREDICATE, a - a == 0, 1, UNARY, "Whether an element is neither infinite nor NaN.", NULL)
POINTWISE(logical_and, 2, LOGICAL, NONE, a & b, BINARY, "Whether both are non-zero.", NULL)
POINTWISE(logical_or, 2, LOGICAL, NONE, a | b, BINARY, "Whether either is non-zero.", NULL)
POINTWISE(logical_not, 1, LOGICAL, NONE, a ^ 1, UNARY, "Whether an element is zero.", NULL)
POINTWISE(where, 3, SELECT, a ? b : c, a ? b : c, "Tensor condition, Tensor input, Tensor other",
          "input where the condition holds, else other.", NULL, "where(a, g, 0)", "where(a, 0, g)")

POINTWISE(high_bits, 2, INTEGRAL, NONE, (T)((U)a >> ((8 * sizeof(T) - (U)b) & (8 * sizeof(T) - 1))), BINARY, NULL, NULL)
POINTWISE(shuffled, 3, INTEGRAL, NONE, (T)shuffled_index(a, b, c), "Tensor index, Tensor size, Tensor key", NULL, NULL)
