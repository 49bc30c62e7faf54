// Scatter on the CPU. The base is cut into regions, and one task takes all that lands in a region, in the
// part's order: so the result is that of a serial loop, and the random writes stay in the cache.
//
// Single elements are first sorted by region, a chunk at a time. Runs are few enough for every region's
// task to look through them all.
#include "graph/plan/scatter.h"
#include "kernels/cpu/fused/move.h"
#include "kernels/cpu/runner.h"

#include <string.h>

enum {
    CHUNK = 1 << 15,
    SHORTEST_RUN = 16,
    REGIONS_FOR_ELEMENTS = 256,
    REGIONS_FOR_RUNS = 64,
    REGION_BITS_FOR_ELEMENTS = 14, // At least.
    REGION_BITS_FOR_RUNS = 9,
    REGION_BITS_MAX = 32,
    REGIONS_MAX = ELEMENTS_MAX >> REGION_BITS_MAX,
};

// --- Combining values with the base ---

struct combiner {
    void (*listed)(void *region, const uint32_t *places, const void *values, int64_t count);
    void (*run)(void *start, const void *values, int64_t stride, int64_t count);
};

// The formula is in a, the base's element, and b.
#define COMBINER(name, Type, formula)                                                                    \
    static inline Type name##_one(Type a, Type b) {                                                      \
        (void)a;                                                                                         \
        return formula;                                                                                  \
    }                                                                                                    \
    static void name##_listed(void *region, const uint32_t *places, const void *values, int64_t count) { \
        typedef Type T;                                                                                  \
        T *base = region;                                                                                \
        for (int64_t i = 0; i < count; i++)                                                              \
            base[places[i]] = name##_one(base[places[i]], ((const T *)values)[i]);                       \
    }                                                                                                    \
    static void name##_run(void *start, const void *values, int64_t stride, int64_t count) {             \
        typedef Type T;                                                                                  \
        T *base = start;                                                                                 \
        for (int64_t i = 0; i < count; i++)                                                              \
            base[i] = name##_one(base[i], ((const T *)values)[i * stride]);                              \
    }                                                                                                    \
    static const struct combiner name = {name##_listed, name##_run};

#define ARITHMETIC(name, Type, Wrapping)                                                           \
    COMBINER(add_##name, Wrapping, a + b)                                                          \
    COMBINER(multiply_##name, Wrapping, (a) * (b))                                                 \
    COMBINER(maximum_##name, Type, (a > b) | (a != a) ? a : b)                                     \
    COMBINER(minimum_##name, Type, (a < b) | (a != a) ? a : b)                                     \
    static const struct combiner *const name##_combiners[] = {NULL, &add_##name, &multiply_##name, \
                                                              &maximum_##name, &minimum_##name};

// NOLINTBEGIN(misc-redundant-expression): a != a finds NaN, in formulas that integers share.
ARITHMETIC(int32, int32_t, uint32_t)
ARITHMETIC(int64, int64_t, uint64_t)
ARITHMETIC(float32, float, float)
ARITHMETIC(float64, double, double)
// NOLINTEND(misc-redundant-expression)
COMBINER(assign_1, uint8_t, b)
COMBINER(assign_2, uint16_t, b)
COMBINER(assign_4, uint32_t, b)
COMBINER(assign_8, uint64_t, b)

static const struct combiner *combiner_of(enum scatter_mode mode, enum dtype dtype) {
    static const struct combiner *const assigning[] = {
        [1] = &assign_1, [2] = &assign_2, [4] = &assign_4, [8] = &assign_8};
    static const struct combiner *const *const arithmetic[DTYPE_COUNT] = {
        [DTYPE_INT32] = int32_combiners,
        [DTYPE_INT64] = int64_combiners,
        [DTYPE_FLOAT32] = float32_combiners,
        [DTYPE_FLOAT64] = float64_combiners,
    };
    return mode == SCATTER_ASSIGN ? assigning[dtype_size(dtype)] : arithmetic[dtype][mode];
}

// --- Dividing the work ---

struct scatter {
    struct scatter_loop loop;
    const struct combiner *combiner;
    int size, region_bits;
    int64_t regions, chunks;
    bool sorts;
};

// A chunk's share of the workspace. Its elements for region r are [starts[r], starts[r + 1]). One that lands
// wholly in one region has nothing but `starts` written.
struct sorted {
    char *values;
    uint32_t *places, *starts;
};

struct scratch {
    int64_t positions[CHUNK], sources[CHUNK];
    uint64_t values[CHUNK];
    uint32_t places[CHUNK], next[REGIONS_MAX];
};

_Static_assert(sizeof(struct scratch) <= THREAD_SCRATCH_BYTES, "a thread's scratch holds a chunk");

static struct scatter scatter_of(const struct builtin_launch *launch) {
    const struct layout *base = &launch->operands[SCATTER_BASE];
    struct scatter scatter = {scatter_loop_of(launch, SHORTEST_RUN), .size = dtype_size(base->type.dtype)};
    int64_t width = scatter.loop.run.size, places = layout_elements(base);
    int64_t most = MIN(divide_up(scatter.loop.runs * width, CHUNK),
                       width > 1 ? MIN(width / 4, REGIONS_FOR_RUNS) : REGIONS_FOR_ELEMENTS);
    scatter.combiner = combiner_of(scatter.loop.mode, base->type.dtype);
    scatter.region_bits = width > 1 ? REGION_BITS_FOR_RUNS : REGION_BITS_FOR_ELEMENTS;
    while (scatter.region_bits < REGION_BITS_MAX && most << scatter.region_bits < places)
        scatter.region_bits++;
    scatter.regions = divide_up(places, (int64_t)1 << scatter.region_bits);
    scatter.chunks = divide_up(scatter.loop.runs, CHUNK);
    scatter.sorts = width == 1 && scatter.regions > 1;
    return scatter;
}

static int64_t sorted_bytes(const struct scatter *scatter) {
    return (int64_t)CHUNK * scatter->size + round_up((CHUNK + scatter->regions + 1) * 4, BUFFER_ALIGNMENT);
}

static struct sorted sorted_of(const struct job *job, int64_t chunk) {
    const struct scatter *scatter = job->prepared;
    char *values = (char *)job_buffer(job, job->launch->workspace) + chunk * sorted_bytes(scatter);
    uint32_t *places = (void *)(values + (int64_t)CHUNK * scatter->size);
    return (struct sorted){values, places, places + CHUNK};
}

static struct division divide(const struct launch *launch) {
    struct scatter scatter = scatter_of(launch->builtin);
    int64_t sorted_chunks = scatter.sorts ? scatter.chunks : 0;
    return (struct division){
        .tasks = {sorted_chunks, scatter.regions},
        .workspace_bytes = sorted_chunks * sorted_bytes(&scatter),
        .shared = scatter.regions > 1,
    };
}

static const void *prepare(struct arena *arena, const struct launch *launch, const struct loops *loops) {
    (void)loops;
    struct scatter scatter = scatter_of(launch->builtin);
    return arena_duplicate(arena, &scatter, sizeof scatter);
}

// --- Reading a chunk ---

static void *operand_of(const struct job *job, enum scatter_operand operand) {
    return job_buffer(job, job->launch->builtin->operands[operand].buffer);
}

// Some of a chunk's runs, along the fastest dimension.
struct line {
    int64_t first, length; // Within the chunk.
    int64_t coordinates[RANK_MAX], at[SCATTER_OPERAND_COUNT];
};

static void move_line(struct line *line, const struct scatter_loop *loop, int dim, int64_t steps) {
    line->coordinates[dim] += steps;
    for (int i = 0; i < SCATTER_OPERAND_COUNT; i++)
        line->at[i] += steps * loop->dims[dim].strides[i];
}

static struct line line_before(const struct scatter_loop *loop, int64_t chunk) {
    struct line line = {0};
    memcpy(line.at, loop->offsets, sizeof line.at);
    int64_t rest = chunk * CHUNK;
    for (int d = 0; d < loop->rank; rest /= loop->dims[d++].size)
        move_line(&line, loop, d, rest % loop->dims[d].size);
    return line;
}

static inline bool next_line(struct line *line, const struct scatter_loop *loop, int64_t count) {
    line->first += line->length;
    move_line(line, loop, 0, line->length);
    for (int d = 0; d + 1 < loop->rank && line->coordinates[d] == loop->dims[d].size; d++) {
        move_line(line, loop, d, -loop->dims[d].size);
        move_line(line, loop, d + 1, 1);
    }
    line->length = MIN(loop->dims[0].size - line->coordinates[0], count - line->first);
    return line->first < count;
}

static int64_t runs_in(const struct scatter_loop *loop, int64_t chunk) {
    return MIN(loop->runs - chunk * CHUNK, CHUNK);
}

// Where each of the chunk's runs starts in the base, and for longer runs than 1, in the part.
static void read_positions(const struct job *job, int64_t chunk, struct scratch *scratch) {
    const struct scatter_loop *loop = &((const struct scatter *)job->prepared)->loop;
    const struct scatter_dim along = loop->dims[0];
    const void *shifts = operand_of(job, SCATTER_SHIFTS);
    bool wide = job->launch->builtin->operands[SCATTER_SHIFTS].type.dtype == DTYPE_INT64;
    for (struct line line = line_before(loop, chunk); next_line(&line, loop, runs_in(loop, chunk));) {
        for (int64_t i = 0; i < line.length; i++) {
            int64_t at = line.at[SCATTER_SHIFTS] + i * along.strides[SCATTER_SHIFTS];
            int64_t shift = wide ? ((const int64_t *)shifts)[at] : ((const int32_t *)shifts)[at];
            scratch->positions[line.first + i] =
                line.at[SCATTER_BASE] + i * along.strides[SCATTER_BASE] + shift;
        }
        for (int64_t i = 0; i < line.length && loop->run.size > 1; i++)
            scratch->sources[line.first + i] = line.at[SCATTER_PART] + i * along.strides[SCATTER_PART];
    }
}

static const void *read_values(const struct job *job, int64_t chunk, struct scratch *scratch) {
    const struct scatter *scatter = job->prepared;
    const struct scatter_loop *loop = &scatter->loop;
    const char *part = operand_of(job, SCATTER_PART);
    if (layout_is_contiguous(&job->launch->builtin->operands[SCATTER_PART]))
        return part + chunk * CHUNK * scatter->size;
    for (struct line line = line_before(loop, chunk); next_line(&line, loop, runs_in(loop, chunk));) {
        struct window window = {1, (int)line.length, line.at[SCATTER_PART],
                                .stride = loop->dims[0].strides[SCATTER_PART]};
        tile_load((char *)scratch->values + line.first * scatter->size, part, &window, scatter->size);
    }
    return scratch->values;
}

// --- The tasks ---

// Leaves in starts[r + 1] how many positions are in region r, and says whether that is all in one.
static bool count_by_region(const int64_t *positions, int64_t count, int bits, uint32_t *starts) {
    int64_t differences = 0;
    for (int64_t i = 0; i < count; i++)
        differences |= positions[i] ^ positions[0];
    if (differences >> bits == 0) {
        starts[(positions[0] >> bits) + 1] = (uint32_t)count;
        return true;
    }
    for (int64_t i = 0; i < count; i++)
        starts[(positions[i] >> bits) + 1]++;
    return false;
}

// It is inlined for each size.
static inline __attribute__((always_inline)) void distribute(struct sorted sorted, struct scratch *scratch,
                                                             const char *values, int64_t count, int bits,
                                                             size_t size) {
    for (int64_t i = 0; i < count; i++) {
        int64_t position = scratch->positions[i];
        uint32_t to = scratch->next[position >> bits]++;
        sorted.places[to] = (uint32_t)(position & (((int64_t)1 << bits) - 1));
        memcpy(sorted.values + to * size, values + (size_t)i * size, size);
    }
}

static void sort_chunk(const struct job *job, int64_t chunk, struct scratch *scratch) {
    const struct scatter *scatter = job->prepared;
    struct sorted sorted = sorted_of(job, chunk);
    int64_t count = runs_in(&scatter->loop, chunk);
    int bits = scatter->region_bits;
    read_positions(job, chunk, scratch);
    memset(sorted.starts, 0, (size_t)(scatter->regions + 1) * sizeof *sorted.starts);
    bool together = count_by_region(scratch->positions, count, bits, sorted.starts);
    for (int64_t region = 0; region < scatter->regions; region++) {
        scratch->next[region] = sorted.starts[region];
        sorted.starts[region + 1] += sorted.starts[region];
    }
    if (together)
        return;
    const char *values = read_values(job, chunk, scratch);
    if (scatter->size == 1)
        distribute(sorted, scratch, values, count, bits, 1);
    else if (scatter->size == 2)
        distribute(sorted, scratch, values, count, bits, 2);
    else if (scatter->size == 4)
        distribute(sorted, scratch, values, count, bits, 4);
    else
        distribute(sorted, scratch, values, count, bits, 8);
}

static void combine_elements(const struct job *job, int64_t region, int64_t chunk, struct scratch *scratch) {
    const struct scatter *scatter = job->prepared;
    int64_t first = region << scatter->region_bits, count = runs_in(&scatter->loop, chunk);
    char *start = (char *)operand_of(job, SCATTER_BASE) + first * scatter->size;
    if (scatter->sorts) {
        struct sorted sorted = sorted_of(job, chunk);
        int64_t from = sorted.starts[region], share = sorted.starts[region + 1] - from;
        if (share < count) {
            scatter->combiner->listed(start, sorted.places + from, sorted.values + from * scatter->size,
                                      share);
            return;
        }
    }
    read_positions(job, chunk, scratch);
    for (int64_t i = 0; i < count; i++)
        scratch->places[i] = (uint32_t)(scratch->positions[i] - first);
    scatter->combiner->listed(start, scratch->places, read_values(job, chunk, scratch), count);
}

static void combine_runs(const struct job *job, int64_t region, int64_t chunk, struct scratch *scratch) {
    const struct scatter *scatter = job->prepared;
    int64_t first = region << scatter->region_bits, end = (region + 1) << scatter->region_bits;
    int64_t width = scatter->loop.run.size, stride = scatter->loop.run.strides[SCATTER_PART];
    char *base = operand_of(job, SCATTER_BASE);
    const char *part = operand_of(job, SCATTER_PART);
    read_positions(job, chunk, scratch);
    for (int64_t i = 0, count = runs_in(&scatter->loop, chunk); i < count; i++) {
        int64_t position = scratch->positions[i], from = MAX(position, first),
                to = MIN(position + width, end);
        if (from < to)
            scatter->combiner->run(base + from * scatter->size,
                                   part + (scratch->sources[i] + (from - position) * stride) * scatter->size,
                                   stride, to - from);
    }
}

static void run(const void *context, int64_t task, void *scratch) {
    const struct job *job = context;
    const struct scatter *scatter = job->prepared;
    if (job->phase == 0) {
        sort_chunk(job, task, scratch);
        return;
    }
    for (int64_t chunk = 0; chunk < scatter->chunks; chunk++)
        (scatter->loop.run.size > 1 ? combine_runs : combine_elements)(job, task, chunk, scratch);
}

const struct runner scatter_runner = {
    .offers = scatter_is_offered, .divide = divide, .prepare = prepare, .run = run};
