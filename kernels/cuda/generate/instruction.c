// The source for each kind of instruction.
#include "kernels/cuda/generate/writer.h"

static const struct instruction *instruction_at(const struct writer *writer, int index) {
    return &writer->kernel->instructions[index];
}

static const struct access *access_of(const struct writer *writer, int index) {
    return &writer->kernel->accesses[instruction_at(writer, index)->access];
}

// Starts a statement that runs for each of the instruction's steps, and for each of `lanes`.
static void start_each(struct writer *writer, int index, int lanes) {
    write_line(writer, "EACH(s, %d) EACH(l, %d) ", steps_of(writer, index), lanes);
}

// Continues a sum with the access's terms at step s and lane l, less its offset.
static void write_terms(struct writer *writer, int index) {
    const struct access *access = access_of(writer, index);
    write_more(writer, " + (0");
    for (int d = 0; d < writer->kernel->rank; d++) {
        if (access->strides[d] == 0)
            continue;
        write_more(writer, " + (i%d[%c]%s)", d, d >= writer->schedule->outer_rank ? 's' : '0',
                   d == writer->schedule->lane_dimension ? " + l" : "");
        struct name stride = name_of("stride%d_%d", instruction_at(writer, index)->access, d);
        if (access->strides[d] != 1)
            write_more(writer, " * %s", index_argument(writer, stride, access->strides[d]).text);
    }
    write_more(writer, ")");
}

static void write_position(struct writer *writer, int index) {
    int64_t offset = access_of(writer, index)->offset;
    write_more(writer, "%s", integer_argument(writer, name_of("offset%d", index), 8, offset).text);
    write_terms(writer, index);
}

static void write_address(struct writer *writer, int index) {
    const struct instruction *instruction = instruction_at(writer, index);
    const struct access *access = access_of(writer, index);
    struct patch patch = {.kind = PATCH_ADDRESS,
                          .dtype = instruction->dtype,
                          .number = access->buffer,
                          .offset = access->offset * dtype_size(instruction->dtype)};
    write_more(writer, "%s", patched_argument(writer, name_of("address%d", index), patch).text);
    write_terms(writer, index);
    if (instruction->kind == INSTRUCTION_LOAD && instruction->operands[0] != NO_OPERAND)
        write_more(writer, " + %s", value_of(writer, instruction->operands[0]).text);
}

static bool is_vector(const struct writer *writer, int index, int unit) {
    return lanes_of(writer, index) > 1 && access_is_aligned(writer->kernel, access_of(writer, index),
                                                            writer->schedule->lane_dimension, unit);
}

static bool is_aligned_vector(const struct writer *writer, int index) {
    return is_vector(writer, index,
                     vector_alignment(instruction_at(writer, index)->dtype, writer->schedule->width));
}

// The function that loads all lanes at once, or NULL. If only a run knows how a gathered vector is aligned,
// its load is a branch, which later loads wait for.
static const char *vector_loader(const struct writer *writer, int index) {
    const struct instruction *load = instruction_at(writer, index);
    int operand = load->operands[0];
    if (operand == NO_OPERAND)
        return is_aligned_vector(writer, index) ? "load_vector" : NULL;
    if (lanes_of(writer, operand) > 1 || !is_vector(writer, index, 1))
        return NULL;
    bool keeps_alignment =
        load->code >= __builtin_ctz((unsigned)vector_alignment(load->dtype, writer->schedule->width));
    return keeps_alignment && is_aligned_vector(writer, index) ? "load_vector" : "load_neighbours";
}

static void start_assignment(struct writer *writer, int index) {
    start_each(writer, index, lanes_of(writer, index));
    write_more(writer, "v%d[s][l] = ", index);
}

static void write_load(struct writer *writer, int index) {
    if (writer->schedule->stages && is_stageable(writer->kernel, writer->schedule, index)) {
        start_each(writer, index, 1);
        write_more(writer, "load_vector(v%d[s], staged%d + i%d[s]);", index, index,
                   writer->schedule->lane_dimension);
        return;
    }
    const char *loader = vector_loader(writer, index);
    if (loader) {
        start_each(writer, index, 1);
        write_more(writer, "%s(v%d[s], ", loader, index);
    } else {
        start_assignment(writer, index);
        write_more(writer, "load(");
    }
    write_address(writer, index);
    write_more(writer, ");");
}

void write_staging(struct writer *writer) {
    const struct kernel *kernel = writer->kernel;
    const struct schedule *schedule = writer->schedule;
    for (int i = 0; i < kernel->instruction_count; i++) {
        if (!is_stageable(kernel, schedule, i))
            continue;
        write_line(writer, "const auto staged%d = [&] {", i);
        write_line(writer, "    const int s = 0, l = 0, i%d[1] = {};", schedule->lane_dimension);
        write_line(writer, "    return stage_row(%s, ",
                   index_argument(writer, name_of("staging%d", i), staging_offset(kernel, schedule, i)).text);
        write_address(writer, i);
        write_more(writer, ", %s);", index_argument(writer, name_of("length"), schedule->length).text);
        write_line(writer, "}();");
    }
    write_line(writer, "await_staging();");
}

static void write_random(struct writer *writer, int index) {
    if (lanes_of(writer, index) % 4 == 0 && is_vector(writer, index, 4)) {
        start_each(writer, index, 1);
        write_more(writer, "random_vector(v%d[s], ", index);
    } else {
        start_assignment(writer, index);
        write_more(writer, "random_bits(");
    }
    const int16_t *operands = instruction_at(writer, index)->operands;
    write_more(writer, "%s, %s, ", value_of(writer, operands[0]).text, value_of(writer, operands[1]).text);
    write_position(writer, index);
    write_more(writer, ");");
}

