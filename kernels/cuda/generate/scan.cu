// A scan along the middle of [outer, length, inner]. The host defines T, REDUCTION, ALONG_ROWS and WRITES.
//
// A worker walks whole lines, or a part of one: a warp where the lines are rows, and otherwise a thread.
// For parts, a grid that does not write finds their totals, those are scanned in the same way, and a grid
// that writes starts each part from the total before it. No block waits for another.

enum reduction { SUM, PRODUCT, MAXIMUM, MINIMUM };

struct parameter {
    uint32_t first_block;
    const T *input;
    const int64_t *input_positions; // If the input is itself totals of parts.
    T *values;
    int64_t *positions;
    T *part_values; // [outer, parts, inner]
    int64_t *part_positions;
    int64_t outer, length, inner, parts, has_positions;
    int64_t share; // The steps of a worker.
};

constexpr bool TRACKS = REDUCTION == MAXIMUM || REDUCTION == MINIMUM;
constexpr int LOADS = 8;

struct item {
    T value;
    int64_t position;
};

// Integers wrap.
FUNCTION item combine(item a, item b) {
    if constexpr (TRACKS)
        return b.value != b.value || (REDUCTION == MAXIMUM ? b.value >= a.value : b.value <= a.value) ? b : a;
    else if constexpr (is_real<T>)
        return {REDUCTION == SUM ? a.value + b.value : a.value * b.value};
    else
        return {(T)(REDUCTION == SUM ? (uint64_t)a.value + b.value : (uint64_t)a.value * b.value)};
}

FUNCTION item read(const parameter &p, int64_t at, int64_t step) {
    return {p.input[at], TRACKS && p.has_positions ? p.input_positions[at] : step};
}

FUNCTION void write(item total, T *values, int64_t *positions, int64_t at) {
    values[at] = total.value;
    if constexpr (TRACKS)
        positions[at] = total.position;
}

// What comes before a part. The first step of a line ignores it.
FUNCTION item carried_into(const parameter &p, int64_t part, int64_t slot) {
    if (!WRITES || part == 0)
        return {};
    return {p.part_values[slot - p.inner], TRACKS ? p.part_positions[slot - p.inner] : 0};
}

FUNCTION item from_lane(item own, int lane) {
    return {__shfl_sync(~0U, own.value, lane), TRACKS ? __shfl_sync(~0U, own.position, lane) : 0};
}

FUNCTION void walk_column(const parameter &p, int64_t worker) {
    int64_t column = worker % p.inner, part = worker / p.inner % p.parts, outer = worker / p.inner / p.parts;
    if (outer >= p.outer)
        return;
    int64_t first = part * p.share, end = min(first + p.share, p.length),
            base = outer * p.length * p.inner + column;
    item total = carried_into(p, part, worker);
    for (int64_t start = first; start < end; start += LOADS) {
        item items[LOADS];
        EACH(i, LOADS) items[i] = start + i < end ? read(p, base + (start + i) * p.inner, start + i) : item{};
        EACH(i, LOADS) {
            if (start + i >= end)
                break;
            total = start + i == (WRITES ? 0 : first) ? items[i] : combine(total, items[i]);
            if constexpr (WRITES)
                write(total, p.values, p.positions, base + (start + i) * p.inner);
        }
    }
    if constexpr (!WRITES)
        write(total, p.part_values, p.part_positions, worker);
}

// The lanes take neighbouring elements, which may be of different rows. `reach` says how many elements
// before a lane's own belong to its total.
FUNCTION item scan_lanes(item own, item carried, int reach) {
    int lane = threadIdx.x % 32;
    EACH(level, 5) {
        item earlier = from_lane(own, lane - (1 << level));
        if (min(lane, reach) >= 1 << level)
            own = combine(earlier, own);
    }
    return reach > lane ? combine(carried, own) : own;
}

FUNCTION void walk_rows(const parameter &p, int64_t worker) {
    int64_t part = worker % p.parts, first = part * p.share;
    int64_t base = p.parts == 1 ? worker * p.share : worker / p.parts * p.length + first;
    if (base >= p.outer * p.length)
        return;
    // Steps count from the start of the share, which holds whole rows or is within one.
    int count = min(p.share, p.parts == 1 ? p.outer * p.length - base : p.length - first);
    int lane = threadIdx.x % 32, period = min(p.length, p.share), step = lane % period, advance = 32 % period;
    int lead = WRITES && part > 0 ? 32 : 0;
    item carried = carried_into(p, part, worker);
    for (int start = lane; start - lane < count; start += 32 * LOADS) {
        item items[LOADS];
        int steps[LOADS];
        EACH(i, LOADS) {
            items[i] = start + 32 * i < count ? read(p, base + start + 32 * i, first + step) : item{};
            steps[i] = step;
            step += advance - (step + advance >= period ? period : 0);
        }
        EACH(i, LOADS) {
            item total = scan_lanes(items[i], carried, steps[i] + lead);
            carried = from_lane(total, 31);
            if (WRITES && start + 32 * i < count)
                write(total, p.values, p.positions, base + start + 32 * i);
            if (!WRITES && start + 32 * i == count - 1)
                write(total, p.part_values, p.part_positions, worker);
        }
    }
}

ENTRY(parameter) {
    int64_t thread = (int64_t)(p.first_block + blockIdx.x) * BLOCK_THREADS + threadIdx.x;
    if constexpr (ALONG_ROWS)
        walk_rows(p, thread / 32);
    else
        walk_column(p, thread);
}
