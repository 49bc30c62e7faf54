// A stable sort of each row of [rows, length], with positions if PLACED. The host defines that, ITEMS,
// GROUP_PARTS and STEP.
//
// A block sorts rows that fit its tile by itself. Longer ones are cut into parts, and take three grids for
// each digit from the lowest: one counts the digits of each part, one sums the counts within groups of parts,
// and one distributes the elements. No block waits for another.
//
// Integers seldom use all of their bits. So two grids first find the bounds of their keys, the digits are
// those of a key's distance from the least, and the grids of the digits that no distance has end at once.

enum step { SORT_BY_COUNTING, SORT_BY_DIGITS, BOUND_PARTS, BOUND_ALL, COUNT, SUM, DISTRIBUTE };

struct bounds {
    Bits least, most;
};

struct elements {
    Bits *values;
    void *positions; // As int64 after the last pass, and before that as uint32.
};

struct parameter {
    uint32_t first_block;
    Bits *input;
    elements result, spare;
    uint32_t (*counts)[DIGITS], (*group_counts)[DIGITS];
    bounds *extents; // Of all the keys, and then of each part's; or null.
    int64_t rows, length, parts, groups;
    int64_t share; // The elements of a block.
    int64_t descending, shift, pass, passes;
};

constexpr int TILE = ITEMS * BLOCK_THREADS;

// Each warp holds a run of the tile's `count` elements, as `rounds` of one for each lane.
struct tile {
    int count, rounds;
    Bits values[ITEMS];
    uint32_t positions[ITEMS];

    __device__ tile(int count) : count(count), rounds((count + BLOCK_THREADS - 1) / BLOCK_THREADS) {}
    __device__ int index(int round) const {
        return (threadIdx.x / 32 * rounds + round) * 32 + threadIdx.x % 32;
    }
    __device__ bool has(int round) const {
        return round < rounds && 32 * round < count - index(0);
    }
};

__shared__ Bits staged_values[TILE];
__shared__ uint32_t staged_positions[TILE]; // It takes no room unless it is used.

// This is faster than the match instruction, whose time grows with the number of distinct values.
FUNCTION uint32_t lanes_with(uint32_t digit) {
    uint32_t lanes = ~0U;
    EACH(b, DIGIT_BITS) {
        bool set = digit & 1 << b;
        lanes &= __ballot_sync(~0U, set) ^ (set ? 0 : ~0U);
    }
    return lanes;
}

// Stages the tile in the stable order of a digit. Returns the start and the length of the run that has the
// thread's digit; the last run includes the places that a short tile leaves empty.
template <bool WITH_POSITIONS, class F> FUNCTION uint2 stage(const tile &held, F digit_in_round) {
    __shared__ uint32_t counters[BLOCK_WARPS][DIGITS];
    uint32_t *of_warp = counters[threadIdx.x / 32], ranks[ITEMS];
    EACH(w, BLOCK_WARPS) counters[w][threadIdx.x] = 0;
    __syncthreads();
    EACH(i, ITEMS) {
        if (i >= held.rounds)
            break;
        uint32_t digit = held.has(i) ? digit_in_round(i) : DIGITS - 1, peers = lanes_with(digit);
        uint32_t earlier = __popc(peers & ((1U << threadIdx.x % 32) - 1)), before = of_warp[digit];
        __syncwarp();
        if (earlier == 0)
            of_warp[digit] = before + __popc(peers);
        __syncwarp();
        ranks[i] = (before + earlier) * DIGITS + digit;
    }
    __syncthreads();
    uint32_t length = 0, total;
    EACH(w, BLOCK_WARPS) length += counters[w][threadIdx.x];
    uint32_t start = sum_before(length, total), next = start;
    EACH(w, BLOCK_WARPS) {
        uint32_t count = counters[w][threadIdx.x];
        counters[w][threadIdx.x] = next;
        next += count;
    }
    __syncthreads();
    EACH(i, ITEMS) {
        if (i >= held.rounds)
            break;
        uint32_t place = of_warp[ranks[i] % DIGITS] + ranks[i] / DIGITS;
        staged_values[place] = held.values[i];
        if constexpr (WITH_POSITIONS)
            staged_positions[place] = held.positions[i];
    }
    __syncthreads();
    return {start, length};
}

