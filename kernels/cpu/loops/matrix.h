// The matrix loops for one type. The including file defines Real, and LOOPS_NAME for their table.
//
// A product keeps a few rows of a few vectors of the result in registers. It broadcasts the left factor's
// elements from where they lie, and loads vectors from a panel of the right factor's columns.
#include "kernels/cpu/loops/define.h"

#include <string.h>

#if defined __AVX512F__
enum { VECTOR_BYTES = 64, PANEL_VECTORS = 4 }; // It has twice the registers of the others.
#elif defined __AVX2__
enum { VECTOR_BYTES = 32, PANEL_VECTORS = 2 };
#else
enum { VECTOR_BYTES = 16, PANEL_VECTORS = 2 };
#endif

enum {
    WIDTH = VECTOR_BYTES / sizeof(Real),
    PANEL_COLUMNS = PANEL_VECTORS * WIDTH,
    ROWS_MAX = 8,
    DEPTH_STEP = 512,
    LEFT_STRIDE = DEPTH_STEP + LANES, // Not a power of two, so that rows fall in different sets of the cache.
    NEAR_BYTES = 512,                 // Lines no further apart than this are as good as packed.
};

typedef Real vector __attribute__((vector_size(VECTOR_BYTES), aligned(sizeof(Real))));

struct packed {
    Real panel[DEPTH_STEP * PANEL_COLUMNS], edge[ROWS_MAX * PANEL_COLUMNS];
    Real left[PRODUCT_ROWS_MAX * LEFT_STRIDE];
};
_Static_assert(sizeof(struct packed) <= PRODUCT_SCRATCH_BYTES, "the packed factors fit the scratch");

#define UNROLLED(index, count) \
    _Pragma("GCC unroll 16") for (ptrdiff_t index = 0; (index) < (count); (index)++)

static struct strided_matrix from_element(struct strided_matrix matrix, ptrdiff_t row, ptrdiff_t column) {
    matrix.data = (Real *)matrix.data + row * matrix.row_stride + column * matrix.column_stride;
    return matrix;
}

// --- Packing ---

// Each perfect shuffle turns an element's number by one bit, until its row and column have changed places.
SCALAR_FUNCTION void transpose_square(Real *to, ptrdiff_t to_stride, const Real *from, ptrdiff_t stride) {
    enum { HALF = WIDTH * WIDTH / 2, SHUFFLES = __builtin_ctz(WIDTH) };
    _Alignas(VECTOR_BYTES) Real squares[2][WIDTH * WIDTH];
    UNROLLED(i, WIDTH) {
        ((vector *)squares[0])[i] = *(const vector *)(from + i * stride);
    }
    UNROLLED(shuffle, SHUFFLES) {
        EACH_LANE(i, HALF) {
            squares[1 - shuffle % 2][2 * i] = squares[shuffle % 2][i];
            squares[1 - shuffle % 2][2 * i + 1] = squares[shuffle % 2][HALF + i];
        }
    }
    UNROLLED(i, WIDTH) {
        *(vector *)(to + i * to_stride) = ((vector *)squares[SHUFFLES % 2])[i];
    }
}

static void pack(void *memory, ptrdiff_t stride, struct strided_matrix from, int rows, int columns) {
    Real *to = memory;
    ptrdiff_t done_rows = 0, done_columns = columns / WIDTH * WIDTH;
    if (from.column_stride == 1) {
        for (; done_rows < rows; done_rows++)
            for (ptrdiff_t column = 0; column < done_columns; column += WIDTH)
                *(vector *)(to + done_rows * stride + column) =
                    *(const vector *)from_element(from, done_rows, column).data;
    } else if (from.row_stride == 1) {
        done_rows = rows / WIDTH * WIDTH;
        for (ptrdiff_t column = 0; column < done_columns; column += WIDTH)
            for (ptrdiff_t row = 0; row < done_rows; row += WIDTH)
                transpose_square(to + row * stride + column, stride, from_element(from, row, column).data,
                                 from.column_stride);
    }
    for (ptrdiff_t row = done_columns == columns ? done_rows : 0; row < rows; row++)
        for (ptrdiff_t column = row < done_rows ? done_columns : 0; column < columns; column++)
            to[row * stride + column] = *(const Real *)from_element(from, row, column).data;
}

// --- Multiplying ---

// As many as the registers hold.
SCALAR_FUNCTION ptrdiff_t rows_in_block(ptrdiff_t vectors) {
    return 2 * vectors <= PANEL_VECTORS ? ROWS_MAX : 6;
}

