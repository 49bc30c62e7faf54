// The two grids of a compact launch, both of the kernel in compact.cu.
#include "kernels/cuda/generate/grid.h"
#include "kernels/cuda/generate/texts.h"

#include <string.h>

// Each block sums the counts of all others, which stays cheap only while they are few.
enum { BLOCKS_MAX = 2048, ROUND_BYTES = BLOCK_THREADS * 16 };

int64_t compact_blocks(const struct compact_launch *launch) {
    return MIN(divide_up(MAX(launch->length, launch->capacity), ROUND_BYTES), BLOCKS_MAX);
}

int64_t compact_workspace_bytes(const struct compact_launch *launch) {
    return compact_blocks(launch) * (int64_t)sizeof(int64_t);
}

status compact_generate(const struct launch *launch, struct grids *grids, struct error *error) {
    const struct compact_launch *compact = &launch->compact;
    int64_t blocks = compact_blocks(compact);
    const int32_t buffers[] = {compact->mask, launch->workspace, compact->result};
    const int64_t sizes[] = {compact->length, compact->capacity, blocks,
                             round_up(divide_up(compact->length, blocks), ROUND_BYTES)};
    for (int writes = 0; writes <= 1; writes++) {
        struct grid grid = {.blocks = (int32_t)blocks};
        text_append(&grid.source, compact_text, strlen(compact_text));
        arguments_add_integer(&grid.arguments, 4, 0);
        arguments_add_integer(&grid.arguments, 4, writes);
        for (int i = 0; i < COUNT_OF(buffers); i++)
            arguments_add_patch(&grid.arguments, (struct patch){.kind = PATCH_ADDRESS, .number = buffers[i]});
        for (int i = 0; i < COUNT_OF(sizes); i++)
            arguments_add_integer(&grid.arguments, 8, sizes[i]);
        TRY(grids_append(grids, &grid, error));
    }
    return STATUS_OK;
}
