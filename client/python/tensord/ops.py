"""A method for each op. Written by scripts/generate-ops from the op table. Do not edit."""

# fmt: off
# ruff: noqa: E501
from collections.abc import Sequence
from typing import NamedTuple

from .arrays import DType
from .session import Session
from .tensor import Operand, Scalar, Tensor


class ValuesIndices(NamedTuple):
    values: Tensor
    indices: Tensor


class Ops:
    """The daemon's ops, with PyTorch's names, arguments and defaults. None of them waits for its result."""

    def __init__(self, session: Session) -> None:
        self._op = session.op

    def full(self, size: int | Sequence[int], fill_value: Scalar, dtype: DType | None = None, *,
             device: str | None = None) -> Tensor:
        """A tensor filled with one number."""
        return self._op("full", [size, fill_value, dtype], 1, device)[0]

    def zeros(self, size: int | Sequence[int], dtype: DType | None = None, *,
              device: str | None = None) -> Tensor:
        """A tensor of zeros."""
        return self._op("zeros", [size, dtype], 1, device)[0]

    def ones(self, size: int | Sequence[int], dtype: DType | None = None, *,
             device: str | None = None) -> Tensor:
        """A tensor of ones."""
        return self._op("ones", [size, dtype], 1, device)[0]

    def arange(self, start: Scalar, end: Scalar | None = None, step: Scalar = 1, dtype: DType | None = None,
               *, device: str | None = None) -> Tensor:
        """The numbers from start up to but not including end; without end, from 0 to start."""
        return self._op("arange", [start, end, step, dtype], 1, device)[0]

    def rand(self, size: int | Sequence[int], dtype: DType | None = None, *,
             device: str | None = None) -> Tensor:
        """Random numbers, uniform in [0, 1)."""
        return self._op("rand", [size, dtype], 1, device)[0]

    def randn(self, size: int | Sequence[int], dtype: DType | None = None, *,
              device: str | None = None) -> Tensor:
        """Random numbers from the standard normal distribution."""
        return self._op("randn", [size, dtype], 1, device)[0]

    def add(self, input: Operand, other: Operand, alpha: Scalar = 1) -> Tensor:
        """input + alpha * other."""
        return self._op("add", [input, other, alpha], 1)[0]

    def sub(self, input: Operand, other: Operand, alpha: Scalar = 1) -> Tensor:
        """input - alpha * other."""
        return self._op("sub", [input, other, alpha], 1)[0]

    def div(self, input: Operand, other: Operand) -> Tensor:
        """The true quotient; integers give float32."""
        return self._op("div", [input, other], 1)[0]

    def mul(self, input: Operand, other: Operand) -> Tensor:
        """The product."""
        return self._op("mul", [input, other], 1)[0]

    def neg(self, input: Operand) -> Tensor:
        """The negation."""
        return self._op("neg", [input], 1)[0]

    def abs(self, input: Operand) -> Tensor:
        """The absolute value."""
        return self._op("abs", [input], 1)[0]

    def sign(self, input: Operand) -> Tensor:
        """-1, 0 or 1, by the sign."""
        return self._op("sign", [input], 1)[0]

    def maximum(self, input: Operand, other: Operand) -> Tensor:
        """The larger of the two; NaN wins."""
        return self._op("maximum", [input, other], 1)[0]

    def minimum(self, input: Operand, other: Operand) -> Tensor:
        """The smaller of the two; NaN wins."""
        return self._op("minimum", [input, other], 1)[0]

    def sqrt(self, input: Operand) -> Tensor:
        """The square root."""
        return self._op("sqrt", [input], 1)[0]

    def exp(self, input: Operand) -> Tensor:
        """The exponential."""
        return self._op("exp", [input], 1)[0]

    def log(self, input: Operand) -> Tensor:
        """The natural logarithm."""
        return self._op("log", [input], 1)[0]

    def cos(self, input: Operand) -> Tensor:
        """The cosine."""
        return self._op("cos", [input], 1)[0]

    def sin(self, input: Operand) -> Tensor:
        """The sine."""
        return self._op("sin", [input], 1)[0]

    def tanh(self, input: Operand) -> Tensor:
        """The hyperbolic tangent."""
        return self._op("tanh", [input], 1)[0]

    def relu(self, input: Operand) -> Tensor:
        """The input where it is positive, else 0."""
        return self._op("relu", [input], 1)[0]

    def sigmoid(self, input: Operand) -> Tensor:
        """1 / (1 + exp(-input))."""
        return self._op("sigmoid", [input], 1)[0]

    def eq(self, input: Operand, other: Operand) -> Tensor:
        """Whether input == other."""
        return self._op("eq", [input, other], 1)[0]

    def ne(self, input: Operand, other: Operand) -> Tensor:
        """Whether input != other."""
        return self._op("ne", [input, other], 1)[0]

    def lt(self, input: Operand, other: Operand) -> Tensor:
        """Whether input < other."""
        return self._op("lt", [input, other], 1)[0]

    def le(self, input: Operand, other: Operand) -> Tensor:
        """Whether input <= other."""
        return self._op("le", [input, other], 1)[0]

    def gt(self, input: Operand, other: Operand) -> Tensor:
        """Whether input > other."""
        return self._op("gt", [input, other], 1)[0]

    def ge(self, input: Operand, other: Operand) -> Tensor:
        """Whether input >= other."""
        return self._op("ge", [input, other], 1)[0]

    def isnan(self, input: Operand) -> Tensor:
        """Whether an element is NaN."""
        return self._op("isnan", [input], 1)[0]

    def isfinite(self, input: Operand) -> Tensor:
        """Whether an element is neither infinite nor NaN."""
        return self._op("isfinite", [input], 1)[0]

    def logical_and(self, input: Operand, other: Operand) -> Tensor:
        """Whether both are non-zero."""
        return self._op("logical_and", [input, other], 1)[0]

    def logical_or(self, input: Operand, other: Operand) -> Tensor:
        """Whether either is non-zero."""
        return self._op("logical_or", [input, other], 1)[0]

    def logical_not(self, input: Operand) -> Tensor:
        """Whether an element is zero."""
        return self._op("logical_not", [input], 1)[0]

    def where(self, condition: Operand, input: Operand, other: Operand) -> Tensor:
        """input where the condition holds, else other."""
        return self._op("where", [condition, input, other], 1)[0]

    def softmax(self, input: Operand, dim: int, dtype: DType | None = None) -> Tensor:
        """exp(input), scaled to sum to 1 along dim."""
        return self._op("softmax", [input, dim, dtype], 1)[0]

    def log_softmax(self, input: Operand, dim: int, dtype: DType | None = None) -> Tensor:
        """The logarithm of softmax, computed without overflow."""
        return self._op("log_softmax", [input, dim, dtype], 1)[0]

    def dropout(self, input: Operand, p: float = 0.5, training: bool = True) -> Tensor:
        """While training, zeroes each element with probability p and divides the others by 1 - p."""
        return self._op("dropout", [input, p, training], 1)[0]

    def sum(self, input: Operand, dim: int | Sequence[int] | None = None, keepdim: bool = False,
            dtype: DType | None = None) -> Tensor:
        """The sum over dim, or over everything. Integers and bools sum as int64."""
        return self._op("sum", [input, dim, keepdim, dtype], 1)[0]

    def prod(self, input: Operand, dim: int | Sequence[int] | None = None, keepdim: bool = False,
             dtype: DType | None = None) -> Tensor:
        """The product over dim, or over everything."""
        return self._op("prod", [input, dim, keepdim, dtype], 1)[0]

    def mean(self, input: Operand, dim: int | Sequence[int] | None = None, keepdim: bool = False,
             dtype: DType | None = None) -> Tensor:
        """The mean over dim, or over everything."""
        return self._op("mean", [input, dim, keepdim, dtype], 1)[0]

    def amax(self, input: Operand, dim: int | Sequence[int] | None = None, keepdim: bool = False) -> Tensor:
        """The largest element; NaN wins, and ties share the gradient."""
        return self._op("amax", [input, dim, keepdim], 1)[0]

    def amin(self, input: Operand, dim: int | Sequence[int] | None = None, keepdim: bool = False) -> Tensor:
        """The smallest element; NaN wins, and ties share the gradient."""
        return self._op("amin", [input, dim, keepdim], 1)[0]

    def argmax(self, input: Operand, dim: int | None = None, keepdim: bool = False) -> Tensor:
        """The lowest index of the largest element, or of a NaN."""
        return self._op("argmax", [input, dim, keepdim], 1)[0]

    def argmin(self, input: Operand, dim: int | None = None, keepdim: bool = False) -> Tensor:
        """The lowest index of the smallest element, or of a NaN."""
        return self._op("argmin", [input, dim, keepdim], 1)[0]

    def max(self, input: Operand, dim: int, keepdim: bool = False) -> ValuesIndices:
        """The largest elements along dim, and their lowest indices."""
        return ValuesIndices(*self._op("max", [input, dim, keepdim], 2))

    def min(self, input: Operand, dim: int, keepdim: bool = False) -> ValuesIndices:
        """The smallest elements along dim, and their lowest indices."""
        return ValuesIndices(*self._op("min", [input, dim, keepdim], 2))

    def cast(self, input: Operand, dtype: DType) -> Tensor:
        """The elements converted to a dtype."""
        return self._op("cast", [input, dtype], 1)[0]

    def clone(self, input: Operand) -> Tensor:
        """The same elements as a tensor of its own."""
        return self._op("clone", [input], 1)[0]

    def detach(self, input: Operand) -> Tensor:
        """The same elements, through which no gradient flows."""
        return self._op("detach", [input], 1)[0]

    def reshape(self, input: Operand, shape: int | Sequence[int]) -> Tensor:
        """The same elements in another shape; one size may be -1."""
        return self._op("reshape", [input, shape], 1)[0]

    def permute(self, input: Operand, dims: int | Sequence[int]) -> Tensor:
        """The dimensions in another order."""
        return self._op("permute", [input, dims], 1)[0]

    def transpose(self, input: Operand, dim0: int, dim1: int) -> Tensor:
        """Two dimensions swapped."""
        return self._op("transpose", [input, dim0, dim1], 1)[0]

    def expand(self, input: Operand, size: int | Sequence[int]) -> Tensor:
        """The input broadcast to a shape; -1 keeps a size."""
        return self._op("expand", [input, size], 1)[0]

    def slice(self, input: Operand, dim: int = 0, start: int | None = None, end: int | None = None,
              step: int = 1) -> Tensor:
        """input[start:end:step] along dim."""
        return self._op("slice", [input, dim, start, end, step], 1)[0]

    def gather(self, input: Operand, dim: int, index: Operand) -> Tensor:
        """The element that each index picks along dim. It has no gradient."""
        return self._op("gather", [input, dim, index], 1)[0]

    def index_select(self, input: Operand, dim: int, index: Operand) -> Tensor:
        """The slices along dim that a list of indices picks. It has no gradient."""
        return self._op("index_select", [input, dim, index], 1)[0]

    def nonzero(self, input: Operand) -> Tensor:
        """The coordinates of the non-zero elements, a row for each. It is sized by data."""
        return self._op("nonzero", [input], 1)[0]

    def matmul(self, input: Operand, other: Operand) -> Tensor:
        """The matrix product, batched and broadcast over leading dimensions."""
        return self._op("matmul", [input, other], 1)[0]

    def linear(self, input: Operand, weight: Operand, bias: Operand | None = None) -> Tensor:
        """input times the transpose of weight, plus bias."""
        return self._op("linear", [input, weight, bias], 1)[0]

    def cross_entropy(self, input: Operand, target: Operand, weight: Operand | None = None,
                      ignore_index: int = -100, reduction: str = 'mean',
                      label_smoothing: float = 0.0) -> Tensor:
        """The cross-entropy between logits and class indices or probabilities."""
        return self._op("cross_entropy", [input, target, weight, ignore_index, reduction, label_smoothing], 1)[0]

    def mse_loss(self, input: Operand, target: Operand, reduction: str = 'mean') -> Tensor:
        """The squared difference."""
        return self._op("mse_loss", [input, target, reduction], 1)[0]

    def assign(self, target: Operand, value: Operand) -> None:
        """Overwrites target with value, broadcast and converted. Tensors computed from target earlier do not
        change."""
        self._op("assign", [target, value], 0)

    def grad(self, output: Operand, inputs: Sequence[Operand]) -> list[Tensor]:
        """Within a program: the gradient of a one-element output with respect to each input."""
        return self._op("grad", [output, inputs], None)
