// Chooses a kernel's tiles and tasks, from its shape and accesses alone.
#include "kernels/cpu/fused/tiling.h"

#include <stdlib.h>

enum {
    // A few live tiles fit the first-level cache, and each is long enough to hide the dispatch of a step.
    TILE_ELEMENTS = 512,
    SHORT_KERNEL = 8, // So few instructions leave room for tiles of twice that.
    WIDE_LINE = 256,  // From here a line is a tile by itself, and nothing is broadcast by copying.
    SHORT_ROW = 8,
    AREA_MIN = 64,
    TRANSPOSED_WIDTH = 32,

    FUNCTION_WORK = 8, // That of exp and its like, where most instructions have 1.
    TASK_WORK_MIN = 1 << 16,
    TASK_ELEMENTS_MIN = 1 << 10,
    TASK_ELEMENTS_MAX = 1 << 18,
    TASKS_WANTED = 128,
    CHUNK_TILES_MIN = 32,
};

// The bytes per element, over all loads and stores, that are contiguous along one dimension and
// scattered along another.
static int bytes_preferring(const struct kernel *kernel, int dimension, int other) {
    int bytes = 0;
    for (int i = 0; i < kernel->instruction_count; i++) {
        const struct instruction *instruction = &kernel->instructions[i];
        if (instruction->kind != INSTRUCTION_LOAD && instruction->kind != INSTRUCTION_STORE)
            continue;
        const int64_t *strides = kernel->accesses[instruction->access].strides;
        int index = instruction->kind == INSTRUCTION_LOAD ? instruction->operands[0] : NO_OPERAND;
        unsigned indexed = index == NO_OPERAND ? 0 : kernel->instructions[index].varies;
        bool scattered = llabs(strides[other]) > 1 || (indexed >> other & 1 && !(indexed >> dimension & 1));
        if (llabs(strides[dimension]) == 1 && scattered)
            bytes += dtype_size(instruction->dtype);
    }
    return bytes;
}

// Along the rows, or else across them, as in a column sum.
static int choose_x(const struct kernel *kernel) {
    int along = kernel->rank - 1, across = kernel->outer_rank - 1;
    if (along == across)
        return along;
    if (kernel->sizes[along] < SHORT_ROW && kernel->sizes[across] > kernel->sizes[along])
        return across;
    return bytes_preferring(kernel, across, along) > bytes_preferring(kernel, along, across) ? across : along;
}

// The dimension that a transposed access is contiguous along, or -1.
static int transposed_dimension(const struct kernel *kernel, int x) {
    int best = -1, most = 0;
    for (int d = 0; d < kernel->rank; d++) {
        int bytes = bytes_preferring(kernel, d, x);
        if (bytes > most) {
            best = d;
            most = bytes;
        }
    }
    return best;
}

// The fastest other dimension that fills a tile well enough, or else the longest, or -1.
static int neighbouring_dimension(const struct kernel *kernel, int x) {
    int longest = -1;
    for (int d = kernel->rank - 1; d >= 0; d--) {
        if (d == x)
            continue;
        if (kernel->sizes[d] * kernel->sizes[x] >= AREA_MIN)
            return d;
        if (longest < 0 || kernel->sizes[d] > kernel->sizes[longest])
            longest = d;
    }
    return longest;
}

// A revisited row that fits one tile is computed once and stays in registers.
static int tile_elements(const struct kernel *kernel) {
    int usual = kernel->instruction_count <= SHORT_KERNEL ? 2 * TILE_ELEMENTS : TILE_ELEMENTS;
    int64_t row = kernel_row_length(kernel);
    return kernel->revisits_rows && row > usual && row <= TILE_ELEMENTS_MAX ? (int)row : usual;
}

// Where it can, the height makes whole groups of the tile, which can then be read in place.
static int choose_height(int elements, int width, int64_t size) {
    int height = elements / width, lines_per_group = LANES / MIN(LANES, width & -width);
    if (size <= height)
        return (int)size;
    return height > lines_per_group ? height - height % lines_per_group : height;
}

