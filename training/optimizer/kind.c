// The table of optimizers. The formulas are those of torch.optim, in its order of operations.
#include "training/optimizer/kind.h"

#include "base/memory.h"

#include <string.h>

const char *const switch_names[SWITCH_COUNT] = {"maximize", "nesterov", "amsgrad", "centered",
                                                "keep_momentum"};

// clang-format off
#define DECAY_THE_GRADIENT {"g", "g + weight_decay * p"}

#define ADAM(kind_name, decay, decay_step) {                                                       \
    .name = (kind_name),                                                                           \
    .hypers = {{"lr", 1e-3}, {"beta1", 0.9, BELOW_ONE}, {"beta2", 0.999, BELOW_ONE}, {"eps", 1e-8}, \
               {"weight_decay", (decay)}},                                                         \
    .switches = SWITCH_MAXIMIZE | SWITCH_AMSGRAD,                                                  \
    .slots = {{"exp_avg"}, {"exp_avg_sq"}, {"max_exp_avg_sq", .only = SWITCH_AMSGRAD}},            \
    .coefficients = {                                                                              \
        {"kept", "1 - lr * weight_decay"},                                                         \
        {"share1", "1 - beta1"},                                                                   \
        {"share2", "1 - beta2"},                                                                   \
        {"rate", "lr / (1 - power(beta1, updates + 1))"},                                          \
        {"unbias", "1 / sqrt(1 - power(beta2, updates + 1))"}},                                    \
    .steps = {                                                                                     \
        decay_step,                                                                                \
        {"exp_avg", "lerp(exp_avg, g, share1)"},                                                   \
        {"exp_avg_sq", "beta2 * exp_avg_sq + share2 * g * g"},                                     \
        {"max_exp_avg_sq", "maximum(max_exp_avg_sq, exp_avg_sq)", .only = SWITCH_AMSGRAD},         \
        {"root", "sqrt(max_exp_avg_sq)", .only = SWITCH_AMSGRAD},                                  \
        {"root", "sqrt(exp_avg_sq)", .unless = SWITCH_AMSGRAD},                                    \
        {"p", "p - rate * exp_avg / (root * unbias + eps)"}}}

#define DECAY_THE_PARAMETER {"p", "kept * p"}

// While a momentum is 0, its buffer is neither used nor changed.
static const struct optimizer_kind kinds[] = {
    {
        .name = "sgd",
        .hypers = {{"lr", 1e-3}, {"momentum"}, {"dampening"}, {"weight_decay"}},
        .switches = SWITCH_MAXIMIZE | SWITCH_NESTEROV | SWITCH_MOMENTUM,
        .slots = {{"momentum_buffer", .only = SWITCH_MOMENTUM}},
        .coefficients = {
            {"idle", "momentum == 0"},
            {"kept", "where(idle, 1, momentum)"},
            {"share", "where(idle, 0, where(updates == 0, 1, 1 - dampening))"}},
        .steps = {
            DECAY_THE_GRADIENT,
            {"momentum_buffer", "kept * momentum_buffer + share * g", .only = SWITCH_MOMENTUM},
            {"g", "g + momentum * momentum_buffer", .only = SWITCH_NESTEROV},
            {"g", "where(idle, g, momentum_buffer)", .only = SWITCH_MOMENTUM, .unless = SWITCH_NESTEROV},
            {"p", "p - lr * g"}},
    },
    ADAM("adam", 0, DECAY_THE_GRADIENT),
    ADAM("adamw", 1e-2, DECAY_THE_PARAMETER),
    {
        .name = "adagrad",
        .hypers = {{"lr", 1e-2}, {"lr_decay"}, {"weight_decay"}, {"initial_accumulator_value"}, {"eps", 1e-10}},
        .switches = SWITCH_MAXIMIZE,
        .slots = {{"sum"}},
        .coefficients = {
            {"first", "updates == 0"},
            {"rate", "lr / (1 + updates * lr_decay)"}},
        .steps = {
            DECAY_THE_GRADIENT,
            {"sum", "where(first, initial_accumulator_value, sum) + g * g"},
            {"p", "p - rate * g / (sqrt(sum) + eps)"}},
    },
    {
        .name = "adadelta",
        .hypers = {{"lr", 1}, {"rho", 0.9, UP_TO_ONE}, {"eps", 1e-6}, {"weight_decay"}},
        .switches = SWITCH_MAXIMIZE,
        .slots = {{"square_avg"}, {"acc_delta"}},
        .coefficients = {{"share", "1 - rho"}},
        .steps = {
            DECAY_THE_GRADIENT,
            {"square_avg", "rho * square_avg + share * g * g"},
            {"delta", "sqrt(acc_delta + eps) / sqrt(square_avg + eps) * g"},
            {"acc_delta", "rho * acc_delta + share * delta * delta"},
            {"p", "p - lr * delta"}},
    },
    {
        .name = "rmsprop",
        .hypers = {{"lr", 1e-2}, {"alpha", 0.99}, {"eps", 1e-8}, {"weight_decay"}, {"momentum"}},
        .switches = SWITCH_MAXIMIZE | SWITCH_CENTERED | SWITCH_MOMENTUM,
        .slots = {{"square_avg"}, {"grad_avg", .only = SWITCH_CENTERED}, {"momentum_buffer", .only = SWITCH_MOMENTUM}},
        .coefficients = {
            {"idle", "momentum == 0"},
            {"share", "1 - alpha"}},
        .steps = {
            DECAY_THE_GRADIENT,
            {"square_avg", "alpha * square_avg + share * g * g"},
            {"grad_avg", "lerp(grad_avg, g, share)", .only = SWITCH_CENTERED},
            {"g", "g / (sqrt(square_avg - grad_avg * grad_avg) + eps)", .only = SWITCH_CENTERED},
            {"g", "g / (sqrt(square_avg) + eps)", .unless = SWITCH_CENTERED},
            {"momentum_buffer", "where(idle, momentum_buffer, momentum * momentum_buffer + g)", .only = SWITCH_MOMENTUM},
            {"g", "where(idle, g, momentum_buffer)", .only = SWITCH_MOMENTUM},
            {"p", "p - lr * g"}},
    },
    {
        .name = "lbfgs",
        .hypers = {{"lr", 1}, {"tolerance_grad", 1e-7}, {"tolerance_change", 1e-9}},
        .is_lbfgs = true,
    },
};
// clang-format on

status read_optimizer_kind(const msgpack_object *object, const char *what,
                           const struct optimizer_kind **result, struct error *error) {
    struct name name;
    TRY(read_name(object, what, &name, error));
    for (int k = 0; k < COUNT_OF(kinds); k++)
        if (strcmp(kinds[k].name, name.text) == 0) {
            *result = &kinds[k];
            return STATUS_OK;
        }
    return FAIL(
        error, INVALID_ARGUMENT,
        "there is no optimizer \"%s\", expected one of: sgd adam adamw adagrad adadelta rmsprop lbfgs",
        name.text);
}

int kind_count_hypers(const struct optimizer_kind *kind) {
    int count = 0;
    while (count < HYPERS_MAX && kind->hypers[count].name)
        count++;
    return count;
}

int kind_find_hyper(const struct optimizer_kind *kind, const char *name) {
    int h = kind_count_hypers(kind) - 1;
    while (h >= 0 && strcmp(kind->hypers[h].name, name) != 0)
        h--;
    return h;
}
