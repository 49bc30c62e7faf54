// The outline of a body: a thread finds its row, walks it once for each pass, and folds with its team.
//
// A thread past the end of the rows or of its row works on the last element again, and is only kept from
// having any effect. So loads need no branches, and every thread reaches every barrier. Effects come
// after all loads, which the compiler could not otherwise move ahead of them.
#include "graph/ops/pointwise.h"
#include "kernels/cuda/generate/writer.h"

// A finishing kernel has a load for each of the reductions, so it can be longer than the original.
enum { INSTRUCTIONS_MAX = 2 * KERNEL_INSTRUCTIONS_MAX };

static bool has_effect(const struct instruction *instruction) {
    return instruction->kind == INSTRUCTION_STORE || instruction->kind == INSTRUCTION_CHECK;
}

static bool is_reduction_of(const struct instruction *instruction, int pass) {
    return instruction->kind == INSTRUCTION_REDUCE && instruction->pass == pass + 1;
}

// How far apart the members of a team are among the block's threads.
static int spacing_of(const struct schedule *schedule) {
    return schedule->across ? BLOCK_THREADS / schedule->team : 1;
}

// Moves the first coordinate, in `rest`, to the step's own slab.
static void write_slab(struct writer *writer) {
    int64_t size = writer->kernel->sizes[0];
    struct name whole = index_argument(writer, name_of("first_size"), size);
    write_line(writer, "    rest += s * %s;",
               index_argument(writer, name_of("slab"), divide_up(size, writer->schedule->steps)).text);
    write_line(writer, "    live[s] &= rest < %s;", whole.text);
    write_line(writer, "    rest = min(rest, %s - 1);", whole.text);
}

// Turns `position`, which counts up to `extent`, into live[s] and the coordinates of [first, end).
static void write_coordinates(struct writer *writer, int first, int end, int steps, const char *live,
                              const char *position, const char *extent) {
    const struct schedule *schedule = writer->schedule;
    write_line(writer, "bool %s[%d];", live, steps);
    for (int d = first; d < end; d++)
        write_line(writer, "index i%d[%d];", d, steps);
    write_line(writer, "EACH(s, %d) {", steps);
    write_line(writer, "    index rest = %s;", position);
    write_line(writer, "    %s[s] = rest < %s;", live, extent);
    write_line(writer, "    rest = min(rest, %s - 1);", extent);
    for (int d = end - 1; d >= first; d--) {
        int width = d == schedule->lane_dimension ? schedule->width : 1;
        if (d == first && schedule->slabs)
            write_slab(writer);
        if (d == first)
            write_line(writer, "    i%d[s] = rest * %d;", d, width);
        else
            write_line(writer, "    i%d[s] = take_digit(rest, %s) * %d;", d,
                       divisor_arguments(writer, d, writer->kernel->sizes[d] / width).text, width);
    }
    write_line(writer, "}");
}

static void write_thread_place(struct writer *writer) {
    const struct schedule *schedule = writer->schedule;
    int teams = BLOCK_THREADS / schedule->team;
    write_line(writer, "const index member = threadIdx.x / %d %% %d;", spacing_of(schedule), schedule->team);
    if (schedule->outer_rank == 0) {
        write_line(writer, "const index part = block;");
        write_line(writer, "const bool row_live[1] = {true};");
        return;
    }
    write_line(writer, "index tile = block;");
    if (schedule->leaves_partials)
        write_line(writer, "const index part = take_digit(tile, %s);",
                   divisor_arguments(writer, 0, schedule->parts).text);
    else
        write_line(writer, "const index part = 0;");
    write_line(writer, "const index row = tile * %d + threadIdx.x / %d %% %d;", teams,
               schedule->across ? 1 : schedule->team, teams);
    write_coordinates(writer, 0, schedule->outer_rank, 1, "row_live", "row",
                      index_argument(writer, name_of("rows"), schedule->rows).text);
}

static void open_walk(struct writer *writer) {
    const struct schedule *schedule = writer->schedule;
    int step = schedule->slabs ? 0 : schedule->team, round = schedule->team + step * (schedule->steps - 1);
    struct name length = index_argument(writer, name_of("length"), schedule->length);
    if (schedule->loops) {
        write_line(writer, "#pragma unroll 1");
        write_line(writer, "for (index start = part * %d; start < %s; start += %s) {", round, length.text,
                   index_argument(writer, name_of("advance"), round * schedule->parts).text);
        writer->depth++;
    } else {
        write_line(writer, "const index start = part * %d;", round);
    }
    write_coordinates(writer, schedule->outer_rank, writer->kernel->rank, schedule->steps, "live",
                      name_of("start + s * %d + member", step).text, length.text);
}

