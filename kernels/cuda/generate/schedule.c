// Chooses a kernel's schedule. Sizes only pick among a few classes, so that a new size rarely means new
// source.
#include "kernels/cuda/generate/schedule.h"

#include <stdlib.h>

enum {
    VECTOR_BYTES = 16,
    WIDTH_MAX = 8,
    STEPS_MAX = 8,
    LOOP_STEPS = 4,
    SLAB_ROWS_MIN = 16,      // So that the last slab, which may be short, wastes little.
    LOOP_LANES_MAX = 16,     // Steps times width.
    HELD_LANES_MAX = 32,     // The same, where holding a row saves reading it again.
    UNROLLED_MAX = 1024,     // Instructions times steps times width: bounds compile time and registers.
    BYTES_IN_FLIGHT = 32,    // For each thread and operand, to cover the latency of memory.
    COALESCED_BYTES = 64,    // The narrowest strip of columns that is worth a block.
    SHORT_COLUMN = 1024,     // Up to here, narrower strips are quicker than a second launch.
    RAGGED_FROM = 1024,      // Shorter rows gain too little for a source of their own.
    UNSPLIT_ROUNDS = 4,      // A second launch takes about as long as this many rounds of a loop.
    FILLING_BLOCKS = 4,      // For each multiprocessor: fewer leave memory idle.
    SPLIT_BLOCKS = 32,       // For each multiprocessor: enough waves that the last matters little.
    WAVE_BLOCKS = 2,         // For each multiprocessor: as many as fit when a thread holds HELD_LANES_MAX.
    LIGHT_WAVE_BLOCKS = 3,   // The same for a kernel that only reduces.
    WAVE_ROUNDS = 64,        // Of a loop, in which one wave reads some hundred MB.
    LARGE_VECTORS = 4096,    // For each multiprocessor: from here on bandwidth matters, and not latency.
    NARROW_EXTENT = 1 << 30, // Leaves room for an int32 position to step past the end.
};

int kernel_count_of(const struct kernel *kernel, enum instruction_kind kind) {
    int count = 0;
    for (int i = 0; i < kernel->instruction_count; i++)
        count += kernel->instructions[i].kind == kind;
    return count;
}

bool access_is_aligned(const struct kernel *kernel, const struct access *access, int lane_dimension,
                       int unit) {
    for (int d = 0; d < kernel->rank; d++)
        if (d != lane_dimension && access->strides[d] % unit)
            return false;
    return access->strides[lane_dimension] == 1 && access->offset % unit == 0;
}

// The least power of two that reaches `wanted`, or `most`, which is one.
static int power_of_two(int64_t wanted, int most) {
    int power = 1;
    while (power < wanted && power < most)
        power *= 2;
    return power;
}

static bool is_contiguous(const struct kernel *kernel, const struct instruction *instruction, int dimension) {
    return (instruction->kind == INSTRUCTION_LOAD || instruction->kind == INSTRUCTION_STORE) &&
           llabs(kernel->accesses[instruction->access].strides[dimension]) == 1;
}

// The lanes go where most of the traffic is contiguous.
static bool goes_across(const struct kernel *kernel) {
    double along = 0, across = 0;
    for (int i = 0; i < kernel->instruction_count; i++) {
        const struct instruction *instruction = &kernel->instructions[i];
        if (!kernel_varies_along_row(kernel, instruction))
            continue;
        double bytes = dtype_size(instruction->dtype);
        for (int d = 0; d < kernel->rank; d++)
            bytes *= instruction->varies >> d & 1 ? (double)kernel->sizes[d] : 1;
        along += is_contiguous(kernel, instruction, kernel->rank - 1) ? bytes : 0;
        across += is_contiguous(kernel, instruction, kernel->outer_rank - 1) ? bytes : 0;
    }
    return across > along || kernel_row_length(kernel) == 1;
}

// It goes by the accesses that vary in the most dimensions, as what is broadcast comes from the cache.
static int widest_element(const struct kernel *kernel, int dimension) {
    int widest = 0, most = 0;
    for (int i = 0; i < kernel->instruction_count; i++) {
        const struct instruction *instruction = &kernel->instructions[i];
        int varying = __builtin_popcount(instruction->varies);
        if (!is_contiguous(kernel, instruction, dimension) || varying < most)
            continue;
        widest = MAX(varying > most ? 0 : widest, dtype_size(instruction->dtype));
        most = varying;
    }
    return widest ? widest : (int)sizeof(float);
}

// Whether long rows start at whole vectors, so that the last of each can be loaded though the row ends in it.
static bool may_be_ragged(const struct kernel *kernel, int dimension, int width) {
    bool possible = dimension == kernel->outer_rank && dimension == kernel->rank - 1 &&
                    kernel->sizes[dimension] >= RAGGED_FROM;
    for (int i = 0; i < kernel->instruction_count && possible; i++) {
        const struct instruction *instruction = &kernel->instructions[i];
        bool indexed = instruction->kind == INSTRUCTION_LOAD && instruction->operands[0] != NO_OPERAND;
        if (instruction->access >= 0 && instruction->kind != INSTRUCTION_POSITION &&
            kernel_varies_along_row(kernel, instruction))
            possible = !indexed &&
                       access_is_aligned(kernel, &kernel->accesses[instruction->access], dimension, width);
    }
    return possible;
}

