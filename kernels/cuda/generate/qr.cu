// Householder QR of column-major matrices of T, with LAPACK's conventions. A block has a matrix to itself,
// and its warps share the columns. Reflector j is I - factors[j] v v^T, where v is 0 above row j, 1 there,
// and below it what is left in column j.

struct parameter {
    uint32_t first_block;
    int32_t blocks, rows, columns, q_columns;
    int64_t batch;
    T *a, *q, *factors;
};

constexpr int WARPS = BLOCK_THREADS / 32;

FUNCTION T warp_sum(T value) {
    EACH(level, 5) value += __shfl_xor_sync(~0U, value, 1 << level);
    return value;
}

// One warp turns x[0..length) into a diagonal element of R and the rest of v, and gives the factor.
// The squares are scaled, so that they neither overflow nor vanish.
FUNCTION T make_reflector(T *x, int length) {
    int lane = threadIdx.x % 32;
    T head = x[0], largest = 0, squares = 0;
    for (int i = 1 + lane; i < length; i += 32)
        largest = floating_maximum<T>(largest, fabs(x[i]));
    EACH(level, 5) largest = floating_maximum<T>(largest, __shfl_xor_sync(~0U, largest, 1 << level));
    if (largest == 0)
        return 0;
    for (int i = 1 + lane; i < length; i += 32)
        squares += (x[i] / largest) * (x[i] / largest);
    T diagonal = -copysign(hypot(head, largest * sqrt(warp_sum(squares))), head);
    for (int i = 1 + lane; i < length; i += 32)
        x[i] /= head - diagonal;
    if (lane == 0)
        x[0] = diagonal;
    return (diagonal - head) / diagonal;
}

// One warp reflects x[0..length).
FUNCTION void reflect(const T *v, T factor, T *x, int length) {
    int lane = threadIdx.x % 32;
    T product = 0;
    for (int i = lane; i < length; i += 32)
        product += i ? v[i] * x[i] : x[0];
    product = factor * warp_sum(product);
    for (int i = lane; i < length; i += 32)
        x[i] -= i ? v[i] * product : product;
    __syncwarp();
}

// In round j, reflector j - 1 is applied, and the warp that has column j goes on to make the next one.
FUNCTION void factor_matrix(const parameter &p, T *a, T *factors) {
    for (int j = 0; j < p.columns; j++) {
        for (int column = j + threadIdx.x / 32; column < p.columns; column += WARPS) {
            T *x = a + column * p.rows + j;
            if (j > 0)
                reflect(a + (j - 1) * (p.rows + 1), factors[j - 1], x - 1, p.rows - j + 1);
            if (column == j)
                factors[j] = make_reflector(x, p.rows - j);
        }
        __syncthreads();
    }
}

// Each column is the identity's, through the reflectors that reach it, from the last to the first.
FUNCTION void form_q(const parameter &p, const T *a, const T *factors, T *q) {
    for (int column = threadIdx.x / 32; column < p.q_columns; column += WARPS) {
        T *x = q + column * p.rows;
        for (int i = threadIdx.x % 32; i < p.rows; i += 32)
            x[i] = i == column;
        __syncwarp();
        for (int j = min(column, p.columns - 1); j >= 0; j--)
            reflect(a + j * (p.rows + 1), factors[j], x + j, p.rows - j);
    }
}

ENTRY(parameter) {
    int64_t block = p.first_block + blockIdx.x;
    T *factors = p.factors + block * p.columns;
    for (int64_t index = block; index < p.batch; index += p.blocks) {
        T *a = p.a + index * p.rows * p.columns;
        factor_matrix(p, a, factors);
        form_q(p, a, factors, p.q + index * p.rows * p.q_columns);
        __syncthreads();
    }
}