static const char *identity_of(const struct instruction *reduce) {
    if (reduce->code == REDUCTION_SUM || reduce->code == REDUCTION_PRODUCT)
        return reduce->code == REDUCTION_SUM ? "0" : "1";
    bool lowest = reduce->code == REDUCTION_MAXIMUM;
    if (dtype_is_floating(reduce->dtype))
        return lowest ? "-infinity()" : "infinity()";
    if (reduce->dtype == DTYPE_INT64)
        return lowest ? "~0x7fffffffffffffff" : "0x7fffffffffffffff";
    return lowest ? "~0x7fffffff" : "0x7fffffff";
}

static void open_reduction(struct writer *writer, int index) {
    static const int formulas[] = {[REDUCTION_SUM] = POINTWISE_plus,
                                   [REDUCTION_PRODUCT] = POINTWISE_mul,
                                   [REDUCTION_MAXIMUM] = POINTWISE_maximum,
                                   [REDUCTION_MINIMUM] = POINTWISE_minimum};
    const struct instruction *reduce = &writer->kernel->instructions[index];
    const char *type = register_type(reduce->dtype);
    write_line(writer, "auto combine%d = [](%s a, %s b) { return %s(a, b); };", index, type, type,
               reduce->code == REDUCTION_MAXIMUM && dtype_widened(reduce->dtype) == DTYPE_FLOAT32
                   ? "larger"
                   : formula_of(formulas[reduce->code], reduce->dtype).text);
    write_line(writer, "%s total%d[%d];", type, index, writer->schedule->width);
    write_line(writer, "EACH(l, %d) total%d[l] = %s;", writer->schedule->width, index, identity_of(reduce));
}

static void accumulate(struct writer *writer, int index) {
    write_line(writer, "EACH(s, %d) EACH(l, %d) if (live[s]%s) total%d[l] = combine%d(total%d[l], %s);",
               writer->schedule->steps, writer->schedule->width, lane_clause(writer, "l").text, index, index,
               index, value_of(writer, writer->kernel->instructions[index].operands[0]).text);
}

static void close_reduction(struct writer *writer, int index) {
    const struct schedule *schedule = writer->schedule;
    write_line(writer, "%s v%d[1][%d];", register_type(writer->kernel->instructions[index].dtype), index,
               lanes_of(writer, index));
    if (!schedule->across)
        write_line(writer, "fold_lanes(total%d, combine%d);", index, index);
    write_line(writer, "fold_team<%d, %d>(v%d[0], total%d, combine%d);", schedule->team, spacing_of(schedule),
               index, index, index);
}

// Marks the walked values that a pass's reductions and effects are computed from.
static void find_needed(const struct writer *writer, int pass, bool *needed) {
    for (int i = writer->kernel->instruction_count - 1; i >= 0; i--) {
        const struct instruction *instruction = &writer->kernel->instructions[i];
        needed[i] |= is_walked(writer, i) && has_effect(instruction) && instruction->pass == pass;
        if (!needed[i] && !is_reduction_of(instruction, pass))
            continue;
        for (int k = 0; k < COUNT_OF(instruction->operands); k++)
            if (instruction->operands[k] != NO_OPERAND && is_walked(writer, instruction->operands[k]))
                needed[instruction->operands[k]] = true;
    }
}

// Loads that wait for nothing go first, so that all are in flight at once.
static void write_values(struct writer *writer, const bool *needed, bool *written) {
    for (int early = 1; early >= 0; early--) {
        for (int i = 0; i < writer->kernel->instruction_count; i++) {
            const struct instruction *instruction = &writer->kernel->instructions[i];
            bool is_early = instruction->kind == INSTRUCTION_LOAD && instruction->operands[0] == NO_OPERAND;
            if (needed[i] && !written[i] && is_early == early && instruction->kind != INSTRUCTION_STORE) {
                write_value(writer, i);
                written[i] = true;
            }
        }
    }
}

static void write_row_values(struct writer *writer, int pass, bool *written) {
    bool needed[INSTRUCTIONS_MAX] = {0};
    for (int i = 0; i < writer->kernel->instruction_count; i++) {
        const struct instruction *instruction = &writer->kernel->instructions[i];
        needed[i] =
            !is_walked(writer, i) && instruction->pass == pass && instruction->kind != INSTRUCTION_REDUCE;
    }
    write_values(writer, needed, written);
}

static bool pass_walks(const struct writer *writer, int pass) {
    for (int i = 0; i < writer->kernel->instruction_count; i++) {
        const struct instruction *instruction = &writer->kernel->instructions[i];
        if (is_reduction_of(instruction, pass) ||
            (is_walked(writer, i) && has_effect(instruction) && instruction->pass == pass))
            return true;
    }
    return false;
}

static void each_reduction(struct writer *writer, int pass, void (*write)(struct writer *, int)) {
    for (int i = 0; i < writer->kernel->instruction_count; i++)
        if (is_reduction_of(&writer->kernel->instructions[i], pass))
            write(writer, i);
}