// A misaligned load can go lane by lane, as the cache joins the lanes up again. A store has no such help.
static bool width_fits(const struct kernel *kernel, int dimension, int width) {
    for (int i = 0; i < kernel->instruction_count; i++) {
        const struct instruction *store = &kernel->instructions[i];
        if (store->kind == INSTRUCTION_STORE && is_contiguous(kernel, store, dimension) &&
            !access_is_aligned(kernel, &kernel->accesses[store->access], dimension,
                               vector_alignment(store->dtype, width)))
            return false;
    }
    return kernel->sizes[dimension] % width == 0 || may_be_ragged(kernel, dimension, width);
}

static int choose_width(const struct kernel *kernel, int dimension) {
    int width = MIN(VECTOR_BYTES / widest_element(kernel, dimension), WIDTH_MAX);
    if (kernel_count_of(kernel, INSTRUCTION_RANDOM))
        width = MAX(width, 4); // That many share a Philox block.
    while (width > 1 && !width_fits(kernel, dimension, width))
        width /= 2;
    return width;
}

static bool needs_wide_indices(const struct kernel *kernel) {
    for (int i = 0; i < kernel->access_count; i++) {
        double span = 0;
        for (int d = 0; d < kernel->rank; d++)
            span += (double)llabs(kernel->accesses[i].strides[d]) * (double)(kernel->sizes[d] - 1);
        if (span > INT32_MAX)
            return true;
    }
    return kernel_extent(kernel, 0, kernel->rank) > NARROW_EXTENT;
}

static bool is_large(const struct schedule *schedule, int multiprocessors) {
    return schedule->rows * schedule->length >= (int64_t)multiprocessors * LARGE_VECTORS;
}

static int vector_bytes(const struct kernel *kernel, const struct schedule *schedule) {
    return schedule->width * widest_element(kernel, schedule->lane_dimension);
}

// Such a kernel keeps no value for a store, and much of it is done once for each row.
static bool only_reduces_columns(const struct kernel *kernel, const struct schedule *schedule) {
    for (int i = 0; i < kernel->instruction_count; i++)
        if (kernel->instructions[i].kind == INSTRUCTION_STORE &&
            kernel_varies_along_row(kernel, &kernel->instructions[i]))
            return false;
    return schedule->across && !kernel->revisits_rows;
}

static int affordable_steps(const struct kernel *kernel, const struct schedule *schedule, int lanes) {
    int unrolled = only_reduces_columns(kernel, schedule) ? 2 * UNROLLED_MAX : UNROLLED_MAX;
    int steps = MIN(lanes, unrolled / kernel->instruction_count) / schedule->width;
    return MAX(1, MIN(steps, STEPS_MAX));
}

static bool gains_by_slabs(const struct kernel *kernel, int steps) {
    bool shares = false;
    for (int i = 0; i < kernel->instruction_count; i++) {
        const struct instruction *load = &kernel->instructions[i];
        shares |= load->kind == INSTRUCTION_LOAD && load->varies && !(load->varies & 1);
    }
    return shares && steps > 1 && kernel->sizes[0] >= (int64_t)SLAB_ROWS_MIN * steps;
}

static void spread_elements(const struct kernel *kernel, int multiprocessors, struct schedule *schedule) {
    int wanted = is_large(schedule, multiprocessors) ? BYTES_IN_FLIGHT / vector_bytes(kernel, schedule) : 1;
    schedule->team = BLOCK_THREADS;
    schedule->steps = MAX(1, MIN(wanted, affordable_steps(kernel, schedule, LOOP_LANES_MAX)));
    schedule->slabs = gains_by_slabs(kernel, schedule->steps);
    schedule->tiles = 1;
    if (schedule->slabs) {
        schedule->length = schedule->length / kernel->sizes[0] * divide_up(kernel->sizes[0], schedule->steps);
        schedule->parts = divide_up(schedule->length, BLOCK_THREADS);
        return;
    }
    schedule->parts = divide_up(schedule->length, (int64_t)BLOCK_THREADS * schedule->steps);
}

// A small problem gets a thread for each vector. A large one spends less on folding with smaller teams.
static int team_along(const struct schedule *schedule, int multiprocessors) {
    int64_t wanted = schedule->length;
    if (is_large(schedule, multiprocessors))
        wanted = MAX(divide_up(wanted, LOOP_STEPS), MIN(wanted, 8));
    return power_of_two(wanted, BLOCK_THREADS);
}

// A warp reads a strip of neighbouring columns. The strips narrow while they are too few to go round.
static int team_across(const struct kernel *kernel, const struct schedule *schedule, int multiprocessors) {
    int strip = power_of_two(schedule->rows, 32);
    bool stays_whole = kernel->revisits_rows || schedule->length <= SHORT_COLUMN;
    while (stays_whole && strip > 1 && divide_up(schedule->rows, strip) < multiprocessors &&
           strip * vector_bytes(kernel, schedule) > COALESCED_BYTES)
        strip /= 2;
    int steps = is_large(schedule, multiprocessors) ? LOOP_STEPS : 1;
    return power_of_two(divide_up(schedule->length, steps), BLOCK_THREADS / strip);
}