static void write_pointwise(struct writer *writer, const struct instruction *instruction) {
    int count = 1;
    while (count < COUNT_OF(instruction->operands) && instruction->operands[count] != NO_OPERAND)
        count++;
    // The last operand has the formula's type, even where the first operand or the result is a bool.
    enum dtype dtype = instruction_at(writer, instruction->operands[count - 1])->dtype;
    write_more(writer, "%s(", formula_of(instruction->code, dtype).text);
    for (int i = 0; i < count; i++)
        write_more(writer, "%s%s", value_of(writer, instruction->operands[i]).text,
                   i + 1 < count ? ", " : ")");
}

static void write_expression(struct writer *writer, int index) {
    const struct instruction *instruction = instruction_at(writer, index);
    if (instruction->kind == INSTRUCTION_SCALAR) {
        struct patch patch = {
            .kind = PATCH_SCALAR, .dtype = dtype_widened(instruction->dtype), .number = instruction->code};
        write_more(writer, "%s", patched_argument(writer, name_of("scalar%d", index), patch).text);
    } else if (instruction->kind == INSTRUCTION_POSITION) {
        write_position(writer, index);
    } else if (instruction->kind == INSTRUCTION_CAST) {
        write_more(writer, "widen(convert<%s>(%s))", stored_type(instruction->dtype),
                   value_of(writer, instruction->operands[0]).text);
    } else if (instruction->kind == INSTRUCTION_POINTWISE) {
        write_pointwise(writer, instruction);
    } else {
        write_more(writer, "%s", value_of(writer, instruction->operands[0]).text);
    }
}

void write_value(struct writer *writer, int index) {
    const struct instruction *instruction = instruction_at(writer, index);
    write_line(writer, "%s v%d[%d][%d];", register_type(instruction->dtype), index, steps_of(writer, index),
               lanes_of(writer, index));
    if (instruction->kind == INSTRUCTION_LOAD) {
        write_load(writer, index);
    } else if (instruction->kind == INSTRUCTION_RANDOM) {
        write_random(writer, index);
    } else {
        start_assignment(writer, index);
        write_expression(writer, index);
        write_more(writer, ";");
    }
}

// A store converts by itself, so it need not wait for a cast of a float to its dtype.
static int stored_operand(const struct writer *writer, const struct instruction *store) {
    const struct instruction *cast = instruction_at(writer, store->operands[0]);
    bool rounds = cast->kind == INSTRUCTION_CAST && cast->dtype == store->dtype &&
                  dtype_is_floating(cast->dtype) &&
                  dtype_widened(instruction_at(writer, cast->operands[0])->dtype) == DTYPE_FLOAT32;
    return rounds ? cast->operands[0] : store->operands[0];
}

static struct name lane_clause_of(struct writer *writer, int index, const char *lane) {
    return is_walked(writer, index) ? lane_clause(writer, lane) : name_of("%s", "");
}

static void write_lane_stores(struct writer *writer, int index, int operand, const char *condition) {
    start_each(writer, index, lanes_of(writer, index));
    write_more(writer, "if (%s%s) store(%s, ", condition, lane_clause_of(writer, index, "l").text,
               value_of(writer, operand).text);
    write_address(writer, index);
    write_more(writer, ");");
}

static void write_store(struct writer *writer, int index, const char *condition) {
    int operand = stored_operand(writer, instruction_at(writer, index)), lanes = lanes_of(writer, index);
    if (!is_aligned_vector(writer, index)) {
        write_lane_stores(writer, index, operand, condition);
        return;
    }
    struct name whole = lane_clause_of(writer, index, name_of("%d", lanes - 1).text);
    start_each(writer, index, 1);
    write_more(writer, "if (%s%s) store_vector<%d>(v%d[%c], ", condition, whole.text, lanes, operand,
               steps_of(writer, operand) > 1 ? 's' : '0');
    write_address(writer, index);
    write_more(writer, ");");
    if (!whole.text[0])
        return;
    write_more(writer, " else if (%s) EACH(l, %d) if (true%s) store(%s, ", condition, lanes,
               lane_clause(writer, "l").text, value_of(writer, operand).text);
    write_address(writer, index);
    write_more(writer, ");");
}

// A thread reports once for all its steps and lanes, which keeps the rare path short.
static void write_report(struct writer *writer, int index, const char *condition) {
    const struct instruction *check = instruction_at(writer, index);
    struct name value =
        check->operands[1] == NO_OPERAND ? name_of("0") : value_of(writer, check->operands[1]);
    write_line(writer, "failure failure%d = {};", index);
    start_each(writer, index, lanes_of(writer, index));
    write_more(writer, "if (%s%s && !v%d[s][l]) failure%d = {true, %s};", condition,
               lane_clause_of(writer, index, "l").text, index, index, value.text);
    struct name errors = patched_argument(writer, name_of("errors"), (struct patch){.kind = PATCH_ERRORS});
    write_line(writer, "report(failure%d, %s, %s);", index, errors.text,
               integer_argument(writer, name_of("check%d", index), 4, check->code).text);
}

void write_effect(struct writer *writer, int index, const char *condition) {
    if (instruction_at(writer, index)->kind == INSTRUCTION_STORE)
        write_store(writer, index, condition);
    else
        write_report(writer, index, condition);
}
