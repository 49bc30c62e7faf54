// What each kind of optimizer is made of: its settings, its state and its formulas.
#pragma once

#include "protocol/reader.h"

enum { HYPERS_MAX = 8, HYPER_LR = 0, KIND_SLOTS_MAX = 3, KIND_FORMULAS_MAX = 10 };

// The settings that shape an update's graph, as bits.
enum {
    SWITCH_MAXIMIZE = 1 << 0,
    SWITCH_NESTEROV = 1 << 1,
    SWITCH_AMSGRAD = 1 << 2,
    SWITCH_CENTERED = 1 << 3,
    SWITCH_MOMENTUM = 1 << 4, // There is a momentum buffer, even while the momentum is 0.
    SWITCH_COUNT = 5,
};

extern const char *const switch_names[SWITCH_COUNT];

struct hyper {
    const char *name;
    double preset;
    enum { UNBOUNDED, BELOW_ONE, UP_TO_ONE } range; // None is negative.
};

// `name = formula`, for a group that has the switch `only` and lacks the switch `unless`.
struct definition {
    const char *name, *formula;
    unsigned only, unless;
};

// Each list ends at its first entry without a name.
struct optimizer_kind {
    const char *name;
    struct hyper hypers[HYPERS_MAX];
    unsigned switches;
    bool is_lbfgs; // It has no formulas here: see lbfgs.h.

    // Tensors like the parameter. They have no formula.
    struct definition slots[KIND_SLOTS_MAX];

    // Numbers for a whole group, in float64, from its hyper-parameters and the count of earlier `updates`.
    struct definition coefficients[KIND_FORMULAS_MAX];

    // What happens in turn to a parameter `p`, its gradient `g` and its slots.
    struct definition steps[KIND_FORMULAS_MAX];
};

status read_optimizer_kind(const msgpack_object *object, const char *what,
                           const struct optimizer_kind **result, struct error *error);

int kind_count_hypers(const struct optimizer_kind *kind);

// Its index, or -1.
int kind_find_hyper(const struct optimizer_kind *kind, const char *name);

static inline bool definition_applies(const struct definition *definition, unsigned switches) {
    return definition->name && (switches & definition->only) == definition->only &&
           !(switches & definition->unless);
}