static void spread_rows(const struct kernel *kernel, int multiprocessors, struct schedule *schedule) {
    schedule->team = schedule->across ? team_across(kernel, schedule, multiprocessors)
                                      : team_along(schedule, multiprocessors);
    schedule->tiles = divide_up(schedule->rows, BLOCK_THREADS / schedule->team);
    int64_t needed = divide_up(schedule->length, schedule->team);
    int held = kernel->revisits_rows ? affordable_steps(kernel, schedule, HELD_LANES_MAX) : 1;
    schedule->loops = needed > held;
    schedule->steps = (int)needed;
    if (!schedule->loops)
        return;
    int wanted = MAX(LOOP_STEPS, BYTES_IN_FLIGHT / vector_bytes(kernel, schedule));
    int lanes = schedule->across ? HELD_LANES_MAX : LOOP_LANES_MAX; // Columns have few blocks; see below.
    schedule->steps = MIN(power_of_two(needed, wanted), affordable_steps(kernel, schedule, lanes));
}

// Each block leaves a partial for all of its columns, so they get as few waves of blocks as can be sliced.
static int64_t parts_across(const struct kernel *kernel, int multiprocessors, const struct schedule *schedule,
                            int64_t rounds) {
    int64_t wave =
        (int64_t)multiprocessors * (only_reduces_columns(kernel, schedule) ? LIGHT_WAVE_BLOCKS : WAVE_BLOCKS);
    return MAX(2, wave * divide_up(schedule->tiles * rounds, wave * WAVE_ROUNDS) / schedule->tiles);
}

static void split_rows(const struct kernel *kernel, int multiprocessors, struct schedule *schedule) {
    int64_t rounds = divide_up(schedule->length, (int64_t)schedule->team * schedule->steps);
    if (rounds <= UNSPLIT_ROUNDS || schedule->tiles >= (int64_t)multiprocessors * FILLING_BLOCKS)
        return;
    schedule->parts = MIN(divide_up((int64_t)multiprocessors * SPLIT_BLOCKS, schedule->tiles), rounds / 2);
    if (schedule->across)
        schedule->parts = MIN(schedule->parts, parts_across(kernel, multiprocessors, schedule, rounds));
    schedule->leaves_partials = true;
}

struct schedule schedule_kernel(const struct kernel *kernel, int multiprocessors, bool may_split) {
    bool reduces = kernel_count_of(kernel, INSTRUCTION_REDUCE) > 0;
    struct schedule schedule = {
        .outer_rank = reduces ? kernel->outer_rank : 0,
        .across = reduces && goes_across(kernel),
        .wide_indices = needs_wide_indices(kernel),
        .parts = 1,
    };
    schedule.lane_dimension = (schedule.across ? kernel->outer_rank : kernel->rank) - 1;
    schedule.width = choose_width(kernel, schedule.lane_dimension);
    schedule.rows = kernel_extent(kernel, 0, schedule.outer_rank);
    schedule.length = kernel_extent(kernel, schedule.outer_rank, kernel->rank);
    int64_t *vectors = schedule.across ? &schedule.rows : &schedule.length;
    schedule.ragged = *vectors % schedule.width != 0;
    *vectors = divide_up(*vectors, schedule.width);
    if (!reduces) {
        spread_elements(kernel, multiprocessors, &schedule);
        return schedule;
    }
    spread_rows(kernel, multiprocessors, &schedule);
    if (may_split && !kernel->revisits_rows)
        split_rows(kernel, multiprocessors, &schedule);
    return schedule;
}

bool is_stageable(const struct kernel *kernel, const struct schedule *schedule, int index) {
    const struct instruction *load = &kernel->instructions[index];
    return load->kind == INSTRUCTION_LOAD && load->operands[0] == NO_OPERAND &&
           load->varies == (1U << kernel->rank) - 1 &&
           schedule->width * dtype_size(load->dtype) == VECTOR_BYTES &&
           access_is_aligned(kernel, &kernel->accesses[load->access], schedule->lane_dimension,
                             schedule->width);
}

// The rows come after the cells through which a team folds.
int64_t staging_offset(const struct kernel *kernel, const struct schedule *schedule, int index) {
    int64_t offset = BLOCK_THREADS * sizeof(double);
    for (int i = 0; i < index; i++)
        offset += is_stageable(kernel, schedule, i) ? schedule->length * VECTOR_BYTES : 0;
    return offset;
}

// The rows of all the blocks that run at once are too many for the second-level cache to keep.
void schedule_staging(const struct kernel *kernel, int shared_bytes, struct schedule *schedule) {
    int64_t end = staging_offset(kernel, schedule, kernel->instruction_count);
    schedule->stages = kernel->revisits_rows && schedule->loops && !schedule->across &&
                       schedule->team == BLOCK_THREADS && kernel->rank == kernel->outer_rank + 1 &&
                       end > staging_offset(kernel, schedule, 0) && end <= shared_bytes;
}
