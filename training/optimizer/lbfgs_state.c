// L-BFGS's settings, and the tensors that it keeps.
#include "training/optimizer/lbfgs.h"

#include "protocol/writer.h"

#include <inttypes.h>

enum { MOST_EVALUATIONS = 1 << 20, MOST_HISTORY = 1024 };

const struct lbfgs_variable lbfgs_variables[] = {
    {"iterations", LBFGS_NUMBER, true}, // Ever.
    {"d", LBFGS_VECTOR, true},          // The latest direction,
    {"t", LBFGS_NUMBER, true},          // how far along it the trial point is,
    {"start_g", LBFGS_VECTOR, true},    // and the gradient where it starts.

    // The pairs of a move s and the change y in the gradient, in rows of no order. A step uses only rows that
    // were free when it began, so these two need no second slot.
    {"moves", LBFGS_HISTORY},
    {"changes", LBFGS_HISTORY},
    {"pairs", LBFGS_NUMBER, true},        // How many there have been,
    {"numbers", LBFGS_PER_PAIR, true},    // and each row's among them, or 0 if it is free.
    {"curvatures", LBFGS_PER_PAIR, true}, // s . y
    {"inverse", LBFGS_MATRIX, true},      // Of the matrix of s[i] . y[j], with 0 where i is newer than j.
    {"gamma", LBFGS_NUMBER, true},        // The scale of the first guess at the inverse Hessian.

    {"ended", LBFGS_FLAG},
    {"first_loss", LBFGS_NUMBER},
    {"iteration", LBFGS_NUMBER}, // In this step, like the next.
    {"evaluations", LBFGS_NUMBER},
    {"x", LBFGS_VECTOR}, // Where the direction starts, with the loss and the slope there.
    {"start_f", LBFGS_NUMBER},
    {"start_slope", LBFGS_NUMBER},
    {"d_max", LBFGS_NUMBER},

    // The line search: its trials so far, the best of them, and the other end of its bracket.
    {"probes", LBFGS_NUMBER},
    {"zooming", LBFGS_FLAG},
    {"stalled", LBFGS_FLAG},
    {"low_t", LBFGS_NUMBER},
    {"low_f", LBFGS_NUMBER},
    {"low_slope", LBFGS_NUMBER},
    {"low_g", LBFGS_VECTOR},
    {"high_t", LBFGS_NUMBER},
    {"high_f", LBFGS_NUMBER},
    {"high_slope", LBFGS_NUMBER},
    {0},
};

static status read_bounded(const msgpack_object *map, const char *key, int most, int64_t *value,
                           struct error *error) {
    TRY(OPTIONAL_FIELD(integer, map, key, value, error));
    if (*value < 1)
        return FAIL(error, INVALID_ARGUMENT, "%s is %" PRId64 ", expected at least 1", key, *value);
    if (*value > most)
        return FAIL(error, LIMIT_EXCEEDED, "%s is %" PRId64 ", past the limit of %d", key, *value, most);
    return STATUS_OK;
}

static status read_settings(const msgpack_object *map, struct lbfgs *lbfgs, struct error *error) {
    *lbfgs =
        (struct lbfgs){.max_iter = 20, .history_size = 100, .group = NOT_TRAINED, .dtype = DTYPE_FLOAT32};
    TRY(read_bounded(map, "max_iter", MOST_EVALUATIONS / 2, &lbfgs->max_iter, error));
    lbfgs->max_eval = lbfgs->max_iter * 5 / 4;
    TRY(read_bounded(map, "max_eval", MOST_EVALUATIONS, &lbfgs->max_eval, error));
    TRY(read_bounded(map, "history_size", MOST_HISTORY, &lbfgs->history_size, error));
    const msgpack_object *search = message_find(map, "line_search_fn");
    lbfgs->searches = search;
    if (search && !message_is_text(search, "strong_wolfe"))
        return FAIL(error, INVALID_ARGUMENT, "line_search_fn: expected \"strong_wolfe\" or nothing");
    return STATUS_OK;
}