// An element's place is the number of those in its row that come before it.
FUNCTION void sort_by_counting(const parameter &p, int64_t first, int count) {
    int length = p.length;
    EACH(i, ITEMS) {
        int at = i * BLOCK_THREADS + threadIdx.x;
        staged_values[at] = key_of(at < count ? p.input[first + at] : 0, p.descending);
    }
    __syncthreads();
    for (int at = threadIdx.x; at < count; at += BLOCK_THREADS) {
        int start = at / length * length, place = start;
        Bits key = staged_values[at], value = p.input[first + at];
        for (int other = start; other < start + length; other++)
            place += other < at ? staged_values[other] <= key : staged_values[other] < key;
        p.result.values[first + place] = value;
        if constexpr (PLACED)
            ((int64_t *)p.result.positions)[first + place] = at - start;
    }
}

// The tile's rows are sorted as one, and a last pass parts them again. A position holds its row's number too.
FUNCTION void sort_by_digits(const parameter &p, int64_t first, int count) {
    uint32_t length = p.length;
    tile held(count);
    EACH(i, ITEMS) {
        held.values[i] = held.has(i) ? p.input[first + held.index(i)] : 0;
        held.positions[i] = held.index(i) / length * TILE + held.index(i) % length;
    }
    int end_bit = p.shift + p.passes * DIGIT_BITS, end = end_bit + (count > length ? DIGIT_BITS : 0);
    for (int shift = p.shift;; shift += DIGIT_BITS) {
        bool by_row = shift >= end_bit;
        stage<true>(held, [&](int i) {
            return by_row ? held.positions[i] / TILE : digit_of(key_of(held.values[i], p.descending), shift);
        });
        if (shift + DIGIT_BITS >= end)
            break;
        EACH(i, ITEMS) {
            held.values[i] = staged_values[held.index(i)];
            held.positions[i] = staged_positions[held.index(i)];
        }
    }
    for (int at = threadIdx.x; at < count; at += BLOCK_THREADS) {
        p.result.values[first + at] = staged_values[at];
        if constexpr (PLACED)
            ((int64_t *)p.result.positions)[first + at] = staged_positions[at] % TILE;
    }
}

// Joins the bounds that the block's threads have found.
FUNCTION void store_bounds(bounds found, bounds *to) {
    __shared__ bounds of_warps[BLOCK_WARPS];
    EACH(level, 5) {
        found.least = min(found.least, __shfl_xor_sync(~0U, found.least, 1 << level));
        found.most = max(found.most, __shfl_xor_sync(~0U, found.most, 1 << level));
    }
    if (threadIdx.x % 32 == 0)
        of_warps[threadIdx.x / 32] = found;
    __syncthreads();
    EACH(w, BLOCK_WARPS) found = {min(found.least, of_warps[w].least), max(found.most, of_warps[w].most)};
    if (threadIdx.x == 0)
        *to = found;
}

FUNCTION void bound_part(const parameter &p, uint32_t block, int64_t first, uint32_t count) {
    bounds found = {~(Bits)0, 0};
    each_key(p.input + first, count, p.descending, [&](Bits key) {
        found = {min(found.least, key), max(found.most, key)};
    });
    store_bounds(found, &p.extents[1 + block]);
}

FUNCTION void bound_all(const parameter &p) {
    bounds found = {~(Bits)0, 0};
    for (int64_t i = 1 + threadIdx.x; i <= p.rows * p.parts; i += BLOCK_THREADS)
        found = {min(found.least, p.extents[i].least), max(found.most, p.extents[i].most)};
    store_bounds(found, p.extents);
}

// One pass over long rows. The passes alternate between the result and the spare, so as to end in the result.
struct sweep {
    Bits least = 0;
    int left; // With this one.
    elements from, to;

    __device__ sweep(const parameter &p) : left(p.passes - p.pass) {
        if (!FLOATING && p.extents) {
            least = p.extents->least;
            int bits = 64 - __clzll((p.extents->most - least) | 1);
            left = (bits + DIGIT_BITS - 1) / DIGIT_BITS - p.pass;
        }
        from = p.pass == 0 ? elements{p.input} : left % 2 ? p.spare : p.result;
        to = left % 2 ? p.result : p.spare;
    }
};

FUNCTION void count_part(const parameter &p, const sweep &now, uint32_t block, int64_t first,
                         uint32_t count) {
    p.counts[block][threadIdx.x] = count_digit(now.from.values + first, count, p.descending, now.least,
                                               p.shift, [](Bits) { return true; });
}

