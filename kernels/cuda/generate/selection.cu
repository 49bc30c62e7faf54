// The `wanted` first elements of each row of [rows, length], in the order of their positions.
//
// The last key among them is found a digit at a time from the highest, and the elements up to it are then
// compacted. A block does all that for a whole row, or each step is a grid over the parts of the rows.

enum step { WHOLE, COUNT, CHOOSE, TALLY, WRITE };

// The digits of the last key so far, and how many of the elements that start with them are wanted.
struct threshold {
    Bits key;
    uint64_t ties;
};

struct parameter {
    uint32_t first_block;
    const Bits *values;
    Bits *chosen_values;
    int64_t *chosen_positions;
    threshold *thresholds;
    uint32_t (
        *counts)[DIGITS]; // For each part: of each digit, and at last of the keys below and at the threshold.
    int64_t length, wanted, parts, share, descending, shift;
};

constexpr int TOP_SHIFT = 8 * sizeof(Bits) - DIGIT_BITS, WIDTH = 4;

FUNCTION uint32_t count_candidates(const parameter &p, const Bits *part, uint32_t count, Bits prefix,
                                   int shift) {
    Bits known = ~(Bits)(DIGITS - 1) << shift;
    return count_digit(part, count, p.descending, 0, shift,
                       [&](Bits key) { return (key & known) == prefix; });
}

// `count` is that of the candidates with the thread's digit.
FUNCTION threshold narrow(threshold last, uint32_t count, int shift) {
    __shared__ threshold narrowed;
    uint32_t total, before = sum_before(count, total);
    if (before < last.ties && last.ties <= before + count)
        narrowed = {last.key | (Bits)threadIdx.x << shift, last.ties - before};
    __syncthreads();
    return narrowed;
}

// `below` and `at` count the row's earlier keys that are below the threshold and at it.
FUNCTION void write_chosen(const parameter &p, int64_t row, uint32_t first, uint32_t end, threshold last,
                           uint32_t below, uint32_t at) {
    constexpr uint32_t BELOW = 1, AT = 1 << 16; // Both counts of a round share a word.
    uint32_t ties = last.ties;
    for (uint32_t round = first; round < end; round += WIDTH * BLOCK_THREADS) {
        uint32_t start = round + threadIdx.x * WIDTH, kinds[WIDTH], sum = 0, total;
        Bits values[WIDTH];
        EACH(i, WIDTH) values[i] = start + i < end ? p.values[row * p.length + start + i] : 0;
        EACH(i, WIDTH) {
            Bits key = key_of(values[i], p.descending);
            kinds[i] = start + i >= end || key > last.key ? 0 : key < last.key ? BELOW : AT;
            sum += kinds[i];
        }
        uint32_t before = sum_before(sum, total);
        EACH(i, WIDTH) {
            uint32_t tied = at + before / AT;
            if (kinds[i] == BELOW || (kinds[i] == AT && tied < ties)) {
                int64_t place = row * p.wanted + below + before % AT + min(tied, ties);
                p.chosen_values[place] = values[i];
                p.chosen_positions[place] = start + i;
            }
            before += kinds[i];
        }
        below += total % AT;
        at += total / AT;
    }
}

FUNCTION void select_in_row(const parameter &p, int64_t row) {
    threshold last = {0, (uint64_t)p.wanted};
    for (int shift = TOP_SHIFT; shift >= 0; shift -= DIGIT_BITS)
        last = narrow(last, count_candidates(p, p.values + row * p.length, p.length, last.key, shift), shift);
    write_chosen(p, row, 0, p.length, last, 0, 0);
}

FUNCTION threshold threshold_of(const parameter &p, int64_t row) {
    return p.shift == TOP_SHIFT ? threshold{0, (uint64_t)p.wanted} : p.thresholds[row];
}

FUNCTION void choose_digit(const parameter &p, int64_t row) {
    uint32_t count = 0;
#pragma unroll 16
    for (int part = 0; part < p.parts; part++)
        count += p.counts[row * p.parts + part][threadIdx.x];
    threshold last = narrow(threshold_of(p, row), count, p.shift);
    if (threadIdx.x == 0)
        p.thresholds[row] = last;
}

FUNCTION void run_step(const parameter &p, int64_t block) {
    int64_t row = block / p.parts, part = block % p.parts;
    uint32_t first = part * p.share, end = min(first + p.share, p.length);
    const Bits *values = p.values + row * p.length + first;
    threshold last = threshold_of(p, row);
    uint64_t both = 0, total; // The count of the keys below the threshold, and above it that of those at it.
    if constexpr (STEP == COUNT) {
        p.counts[block][threadIdx.x] = count_candidates(p, values, end - first, last.key, p.shift);
    } else if constexpr (STEP == TALLY) {
        each_key(values, end - first, p.descending,
                 [&](Bits key) { both += (key < last.key) + ((uint64_t)(key == last.key) << 32); });
        sum_before(both, total);
        if (threadIdx.x == 0)
            *(uint64_t *)p.counts[block] = total;
    } else {
        for (int earlier = threadIdx.x; earlier < part; earlier += BLOCK_THREADS)
            both += *(uint64_t *)p.counts[row * p.parts + earlier];
        sum_before(both, total);
        uint32_t *own = p.counts[block], at = total >> 32;
        if (own[0] || (own[1] && at < last.ties))
            write_chosen(p, row, first, end, last, (uint32_t)total, at);
    }
}

ENTRY(parameter) {
    int64_t block = p.first_block + blockIdx.x;
    if constexpr (STEP == WHOLE)
        select_in_row(p, block);
    else if constexpr (STEP == CHOOSE)
        choose_digit(p, block);
    else
        run_step(p, block);
}