// A loop's values end with it, so the next pass computes them again.
static void write_walk(struct writer *writer, int pass, bool *written) {
    bool needed[INSTRUCTIONS_MAX] = {0}, written_in_loop[INSTRUCTIONS_MAX] = {0};
    find_needed(writer, pass, needed);
    each_reduction(writer, pass, open_reduction);
    if (writer->schedule->loops || pass == 0)
        open_walk(writer);
    write_values(writer, needed, writer->schedule->loops ? written_in_loop : written);
    each_reduction(writer, pass, accumulate);
    for (int i = 0; i < writer->kernel->instruction_count; i++) {
        const struct instruction *instruction = &writer->kernel->instructions[i];
        if (needed[i] && has_effect(instruction) && instruction->pass == pass)
            write_effect(writer, i, "row_live[0] && live[s]");
    }
    if (writer->schedule->loops) {
        writer->depth--;
        write_line(writer, "}");
    }
    each_reduction(writer, pass, close_reduction);
}

static void write_partials(struct writer *writer, struct partials partials) {
    const struct schedule *schedule = writer->schedule;
    struct name line =
        index_argument(writer, name_of("line"), schedule->across ? schedule->rows : schedule->parts);
    for (int i = 0; i < writer->kernel->instruction_count; i++) {
        const struct instruction *reduce = &writer->kernel->instructions[i];
        if (reduce->kind != INSTRUCTION_REDUCE)
            continue;
        struct patch patch = {.kind = PATCH_ADDRESS,
                              .dtype = dtype_widened(reduce->dtype),
                              .number = partials.buffer,
                              .offset = partials.offset};
        struct name address = patched_argument(writer, name_of("partials%d", i), patch);
        write_line(writer, "if (row_live[0] && member == 0) ");
        if (schedule->across && schedule->width > 1)
            write_more(writer, "store_vector<%d>(v%d[0], %s + (part * %s + row) * %d);", schedule->width, i,
                       address.text, line.text, schedule->width);
        else
            write_more(writer,
                       schedule->across ? "%s[part * %s + row] = v%d[0][0];"
                                        : "%s[row * %s + part] = v%d[0][0];",
                       address.text, line.text, i);
        partials.offset += partials_bytes(writer->kernel, schedule);
    }
}

static void write_passes(struct writer *writer, struct partials partials) {
    const struct kernel *kernel = writer->kernel;
    bool written[INSTRUCTIONS_MAX] = {0};
    int last_pass = 0;
    for (int i = 0; i < kernel->instruction_count; i++)
        last_pass = MAX(last_pass, kernel->instructions[i].pass);
    for (int pass = 0; pass <= last_pass; pass++) {
        write_row_values(writer, pass, written);
        if (pass_walks(writer, pass))
            write_walk(writer, pass, written);
        if (writer->schedule->leaves_partials) {
            write_partials(writer, partials);
            return;
        }
    }
    for (int i = 0; i < kernel->instruction_count; i++)
        if (!is_walked(writer, i) && has_effect(&kernel->instructions[i]))
            write_effect(writer, i, "row_live[0] && member == 0 && part == 0");
}

// A team that spans warps exchanges its totals through shared memory.
static int32_t shared_bytes_of(const struct kernel *kernel, const struct schedule *schedule) {
    if (schedule->stages)
        return (int32_t)staging_offset(kernel, schedule, kernel->instruction_count);
    int lanes = schedule->across ? schedule->width : 1, size = 0;
    for (int i = 0; i < kernel->instruction_count; i++)
        if (kernel->instructions[i].kind == INSTRUCTION_REDUCE)
            size = MAX(size, dtype_size(dtype_widened(kernel->instructions[i].dtype)));
    return schedule->team > 1 && schedule->team * spacing_of(schedule) > 32 ? BLOCK_THREADS * lanes * size
                                                                            : 0;
}

bool body_generate(const struct kernel *kernel, const struct schedule *schedule, struct partials partials,
                   struct body *body) {
    *body = (struct body){.blocks = schedule->tiles * schedule->parts,
                          .shared_bytes = shared_bytes_of(kernel, schedule)};
    struct writer writer = {
        .kernel = kernel, .schedule = schedule, .arguments = &body->arguments, .depth = 1};
    write_thread_place(&writer);
    if (schedule->stages)
        write_staging(&writer);
    write_passes(&writer, partials);
    bool written = !writer.fields.failed && !writer.code.failed;
    if (written)
        text_print(&body->source,
                   "typedef %s index;\n"
                   "struct alignas(8) arguments {\n%s};\n"
                   "FUNCTION void run(const arguments &p, uint32_t block) {%s\n}\n",
                   schedule->wide_indices ? "int64_t" : "int32_t", writer.fields.bytes, writer.code.bytes);
    text_free(&writer.fields);
    text_free(&writer.code);
    return written && !body->source.failed && !body->arguments.bytes.failed;
}

void body_free(struct body *body) {
    text_free(&body->source);
    arguments_free(&body->arguments);
}