// The trained parameters are one vector.
static status measure_parameters(const struct optimizer *optimizer, struct lbfgs *lbfgs,
                                 struct error *error) {
    for (int w = 0; w < optimizer->weight_count; w++) {
        if (optimizer->group_of[w] == NOT_TRAINED)
            continue;
        if (lbfgs->group != NOT_TRAINED && lbfgs->group != optimizer->group_of[w])
            return FAIL(error, INVALID_ARGUMENT, "lbfgs trains one group of parameters, and got several");
        lbfgs->group = optimizer->group_of[w];
        lbfgs->elements += shape_elements(&optimizer->weights[w].type.shape);
        lbfgs->dtype = dtype_promote(lbfgs->dtype, optimizer->weights[w].type.dtype);
    }
    if (!lbfgs->elements)
        return FAIL(error, INVALID_ARGUMENT, "lbfgs has no parameter to train");
    lbfgs->rows = lbfgs->history_size + MIN(lbfgs->history_size, lbfgs->max_iter);
    return shape_check(&SHAPE(lbfgs->rows, lbfgs->elements), error);
}

static status list_slots(struct optimizer *optimizer, struct error *error) {
    const struct lbfgs *lbfgs = &optimizer->lbfgs;
    const struct type types[] = {
        [LBFGS_FLAG] = {DTYPE_BOOL},
        [LBFGS_NUMBER] = {DTYPE_FLOAT64},
        [LBFGS_VECTOR] = {lbfgs->dtype, SHAPE(lbfgs->elements)},
        [LBFGS_PER_PAIR] = {DTYPE_FLOAT64, SHAPE(lbfgs->rows, 1)},
        [LBFGS_MATRIX] = {DTYPE_FLOAT64, SHAPE(lbfgs->rows, lbfgs->rows)},
        [LBFGS_HISTORY] = {lbfgs->dtype, SHAPE(lbfgs->rows, lbfgs->elements)},
    };
    for (const struct lbfgs_variable *variable = lbfgs_variables; variable->name; variable++) {
        TRY(optimizer_add_slot(optimizer, "search", variable->name, &types[variable->form], error));
        if (variable->lasts)
            TRY(optimizer_add_slot(optimizer, "settled", variable->name, &types[variable->form], error));
    }
    for (int w = 0; w < optimizer->weight_count; w++) {
        const struct weight *weight = &optimizer->weights[w];
        optimizer->first_slot_of[w] = optimizer->slots.count;
        if (weight->buffer)
            TRY(optimizer_add_slot(optimizer, "buffer", weight->name, &weight->type, error));
    }
    return STATUS_OK;
}

status lbfgs_read(const msgpack_object *map, struct optimizer *optimizer, struct error *error) {
    struct lbfgs *lbfgs = &optimizer->lbfgs;
    if (optimizer->scales_loss)
        return FAIL(error, INVALID_ARGUMENT, "lbfgs cannot scale its loss, as fp16 needs");
    TRY(read_settings(map, lbfgs, error));
    TRY(measure_parameters(optimizer, lbfgs, error));
    // As in PyTorch, a search may overrun max_eval by one, and without a search the last move is not
    // evaluated.
    optimizer->rounds = lbfgs->searches ? lbfgs->max_eval + 1 : MIN(lbfgs->max_iter, MAX(lbfgs->max_eval, 2));
    return list_slots(optimizer, error);
}

void lbfgs_write(const struct optimizer *optimizer, struct text *out) {
    const struct lbfgs *lbfgs = &optimizer->lbfgs;
    WRITE_FIELD(integer, out, "max_iter", lbfgs->max_iter);
    WRITE_FIELD(integer, out, "max_eval", lbfgs->max_eval);
    WRITE_FIELD(integer, out, "history_size", lbfgs->history_size);
    write_string(out, "line_search_fn");
    if (lbfgs->searches)
        write_string(out, "strong_wolfe");
    else
        write_nil(out);
}
