// Reads, writes and evaluates schedules.
#include "training/optimizer/optimizer.h"

#include "protocol/writer.h"

#include <inttypes.h>
#include <math.h>

static const struct {
    const char *name, *keys[5];
} kinds[] = {
    [SCHEDULE_CONSTANT] = {"constant", {"kind", "warmup"}},
    [SCHEDULE_LINEAR] = {"linear", {"kind", "warmup", "steps", "final"}},
    [SCHEDULE_COSINE] = {"cosine", {"kind", "warmup", "steps", "final"}},
    [SCHEDULE_STEP] = {"step", {"kind", "warmup", "every", "gamma"}},
    [SCHEDULE_EXPONENTIAL] = {"exponential", {"kind", "warmup", "gamma"}},
    [SCHEDULE_TABLE] = {"table", {"kind", "names", "values", "every"}},
};

// The dimensions of a table's values.
enum { ROWS, GROUPS, NAMES };

static bool has_key(const struct schedule *schedule, const char *key) {
    const char *const *known = kinds[schedule->kind].keys;
    while (*known && strcmp(*known, key) != 0)
        known++;
    return *known;
}

static status read_kind(const msgpack_object *map, struct schedule *schedule, struct error *error) {
    struct name name;
    TRY(FIELD(name, map, "kind", &name, error));
    for (int k = 0; k < COUNT_OF(kinds); k++)
        if (strcmp(kinds[k].name, name.text) == 0) {
            schedule->kind = (enum schedule_kind)k;
            return message_check_keys(map, kinds[k].name, kinds[k].keys, error);
        }
    return FAIL(error, INVALID_ARGUMENT,
                "there is no kind \"%s\", expected one of: constant linear cosine step exponential table",
                name.text);
}

static status read_factor(const msgpack_object *object, const char *what, double *result,
                          struct error *error) {
    TRY(read_real(object, what, result, error));
    if (!isfinite(*result) || *result < 0)
        return FAIL(error, INVALID_ARGUMENT, "%s is %g, expected a finite number of at least 0", what,
                    *result);
    return STATUS_OK;
}

static status read_numbers(const msgpack_object *map, struct schedule *schedule, struct error *error) {
    TRY(OPTIONAL_FIELD(integer, map, "warmup", &schedule->warmup, error));
    if (schedule->warmup < 0)
        return FAIL(error, INVALID_ARGUMENT, "warmup is %" PRId64 ", expected at least 0", schedule->warmup);
    if (has_key(schedule, "steps"))
        TRY(FIELD(count, map, "steps", &schedule->steps, error));
    if (has_key(schedule, "gamma"))
        TRY(FIELD(factor, map, "gamma", &schedule->gamma, error));
    if (schedule->kind == SCHEDULE_STEP || message_find(map, "every"))
        TRY(FIELD(count, map, "every", &schedule->every, error));
    return OPTIONAL_FIELD(factor, map, "final", &schedule->final, error);
}

static void apply_row(const struct schedule *schedule, int64_t row, int group, double *hypers) {
    const int64_t *sizes = schedule->values.type.shape.sizes;
    struct piece piece = schedule->values.piece;
    for (int n = 0; n < sizes[NAMES]; n++) {
        int64_t at = ((row * sizes[GROUPS] + group) * sizes[NAMES] + n) * (int64_t)sizeof(double);
        double value = 0;
        if (piece.blob)
            memcpy(&value, piece.blob->bytes + piece.offset + at, sizeof value);
        hypers[schedule->columns[n]] = value;
    }
}

static status read_columns(const struct optimizer_kind *kind, msgpack_object_array names,
                           struct schedule *schedule, struct error *error) {
    unsigned seen = 0;
    for (uint32_t n = 0; n < names.size; n++) {
        struct name name;
        TRY(read_name(&names.ptr[n], "names", &name, error));
        int h = kind_find_hyper(kind, name.text);
        if (h < 0)
            return FAIL(error, INVALID_ARGUMENT, "%s has no hyper-parameter \"%s\"", kind->name, name.text);
        if (seen >> h & 1)
            return FAIL(error, INVALID_ARGUMENT, "names has \"%s\" twice", name.text);
        seen |= 1U << h;
        schedule->columns[n] = h;
    }
    return STATUS_OK;
}

static status check_rows(const struct optimizer *optimizer, const struct schedule *schedule,
                         struct error *error) {
    const int64_t *sizes = schedule->values.type.shape.sizes;
    for (int64_t row = 0; row < sizes[ROWS]; row++)
        for (int g = 0; g < sizes[GROUPS]; g++) {
            struct group group = optimizer->groups[g];
            apply_row(schedule, row, g, group.hypers);
            if (group_check(optimizer->kind, &group, error) != STATUS_OK)
                return error_prefix(error, "row %" PRId64 ", group %d", row, g);
        }
    return STATUS_OK;
}

