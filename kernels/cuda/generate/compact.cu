// Compaction: result[0..capacity) = the positions of the non-zero bytes of mask[0..length), then zeros.
// Each block has a share of the mask. A first grid counts each share, and a second writes.

struct parameter {
    uint32_t first_block, writes;
    const boolean *mask;
    int64_t *counts, *result;
    int64_t length, capacity, blocks, share;
};

constexpr int WIDTH = 16, ROUND = BLOCK_THREADS * WIDTH;

// Bit l says that mask[start + l] is there and not zero.
FUNCTION uint32_t read_bits(const parameter &p, int64_t start) {
    int32_t flags[WIDTH];
    if (start + WIDTH <= p.length)
        load_vector(flags, p.mask + start);
    else
        EACH(l, WIDTH) flags[l] = start + l < p.length && load(p.mask + start + l);
    uint32_t bits = 0;
    EACH(l, WIDTH) bits |= flags[l] << l;
    return bits;
}

FUNCTION void count_share(const parameter &p, int64_t block, int64_t end) {
    int64_t count = 0, total;
    for (int64_t start = block * p.share + threadIdx.x * WIDTH; start < end; start += ROUND)
        count += __popc(read_bits(p, start));
    sum_before(count, total);
    if (threadIdx.x == 0)
        p.counts[block] = total;
}

FUNCTION int64_t count_of_first(const parameter &p, int64_t blocks) {
    int64_t count = 0, total;
    for (int64_t block = threadIdx.x; block < blocks; block += BLOCK_THREADS)
        count += p.counts[block];
    sum_before(count, total);
    return total;
}

// A round's positions are gathered in shared memory, so that the writes are coalesced.
FUNCTION void write_share(const parameter &p, int64_t block, int64_t end) {
    __shared__ uint16_t found[ROUND];
    int64_t next = count_of_first(p, block);
    for (int64_t start = block * p.share; start < end && next < p.capacity; start += ROUND) {
        uint32_t bits = read_bits(p, start + threadIdx.x * WIDTH);
        int count, at = sum_before(__popc(bits), count);
        for (; bits; bits &= bits - 1)
            found[at++] = threadIdx.x * WIDTH + __ffs(bits) - 1;
        __syncthreads();
        for (int i = threadIdx.x; i < count && next + i < p.capacity; i += BLOCK_THREADS)
            p.result[next + i] = start + found[i];
        next += count;
    }
    int64_t first_zero = count_of_first(p, p.blocks) + block * BLOCK_THREADS + threadIdx.x;
    for (int64_t i = first_zero; i < p.capacity; i += p.blocks * BLOCK_THREADS)
        p.result[i] = 0;
}

ENTRY(parameter) {
    int64_t block = p.first_block + blockIdx.x, end = min((block + 1) * p.share, p.length);
    if (p.writes)
        write_share(p, block, end);
    else
        count_share(p, block, end);
}
