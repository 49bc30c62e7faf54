// The optimizers: a table of their hyper-parameters and formulas.
#include "training/optimizer.h"

#include "base/text.h"
#include "graph/formula.h"
#include "graph/primitives.h"
#include "protocol/reader.h"

#include <math.h>

struct hyper {
    const char *name;
    double preset;
    double below; // It is at least 0, and less than this.
};

struct optimizer_kind {
    const char *name;
    struct hyper hypers[HYPERS_MAX];
    const char *option;

    // Checks what involves several settings, and says how many slots they need.
    status (*count_slots)(const struct optimizer *optimizer, int *slots, struct error *error);

    // Formulas in the hyper-parameters and `step`, whose results `update` gets in the same order.
    const char *coefficients[COEFFICIENTS_MAX];

    // Replaces each value of `state`: the parameter, then its slots.
    void (*update)(struct graph *graph, const struct optimizer *optimizer, struct value *const *coefficients,
                   struct value **state, struct value *g);
};

enum { SGD_MOMENTUM = 1, SGD_DAMPENING };

static status count_sgd_slots(const struct optimizer *optimizer, int *slots, struct error *error) {
    *slots = optimizer->hypers[SGD_MOMENTUM] != 0;
    if (optimizer->option && (!*slots || optimizer->hypers[SGD_DAMPENING] != 0))
        return FAIL(error, INVALID_ARGUMENT, "nesterov needs a momentum and no dampening");
    return STATUS_OK;
}

static void update_sgd(struct graph *graph, const struct optimizer *optimizer,
                       struct value *const *coefficients, struct value **state, struct value *g) {
    struct value *lr = coefficients[0], *momentum = coefficients[1], *share = coefficients[2],
                 *decay = coefficients[3];
    struct value *p = state[0], *velocity = state[1];
    g = FORMULA(graph, "g + decay * p", g, decay, p);
    if (optimizer->slots) {
        state[1] = velocity = FORMULA(graph, "momentum * velocity + share * g", momentum, velocity, share, g);
        g = optimizer->option ? FORMULA(graph, "g + momentum * velocity", g, momentum, velocity) : velocity;
    }
    state[0] = FORMULA(graph, "p - lr * g", p, lr, g);
}

static status count_adam_slots(const struct optimizer *optimizer, int *slots, struct error *error) {
    (void)optimizer, (void)error;
    *slots = 2;
    return STATUS_OK;
}

static void update_adamw(struct graph *graph, const struct optimizer *optimizer,
                         struct value *const *coefficients, struct value **state, struct value *g) {
    (void)optimizer;
    struct value *kept = coefficients[0], *share1 = coefficients[1], *beta2 = coefficients[2],
                 *share2 = coefficients[3];
    struct value *rate = coefficients[4], *unbias = coefficients[5], *eps = coefficients[6];
    struct value *p = state[0], *m = state[1], *v = state[2];
    state[1] = m = FORMULA(graph, "m + share1 * (g - m)", m, share1, g);
    state[2] = v = FORMULA(graph, "beta2 * v + share2 * g * g", beta2, v, share2, g);
    state[0] =
        FORMULA(graph, "kept * p - rate * m / (sqrt(v) * unbias + eps)", kept, p, rate, m, v, unbias, eps);
}

static const struct optimizer_kind kinds[] = {
    {
        .name = "sgd",
        .hypers = {{"lr", 1e-3, INFINITY},
                   {"momentum", 0, INFINITY},
                   {"dampening", 0, INFINITY},
                   {"weight_decay", 0, INFINITY}},
        .option = "nesterov",
        .count_slots = count_sgd_slots,
        .coefficients = {"lr", "momentum", "where(step == 0 | momentum == 0, 1, 1 - dampening)",
                         "weight_decay"},
        .update = update_sgd,
    },
    {
        .name = "adamw",
        .hypers = {{"lr", 1e-3, INFINITY},
                   {"beta1", 0.9, 1},
                   {"beta2", 0.999, 1},
                   {"eps", 1e-8, INFINITY},
                   {"weight_decay", 1e-2, INFINITY}},
        .count_slots = count_adam_slots,
        .coefficients = {"1 - lr * weight_decay", "1 - beta1", "beta2", "1 - beta2",
                         "lr / (1 - power(beta1, step + 1))", "1 / sqrt(1 - power(beta2, step + 1))", "eps"},
        .update = update_adamw,
    },
};