// Rows past the product's last repeat it, and are not stored.
SCALAR_FUNCTION void multiply_block(const struct product *block, ptrdiff_t vectors) {
    ptrdiff_t rows = rows_in_block(vectors);
    vector sums[ROWS_MAX][PANEL_VECTORS];
    const Real *lines[ROWS_MAX], *right = block->right.data;
    UNROLLED(r, rows) {
        lines[r] = from_element(block->left, MIN(r, block->rows - 1), 0).data;
        UNROLLED(v, vectors) sums[r][v] = (vector){0};
    }
    ptrdiff_t left_step = block->left.column_stride, right_step = block->right.row_stride;
    for (ptrdiff_t at = 0, remaining = block->depth; remaining > 0; remaining--) {
        UNROLLED(r, rows) UNROLLED(v, vectors) sums[r][v] += lines[r][at] * ((const vector *)right)[v];
        at += left_step;
        right += right_step;
    }
    UNROLLED(r, rows) {
        if (r == block->rows)
            return;
        vector *to = (vector *)((Real *)block->result + r * block->result_stride);
        UNROLLED(v, vectors) to[v] = (Real)block->scale * sums[r][v] + (block->adding ? to[v] : (vector){0});
    }
}

// Out of line, so that the innermost loops have all of the registers.
static __attribute__((noinline)) void multiply_any_block(const struct product *block, ptrdiff_t vectors) {
    UNROLLED(fewer, PANEL_VECTORS) {
        if (vectors == PANEL_VECTORS - fewer)
            multiply_block(block, PANEL_VECTORS - fewer);
    }
}

// A block whose last vector hangs over the result's edge is computed in `edge`.
static void multiply_rows(const struct product *panel, ptrdiff_t vectors, Real *edge) {
    ptrdiff_t rows = rows_in_block(vectors);
    bool ragged = panel->columns % WIDTH != 0;
    struct product block = *panel;
    block.result_stride = ragged ? PANEL_COLUMNS : panel->result_stride;
    for (ptrdiff_t row = 0; row < panel->rows; row += rows) {
        Real *result = (Real *)panel->result + row * panel->result_stride;
        block.rows = (int)MIN(rows, panel->rows - row);
        block.left = from_element(panel->left, row, 0);
        block.result = ragged ? edge : result;
        if (ragged && block.adding) {
            memset(edge, 0, sizeof(Real[ROWS_MAX][PANEL_COLUMNS]));
            pack(edge, PANEL_COLUMNS, (struct strided_matrix){result, panel->result_stride, 1}, block.rows,
                 block.columns);
        }
        multiply_any_block(&block, vectors);
        if (ragged)
            pack(result, panel->result_stride, (struct strided_matrix){edge, PANEL_COLUMNS, 1}, block.rows,
                 block.columns);
    }
}

static bool is_near(ptrdiff_t stride) {
    return stride * (ptrdiff_t)sizeof(Real) <= NEAR_BYTES;
}

static void multiply_panel(struct product panel, struct packed *packed) {
    ptrdiff_t vectors = divide_up(panel.columns, WIDTH), stride = vectors * WIDTH;
    if (panel.right.column_stride != 1 || panel.columns != stride || !is_near(panel.right.row_stride)) {
        for (ptrdiff_t row = 1; row <= panel.depth && panel.columns != stride; row++)
            *(vector *)(packed->panel + row * stride - WIDTH) = (vector){0};
        pack(packed->panel, stride, panel.right, panel.depth, panel.columns);
        panel.right = (struct strided_matrix){packed->panel, stride, 1};
    }
    multiply_rows(&panel, vectors, packed->edge);
}

static void multiply(const struct product *product, void *scratch) {
    struct packed *packed = scratch;
    for (ptrdiff_t at = 0; at < product->depth; at += DEPTH_STEP) {
        struct product panel = *product;
        panel.depth = (int)MIN(DEPTH_STEP, product->depth - at);
        panel.adding |= at > 0;
        panel.left = from_element(product->left, 0, at);
        if (!is_near(panel.left.column_stride)) {
            pack(packed->left, LEFT_STRIDE, panel.left, panel.rows, panel.depth);
            panel.left = (struct strided_matrix){packed->left, LEFT_STRIDE, 1};
        }
        for (ptrdiff_t column = 0; column < product->columns; column += PANEL_COLUMNS) {
            panel.columns = (int)MIN(PANEL_COLUMNS, product->columns - column);
            panel.right = from_element(product->right, at, column);
            panel.result = (Real *)product->result + column;
            multiply_panel(panel, packed);
        }
    }
}

const struct matrix_loops LOOPS_NAME = {.pack = pack, .multiply = multiply};