static status read_table(const struct optimizer *optimizer, const msgpack_object *map,
                         const struct named_tensor *values, struct schedule *schedule, struct error *error) {
    msgpack_object_array names;
    if (!values)
        return FAIL(error, INVALID_ARGUMENT, "a table needs values, and is set by tuning");
    TRY(FIELD(array, map, "names", &names, error));
    TRY(read_columns(optimizer->kind, names, schedule, error));
    const int64_t *sizes = values->type.shape.sizes;
    int all = optimizer->group_count;
    if (values->type.dtype != DTYPE_FLOAT64 || values->type.shape.rank != 3 ||
        shape_elements(&values->type.shape) == 0 || (sizes[GROUPS] != all && sizes[GROUPS] != all - 1) ||
        sizes[NAMES] != names.size)
        return FAIL(error, INVALID_ARGUMENT, "values is %s, expected float64[rows, %d, %u] and not empty",
                    type_text(&values->type).text, MAX(all - 1, 1), names.size);
    schedule->values = (struct named_tensor){"values", values->type, values->piece};
    return check_rows(optimizer, schedule, error);
}

static status read_schedule(const struct optimizer *optimizer, const msgpack_object *map,
                            const struct named_tensor *values, struct schedule *schedule,
                            struct error *error) {
    TRY(read_kind(map, schedule, error));
    TRY(read_numbers(map, schedule, error));
    schedule->varies = schedule->kind != SCHEDULE_CONSTANT || schedule->warmup > 0;
    return schedule->kind == SCHEDULE_TABLE ? read_table(optimizer, map, values, schedule, error) : STATUS_OK;
}

status optimizer_set_schedule(struct optimizer *optimizer, const msgpack_object *map,
                              const struct named_tensor *values, struct error *error) {
    struct schedule schedule = {.every = 1};
    msgpack_object_map entries;
    TRY(read_map(map, "schedule", &entries, error));
    if (read_schedule(optimizer, map, values, &schedule, error) != STATUS_OK)
        return error_prefix(error, "schedule");
    blob_keep(schedule.values.piece.blob);
    blob_release(optimizer->schedule.values.piece.blob);
    optimizer->schedule = schedule;
    return STATUS_OK;
}

void optimizer_write_schedule(const struct optimizer *optimizer, struct text *out) {
    const struct schedule *schedule = &optimizer->schedule;
    bool table = schedule->kind == SCHEDULE_TABLE;
    size_t count = 0;
    while (kinds[schedule->kind].keys[count])
        count++;
    write_map(out, count - table);
    WRITE_FIELD(string, out, "kind", kinds[schedule->kind].name);
    if (has_key(schedule, "warmup"))
        WRITE_FIELD(integer, out, "warmup", schedule->warmup);
    if (has_key(schedule, "steps"))
        WRITE_FIELD(integer, out, "steps", schedule->steps);
    if (has_key(schedule, "final"))
        WRITE_FIELD(real, out, "final", schedule->final);
    if (has_key(schedule, "every"))
        WRITE_FIELD(integer, out, "every", schedule->every);
    if (has_key(schedule, "gamma"))
        WRITE_FIELD(real, out, "gamma", schedule->gamma);
    if (!table)
        return;
    int64_t names = schedule->values.type.shape.sizes[NAMES];
    WRITE_FIELD(array, out, "names", (size_t)names);
    for (int n = 0; n < names; n++)
        write_string(out, optimizer->kind->hypers[schedule->columns[n]].name);
}

static double factor_at(const struct schedule *schedule, int64_t t) {
    if (t < schedule->warmup)
        return (double)(t + 1) / (double)schedule->warmup;
    t -= schedule->warmup;
    switch (schedule->kind) {
    case SCHEDULE_LINEAR:
    case SCHEDULE_COSINE: {
        double done = (double)MIN(t, schedule->steps) / (double)schedule->steps;
        double left = schedule->kind == SCHEDULE_LINEAR ? 1 - done : (1 + cos(M_PI * done)) / 2;
        return schedule->final + (1 - schedule->final) * left;
    }
    case SCHEDULE_STEP:
    case SCHEDULE_EXPONENTIAL: {
        int64_t decays = t / schedule->every;
        return pow(schedule->gamma, (double)decays);
    }
    default:
        return 1;
    }
}

void optimizer_hypers(const struct optimizer *optimizer, int64_t t, double *hypers) {
    const struct schedule *schedule = &optimizer->schedule;
    const int64_t *sizes = schedule->values.type.shape.sizes;
    double factor = factor_at(schedule, t);
    for (int g = 0; g < optimizer->group_count; g++, hypers += HYPERS_MAX) {
        memcpy(hypers, optimizer->groups[g].hypers, sizeof optimizer->groups[g].hypers);
        hypers[HYPER_LR] *= factor;
        if (g < sizes[GROUPS])
            apply_row(schedule, MIN(t / schedule->every, sizes[ROWS] - 1), g, hypers);
    }
}