static void choose_tile(const struct kernel *kernel, struct tiling *tiling) {
    int elements = tile_elements(kernel), x = choose_x(kernel), y = transposed_dimension(kernel, x);
    int64_t widest = elements;
    if (y >= 0) {
        // A transpose waits on memory, and is twice as fast when it reads a few cache lines in a row.
        elements = TILE_ELEMENTS_MAX;
        widest = MAX(TRANSPOSED_WIDTH, widest / kernel->sizes[y] / LANES * LANES);
    } else if (kernel->sizes[x] < WIDE_LINE) {
        y = neighbouring_dimension(kernel, x);
    }

    tiling->x = x;
    tiling->y = y < 0 ? x : y;
    tiling->width = (int)MIN(kernel->sizes[x], widest);
    tiling->height = y < 0 ? 1 : choose_height(elements, tiling->width, kernel->sizes[y]);
    tiling->tile_form = (tiling->width > 1 ? FORM_X : 0) | (tiling->height > 1 ? FORM_Y : 0);
    tiling->row_form =
        tiling->tile_form & ((x < kernel->outer_rank ? FORM_X : 0) | (y < kernel->outer_rank ? FORM_Y : 0));
    tiling->rows_per_block =
        (tiling->row_form & FORM_X ? tiling->width : 1) * (tiling->row_form & FORM_Y ? tiling->height : 1);
}

static int64_t count_tiles(const struct kernel *kernel, const struct tiling *tiling, int first, int end) {
    int64_t tiles = 1;
    for (int d = first; d < end; d++)
        tiles *= divide_up(kernel->sizes[d], tiling_span(tiling, d));
    return tiles;
}

static int count_reductions(const struct kernel *kernel) {
    int count = 0;
    for (int i = 0; i < kernel->instruction_count; i++)
        count += kernel->instructions[i].kind == INSTRUCTION_REDUCE;
    return count;
}

static const enum typing typings[POINTWISE_COUNT] = {
#define POINTWISE(name, arity, typing, ...) TYPING_##typing,
#include "graph/ops/pointwise_table.h"
#undef POINTWISE
};

static int work_per_element(const struct kernel *kernel) {
    int work = 0;
    for (int i = 0; i < kernel->instruction_count; i++) {
        const struct instruction *instruction = &kernel->instructions[i];
        bool function =
            instruction->kind == INSTRUCTION_POINTWISE && typing_is_floating(typings[instruction->code]);
        work += function ? FUNCTION_WORK : 1;
    }
    return work;
}

static void choose_tasks(const struct kernel *kernel, struct tiling *tiling) {
    int64_t elements = kernel_extent(kernel, 0, kernel->rank), work = work_per_element(kernel);
    int64_t least = MAX(TASK_ELEMENTS_MIN, TASK_WORK_MIN / work);
    int64_t task_elements = MAX(least, MIN(elements / TASKS_WANTED, TASK_ELEMENTS_MAX));
    int64_t task_tiles = divide_up(task_elements, (int64_t)tiling->width * tiling->height);

    tiling->work = elements * work;
    tiling->blocks = count_tiles(kernel, tiling, 0, kernel->outer_rank);
    tiling->tiles_per_block = count_tiles(kernel, tiling, kernel->outer_rank, kernel->rank);
    tiling->blocks_per_task = divide_up(task_tiles, tiling->tiles_per_block);
    int64_t chunks = kernel->revisits_rows ? 1 : tiling->tiles_per_block / MAX(task_tiles, CHUNK_TILES_MIN);
    tiling->tiles_per_chunk = divide_up(tiling->tiles_per_block, MAX(chunks, 1));
    tiling->chunks = divide_up(tiling->tiles_per_block, tiling->tiles_per_chunk);
    if (tiling->chunks == 1) {
        tiling->tasks[0] = divide_up(tiling->blocks, tiling->blocks_per_task);
        return;
    }
    tiling->tasks[0] = tiling->blocks * tiling->chunks;
    tiling->tasks[1] = tiling->blocks;
    tiling->chunk_totals = (int64_t)count_reductions(kernel) * tiling->rows_per_block;
    tiling->workspace_bytes = tiling->tasks[0] * tiling->chunk_totals * (int64_t)sizeof(union scalar);
}

struct tiling tiling_choose(const struct kernel *kernel) {
    struct tiling tiling = {0};
    choose_tile(kernel, &tiling);
    choose_tasks(kernel, &tiling);
    return tiling;
}