// Each part's counts become those of the earlier parts of its group.
FUNCTION void sum_group(const parameter &p, int64_t block) {
    int64_t first = block % p.groups * GROUP_PARTS;
    auto counts = p.counts + block / p.groups * p.parts + first;
    uint32_t loaded[GROUP_PARTS], sum = 0;
    EACH(i, GROUP_PARTS) loaded[i] = first + i < p.parts ? counts[i][threadIdx.x] : 0;
    EACH(i, GROUP_PARTS) {
        if (first + i < p.parts)
            counts[i][threadIdx.x] = sum;
        sum += loaded[i];
    }
    p.group_counts[block][threadIdx.x] = sum;
}

// Where the part's first element with the thread's digit goes.
FUNCTION uint32_t first_place(const parameter &p, int64_t row, int part) {
    uint32_t place = p.counts[row * p.parts + part][threadIdx.x], in_row = 0, total;
#pragma unroll 8
    for (int group = 0; group < p.groups; group++) {
        uint32_t count = p.group_counts[row * p.groups + group][threadIdx.x];
        place += group < part / GROUP_PARTS ? count : 0;
        in_row += count;
    }
    return place + sum_before(in_row, total);
}

// It is empty past the end.
FUNCTION tile load_tile(const parameter &p, const sweep &now, int64_t base, uint32_t start, uint32_t end) {
    tile held(min((int)(end - start), TILE));
    uint32_t first = start + held.index(0);
    const Bits *values = now.from.values + base + first;
    const uint32_t *positions = (uint32_t *)now.from.positions + base + first;
    EACH(i, ITEMS) {
        held.values[i] = held.has(i) ? values[32 * i] : 0;
        if constexpr (PLACED)
            held.positions[i] = held.has(i) && p.pass > 0 ? positions[32 * i] : first + 32 * i;
    }
    return held;
}

// Staging a tile in order first makes neighbouring threads write to neighbouring places. The next tile is on
// its way meanwhile.
FUNCTION void distribute(const parameter &p, const sweep &now, int64_t row, int part, uint32_t first,
                         uint32_t end) {
    __shared__ uint32_t offsets[DIGITS];
    int64_t base = row * p.length;
    uint32_t next = first_place(p, row, part);
    auto digit = [&](Bits value) { return digit_of(key_of(value, p.descending) - now.least, p.shift); };
    tile held = load_tile(p, now, base, first, end);
    for (uint32_t start = first; start < end; start += TILE) {
        uint2 run = stage<PLACED>(held, [&](int i) { return digit(held.values[i]); });
        offsets[threadIdx.x] = next - run.x;
        next += run.y;
        int count = held.count;
        held = load_tile(p, now, base, start + TILE, end);
        __syncthreads();
#pragma unroll 4
        for (int at = threadIdx.x; at < count; at += BLOCK_THREADS) {
            int64_t place = base + (uint32_t)(offsets[digit(staged_values[at])] + at);
            now.to.values[place] = staged_values[at];
            if constexpr (PLACED) {
                if (now.left == 1)
                    ((int64_t *)now.to.positions)[place] = staged_positions[at];
                else
                    ((uint32_t *)now.to.positions)[place] = staged_positions[at];
            }
        }
    }
}

// Three resident blocks leave the registers that a tile needs, and hide each other's barriers.
ENTRY(parameter, 3) {
    uint32_t block = p.first_block + blockIdx.x, row = block / (uint32_t)p.parts,
             part = block % (uint32_t)p.parts;
    int64_t start = block * p.share, count = min(p.share, p.rows * p.length - start);
    int64_t first = part * p.share, end = min(first + p.share, p.length);
    if constexpr (STEP == SORT_BY_COUNTING)
        sort_by_counting(p, start, count);
    else if constexpr (STEP == SORT_BY_DIGITS)
        sort_by_digits(p, start, count);
    else if constexpr (STEP == BOUND_PARTS)
        bound_part(p, block, row * p.length + first, end - first);
    else if constexpr (STEP == BOUND_ALL)
        bound_all(p);
    else if (sweep now(p); now.left <= 0)
        return;
    else if constexpr (STEP == COUNT)
        count_part(p, now, block, row * p.length + first, end - first);
    else if constexpr (STEP == SUM)
        sum_group(p, block);
    else
        distribute(p, now, row, part, first, end);
}
