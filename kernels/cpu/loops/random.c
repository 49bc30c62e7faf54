// The loop that draws neighbouring random words, four from each Philox block.
#include "kernels/cpu/loops/define.h"

#include "graph/ops/scalar_math.h"

#include <string.h>

void AT_LEVEL(random_loop)(int32_t *words, int64_t seed, int64_t stream, int64_t first, int count) {
    uint32_t drawn[TILE_ELEMENTS_MAX + 4];
    int skipped = (int)(first & 3), blocks = (skipped + count + 3) / 4;
    for (ptrdiff_t i = 0; i < blocks; i++) {
        struct random_block block = random_block_at(seed, stream, ((uint64_t)first >> 2) + (uint64_t)i);
        for (ptrdiff_t word = 0; word < 4; word++)
            drawn[4 * i + word] = block.words[word];
    }
    memcpy(words, &drawn[skipped], (size_t)count * sizeof *words);
}
