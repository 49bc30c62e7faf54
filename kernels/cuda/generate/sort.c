// The grids of a sort, all of the kernel in sort.cu.
#include "kernels/cuda/generate/keys.h"

enum {
    COUNTED_LENGTH_MAX = 48, // Past this a tile holds fewer rows than there are digits.
    BLOCKS_WANTED = 2048,
    GROUP_PARTS = 32,
};

struct sorting {
    int64_t rows, length, share, parts, groups, blocks;
    int size, items, passes;
};

static struct sorting sorting_of(const struct builtin_launch *launch) {
    const struct type *type = &launch->operands[0].type;
    const int64_t *attributes = launch->builtin.attributes;
    struct sorting sort = {
        .rows = type->shape.sizes[0],
        .length = type->shape.sizes[1],
        .size = dtype_size(type->dtype),
        .passes = (int)divide_up(attributes[SORT_END_BIT] - attributes[SORT_LOWEST_BIT], DIGIT_BITS),
    };
    sort.items = sort.size == 4 ? 16 : 12; // As many as fit in shared memory.
    int64_t tile = (int64_t)sort.items * BLOCK_THREADS;
    if (sort.length <= tile) {
        // A small sort is spread over more blocks, each of which then takes less time.
        int64_t rows_per_block = MIN(
            tile / sort.length, MAX(BLOCK_THREADS / sort.length, divide_up(sort.rows, BLOCKS_WANTED / 4)));
        sort.share = rows_per_block * sort.length;
        sort.parts = 1;
        sort.blocks = divide_up(sort.rows, rows_per_block);
        return sort;
    }
    sort.share = round_up(divide_up(sort.length, divide_up(BLOCKS_WANTED, sort.rows)), tile);
    sort.parts = divide_up(sort.length, sort.share);
    sort.groups = divide_up(sort.parts, GROUP_PARTS);
    sort.blocks = sort.rows * sort.parts;
    return sort;
}

// It has the counts of the parts and of the groups, spare values, and spare positions.
static int64_t workspace_bytes(const struct builtin_launch *launch) {
    struct sorting sort = sorting_of(launch);
    int64_t row_bytes = (sort.parts + sort.groups) * DIGIT_COUNTS_BYTES + sort.length * (sort.size + 4);
    return sort.groups ? sort.rows * row_bytes : 0;
}

static int64_t count_blocks(const struct builtin_launch *launch) {
    struct sorting sort = sorting_of(launch);
    return sort.groups ? sort.passes * (2 * sort.blocks + sort.rows * sort.groups) : sort.blocks;
}

// The values and positions after some passes, which alternate so as to end in the results.
static void find_elements(const struct launch *launch, const struct sorting *sort, int passes,
                          struct place *places) {
    int64_t spare = sort->rows * (sort->parts + sort->groups) * DIGIT_COUNTS_BYTES;
    if (passes == 0) {
        places[0] = (struct place){launch->builtin->operands[0].buffer};
        places[1] = (struct place){NO_PLACE};
    } else if (sort->groups && (sort->passes - passes) % 2) {
        places[0] = (struct place){launch->workspace, spare};
        places[1] = (struct place){launch->workspace, spare + sort->rows * sort->length * sort->size};
    } else {
        places[0] = (struct place){launch->builtin->results[0].buffer};
        places[1] = (struct place){launch->builtin->results[1].buffer};
    }
}

static status add_grid(const struct launch *launch, const char *step, int pass, int64_t blocks,
                       struct grids *grids, struct error *error) {
    struct sorting sort = sorting_of(launch->builtin);
    const int64_t *attributes = launch->builtin->builtin.attributes;
    struct place places[6] = {
        [4] = {launch->workspace}, [5] = {launch->workspace, sort.blocks * DIGIT_COUNTS_BYTES}};
    find_elements(launch, &sort, pass, &places[0]);
    find_elements(launch, &sort, pass + 1, &places[2]);
    int64_t shift = attributes[SORT_LOWEST_BIT] + (int64_t)pass * DIGIT_BITS;
    const int64_t sizes[] = {sort.rows,  sort.length,
                             sort.parts, sort.groups,
                             sort.share, attributes[SORT_DESCENDING],
                             shift,      attributes[SORT_END_BIT],
                             pass == 0};

    struct grid grid = {.blocks = (int32_t)blocks};
    write_keys(&grid.source, launch->builtin, step);
    text_print(&grid.source, "constexpr int ITEMS = %d, GROUP_PARTS = %d;\n%s", sort.items, GROUP_PARTS,
               sort_text);
    arguments_add_plain(&grid.arguments, places, COUNT_OF(places), sizes, COUNT_OF(sizes));
    return grids_append(grids, &grid, error);
}

static status generate(const struct launch *launch, struct grids *grids, struct error *error) {
    struct sorting sort = sorting_of(launch->builtin);
    if (!sort.groups)
        return add_grid(launch, sort.length <= COUNTED_LENGTH_MAX ? "SORT_BY_COUNTING" : "SORT_BY_DIGITS", 0,
                        sort.blocks, grids, error);
    for (int pass = 0; pass < sort.passes; pass++) {
        TRY(add_grid(launch, "COUNT", pass, sort.blocks, grids, error));
        TRY(add_grid(launch, "SUM", pass, sort.rows * sort.groups, grids, error));
        TRY(add_grid(launch, "DISTRIBUTE", pass, sort.blocks, grids, error));
    }
    return STATUS_OK;
}

const struct builtin_generator sort_generator = {
    .workspace_bytes = workspace_bytes, .blocks = count_blocks, .generate = generate};