static status read_kind(const msgpack_object *map, struct optimizer *optimizer, struct error *error) {
    struct name name;
    TRY(FIELD(name, map, "kind", &name, error));
    for (int k = 0; k < COUNT_OF(kinds); k++) {
        if (strcmp(kinds[k].name, name.text) != 0)
            continue;
        *optimizer = (struct optimizer){&kinds[k]};
        for (int h = 0; h < HYPERS_MAX; h++)
            optimizer->hypers[h] = kinds[k].hypers[h].preset;
        return kinds[k].option ? OPTIONAL_FIELD(bool, map, kinds[k].option, &optimizer->option, error)
                               : STATUS_OK;
    }
    return FAIL(error, INVALID_ARGUMENT, "there is no optimizer \"%s\", expected \"sgd\" or \"adamw\"",
                name.text);
}

static status read_hypers(const msgpack_object *map, bool changes, struct optimizer *optimizer,
                          struct error *error) {
    const struct optimizer_kind *kind = optimizer->kind;
    const char *known[HYPERS_MAX + 3] = {0};
    int count = 0;
    for (; count < HYPERS_MAX && kind->hypers[count].name; count++) {
        const struct hyper *hyper = &kind->hypers[count];
        double *value = &optimizer->hypers[count];
        TRY(OPTIONAL_FIELD(real, map, hyper->name, value, error));
        if (!(*value >= 0 && *value < hyper->below))
            return FAIL(error, INVALID_ARGUMENT, "%s is %g, expected at least 0 and less than %g",
                        hyper->name, *value, hyper->below);
        known[count] = hyper->name;
    }
    if (!changes) {
        known[count++] = "kind";
        known[count] = kind->option;
    }
    return message_check_keys(map, kind->name, known, error);
}

status optimizer_read(const msgpack_object *map, bool changes, struct optimizer *optimizer,
                      struct error *error) {
    struct optimizer read = *optimizer;
    msgpack_object_map entries;
    int slots;
    TRY(read_map(map, "optimizer", &entries, error));
    if (!changes)
        TRY(read_kind(map, &read, error));
    TRY(read_hypers(map, changes, &read, error));
    TRY(read.kind->count_slots(&read, &slots, error));
    if (changes && slots > read.slots)
        return FAIL(error, FAILED_PRECONDITION, "a job that began without momentum has no memory for one");
    read.slots = changes ? read.slots : slots;
    *optimizer = read;
    return STATUS_OK;
}

struct coefficients optimizer_coefficients(struct graph *graph, const struct optimizer *optimizer,
                                           struct value *hypers, struct value *step) {
    const struct optimizer_kind *kind = optimizer->kind;
    struct value *values[1 + HYPERS_MAX] = {step};
    struct text names = {0};
    text_print(&names, "step");
    for (int h = 0; h < HYPERS_MAX && kind->hypers[h].name; h++) {
        text_print(&names, ", %s", kind->hypers[h].name);
        values[1 + h] = build_view(graph, hypers, &(struct shape){0}, &(struct strided){.offset = h});
    }
    struct coefficients coefficients = {0};
    for (int c = 0; c < COEFFICIENTS_MAX && kind->coefficients[c]; c++)
        coefficients.values[c] = names.failed
                                     ? graph_fail_memory(graph)
                                     : build_formula(graph, kind->coefficients[c], names.bytes, values);
    text_free(&names);
    return coefficients;
}

void optimizer_update(struct graph *graph, const struct optimizer *optimizer,
                      const struct coefficients *coefficients, struct value *const *state,
                      struct value *gradient) {
    struct value *updated[1 + OPTIMIZER_SLOTS_MAX] = {0}, *converted[COEFFICIENTS_MAX] = {0};
    for (int i = 0; i <= optimizer->slots; i++)
        updated[i] = build_widened(graph, state[i]);
    for (int c = 0; c < COEFFICIENTS_MAX && coefficients->values[c]; c++)
        converted[c] = build_cast(graph, coefficients->values[c], dtype_widened(state[0]->type.dtype));
    optimizer->kind->update(graph, optimizer, converted, updated, build_widened(graph, gradient));
    for (int i = 0; i <= optimizer->slots; i++)
        graph_assign(graph, state[i], updated[i]);
}
