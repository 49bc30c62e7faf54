// One round of L-BFGS, which takes the decisions of torch.optim.LBFGS. lbfgs_state.c explains the variables.
//
// A round has the loss f, the gradient g and the slope along d at its trial point. With those the line search
// goes on or ends; if it ends, the step ends or an iteration begins. Every part is computed in every round,
// and `where` keeps what applies.
#include "training/optimizer/lbfgs.h"

#include "graph/autodiff.h"
#include "graph/formula.h"
#include "graph/primitives.h"

#include <math.h>

#define DEFINE(scope, definitions) scope_define(scope, definitions, COUNT_OF(definitions), 0)

// clang-format off

// Strong Wolfe: the search extends until it brackets an acceptable point, and then zooms in on that.
static const struct definition judge_the_trial[] = {
    {"f", "where(finite, f, infinity)"},
    {"spent", "probes >= max_eval - evaluations"},
    {"overshot", "f > start_f + 1e-4 * t * start_slope | f >= low_f & (zooming | probes > 1)"},
    {"flat", "abs(slope) <= -0.9 * start_slope"},

    // With no trials left and no bracket, the choice is between this trial and the start.
    {"restart", "spent & !zooming"},
    {"low_t", "where(restart, 0, low_t)"},
    {"low_f", "where(restart, start_f, low_f)"},
    {"low_g", "where(restart, start_g, low_g)"},

    {"bounds", "overshot | !zooming & (spent | !flat & slope >= 0)"},
    {"improves", "!bounds | f < low_f"},
    {"displaces", "improves & (bounds | !zooming | slope * (high_t - low_t) >= 0)"},
    {"high_t", "where(displaces, low_t, where(improves, high_t, t))"},
    {"high_f", "where(displaces, low_f, where(improves, high_f, f))"},
    {"high_slope", "where(displaces, low_slope, where(improves, high_slope, slope))"},
    {"zooming", "zooming | bounds"},
    {"found", "spent | !bounds & flat | zooming & abs(high_t - where(improves, t, low_t)) * d_max < tolerance_change"},
};

static const struct definition accept_the_trial[] = {{"improves", "!ended"}, {"found", "!ended"}};

// The first round's point is taken as a search's result.
static const struct definition keep_the_best[] = {
    {"improves", "first | improves"},
    {"low_t", "where(improves, t, low_t)"},
    {"low_f", "where(improves, f, low_f)"},
    {"low_slope", "where(improves, slope, low_slope)"},
    {"low_g", "where(improves, g, low_g)"},
};

// The minimum of the cubic through the two ends, which is not let near an end twice in a row.
static const struct definition choose_the_next_trial[] = {
    {"least", "where(zooming, minimum(low_t, high_t), t + 0.01 * (t - high_t))"},
    {"most", "where(zooming, maximum(low_t, high_t), 10 * t)"},
    {"d1", "low_slope + high_slope - 3 * (low_f - high_f) / (low_t - high_t)"},
    {"d2", "sign(high_t - low_t) * sqrt(d1 * d1 - low_slope * high_slope)"},
    {"next_t", "high_t - (high_t - low_t) * ((high_slope + d2 - d1) / (high_slope - low_slope + 2 * d2))"},
    {"next_t", "where(isnan(next_t), (least + most) / 2, minimum(maximum(next_t, least), most))"},
    {"margin", "0.1 * (most - least)"},
    {"close", "zooming & minimum(most - next_t, next_t - least) < margin"},
    {"moved", "close & (stalled | next_t >= most | next_t <= least)"},
    {"next_t", "where(moved, where(most - next_t < next_t - least, most - margin, least + margin), next_t)"},
    {"stalled", "close & !moved"},
    {"t", "where(first | ended | found, t, next_t)"},
};

static const struct definition end_the_iteration[] = {
    {"found", "found & !first & !ended"},
    {"t", "where(found, low_t, t)"},
    {"x", "where(found, x + t * d, x)"},
    {"probes", "probes + 1"},
    {"iteration", "where(first, 0, iteration)"},
    {"evaluations", "where(first, 1, evaluations + found * probes)"},
    {"stops", "iteration >= max_iter | evaluations >= max_eval | abs(t) * d_max <= tolerance_change | "
              "abs(low_f - start_f) < tolerance_change"},
    {"ended", "ended | found & stops | (first | found) & g_max <= tolerance_grad"},
    {"begins", "(first | found) & !ended"},
    {"s", "t * d"},
    {"y", "low_g - start_g"},
};

// The oldest pair makes way for a new one.
static const struct definition admit_the_pair[] = {
    {"adds", "begins & iterations > 0 & sy > 1e-10 & isfinite(sy)"},
    {"pairs", "pairs + adds"},
    {"gamma", "where(adds, sy / yy, where(iterations == 0, 1, gamma))"},
    {"numbers", "where(numbers > pairs - history_size, numbers, 0)"},
};

static const struct definition begin_the_iteration[] = {
    {"iteration", "iteration + begins"},
    {"t", "where(begins, lr * where(iterations == 0, minimum(1 / g_sum, 1), 1), t)"},
    {"iterations", "iterations + begins"},
    {"start_g", "where(begins, low_g, start_g)"},
    {"start_f", "where(begins, low_f, start_f)"},
    {"start_slope", "where(begins, slope, start_slope)"},
    {"ended", "ended | begins & slope > -tolerance_change"},
    {"low_t", "where(begins, 0, low_t)"},
    {"low_slope", "where(begins, slope, low_slope)"},
    {"probes", "where(begins, 0, probes)"},
    {"zooming", "zooming & !begins"},
    {"stalled", "stalled & !begins"},
};

// clang-format on

static struct value *reduced(const struct scope *scope, enum reduction reduction, const char *formula,
                             uint32_t dims) {
    return build_reduce(scope->graph, reduction, scope_evaluate(scope, formula), dims);
}

// Sets a float64 number to the reduction of a whole formula.
static void set_reduced(struct scope *scope, const char *name, enum reduction reduction,
                        const char *formula) {
    struct value *terms = scope_evaluate(scope, formula);
    struct value *result = build_reduce(scope->graph, reduction, terms, all_dims(terms));
    scope_set(
        scope, name,
        build_cast(scope->graph, build_reshape(scope->graph, result, &(struct shape){0}), DTYPE_FLOAT64));
}

static void set(struct scope *scope, const char *name, const char *formula) {
    scope_set(scope, name, scope_evaluate(scope, formula));
}

static struct value *transposed(const struct scope *scope, const char *formula) {
    return build_transpose(scope->graph, scope_evaluate(scope, formula), 0, 1);
}

// Sets a column of numbers to `inverse`, or its transpose, times a column.
static void set_solution(struct scope *scope, const char *name, struct value *column, bool transpose) {
    scope_set(scope, "column", column);
    if (transpose) {
        scope_set(scope, name, reduced(scope, REDUCTION_SUM, "inverse * column", 1U << 0));
        scope_set(scope, name, transposed(scope, name));
    } else {
        scope_set(scope, "column", transposed(scope, "column"));
        scope_set(scope, name, reduced(scope, REDUCTION_SUM, "inverse * column", 1U << 1));
    }
}

// Sets a vector to the sum of a history's rows, each times its number in a column.
static void set_combination(struct scope *scope, const char *name, const char *history, const char *column) {
    struct graph *graph = scope->graph;
    struct value *rows = scope_evaluate(scope, history);
    struct value *weights = build_cast(graph, scope_evaluate(scope, column), rows->type.dtype);
    struct value *sum =
        build_reduce(graph, REDUCTION_SUM, FORMULA(graph, "rows * weights", rows, weights), 1U << 0);
    scope_set(scope, name, build_squeeze(graph, sum, 1U << 0));
}

// The two-loop recursion. The new pair is its outer level. Over the others, each loop is a triangular system,
// which `inverse` solves at once (Byrd, Nocedal and Schnabel, 1994).
static void find_direction(struct scope *scope) {
    scope_set(scope, "across", transposed(scope, "numbers"));
    set(scope, "inverse", "where(numbers > 0 & across > 0, inverse, 0)");
    set_reduced(scope, "alpha", REDUCTION_SUM, "s * low_g");
    set(scope, "alpha", "where(adds, alpha / sy, 0)");
    set(scope, "q", "where(adds, low_g - alpha * y, low_g)");

    set_solution(scope, "alphas", reduced(scope, REDUCTION_SUM, "moves * q", 1U << 1), false);
    set_solution(scope, "couplings", reduced(scope, REDUCTION_SUM, "moves * y", 1U << 1), false);
    set_combination(scope, "r", "changes", "alphas");
    set(scope, "q", "gamma * (q - r)");
    scope_set(scope, "betas", reduced(scope, REDUCTION_SUM, "changes * q", 1U << 1));
    set_solution(scope, "betas", scope_evaluate(scope, "curvatures * alphas - betas"), true);
    set_combination(scope, "r", "moves", "betas");
    set(scope, "r", "q + r");

    set_reduced(scope, "beta", REDUCTION_SUM, "y * r");
    set(scope, "d", "where(begins, -where(adds, r + (alpha - beta / sy) * s, r), d)");
}

static void store_pair(struct scope *scope, int64_t rows) {
    scope_set(scope, "row", build_coordinate(scope->graph, &SHAPE(rows, 1), 0));
    set_reduced(scope, "vacancy", REDUCTION_MINIMUM,
                "where(numbers > 0 | settled_numbers > 0, infinity, row)");
    set(scope, "chosen", "adds & row == vacancy");
    scope_set(scope, "across", transposed(scope, "chosen"));
    set(scope, "inverse", "where(across, where(chosen, 1, -couplings) / sy, inverse)");
    set(scope, "numbers", "where(chosen, pairs, numbers)");
    set(scope, "curvatures", "where(chosen, sy, curvatures)");
    set(scope, "moves", "where(chosen, s, moves)");
    set(scope, "changes", "where(chosen, y, changes)");
}

static bool is_trained(const struct lbfgs_round *round, int w) {
    return round->update.optimizer->group_of[w] != NOT_TRAINED;
}

// The trained ones among values like the weights, as one vector.
static struct value *flattened(const struct lbfgs_round *round, struct value *const *values) {
    const struct optimizer *optimizer = round->update.optimizer;
    struct graph *graph = round->update.graph;
    struct assembly vector =
        assembly_begin(graph, &(struct type){optimizer->lbfgs.dtype, SHAPE(optimizer->lbfgs.elements)});
    int64_t offset = 0;
    for (int w = 0; w < optimizer->weight_count; w++) {
        if (!is_trained(round, w))
            continue;
        struct value *part = build_cast(graph, values[w], optimizer->lbfgs.dtype);
        assembly_add(graph, &vector, build_reshape(graph, part, &SHAPE(elements_of(part))), &offset);
        offset += elements_of(part);
    }
    return assembly_finish(graph, &vector);
}

// The next weight's part of a vector.
static struct value *take_part(struct graph *graph, struct value *vector, const struct type *type,
                               int64_t *offset) {
    struct strided strided = strided_of(&type->shape);
    strided.offset = *offset;
    *offset += shape_elements(&type->shape);
    return build_cast(graph, build_view(graph, vector, &type->shape, &strided), type->dtype);
}

static struct value *choose(struct graph *graph, struct value *condition, struct value *a, struct value *b) {
    return build_pointwise(graph, POINTWISE_where, condition, a, b);
}

static struct value *point_of(const struct scope *scope) {
    return scope_evaluate(scope, "where(ended, x, x + t * d)");
}

void lbfgs_begin(struct lbfgs_round *round, struct value *counter) {
    const struct update *update = &round->update;
    const struct optimizer *optimizer = update->optimizer;
    struct graph *graph = update->graph;
    struct scope *scope = &round->scope;
    struct value *rounds = build_integer(graph, optimizer->rounds),
                 *first = FORMULA(graph, "counter == 0", counter);
    round->first = first;
    round->last = FORMULA(graph, "counter + 1 == rounds", counter, rounds);
    graph_assign(graph, counter,
                 FORMULA(graph, "where(counter + 1 < rounds, counter + 1, 0)", counter, rounds));

    *scope = (struct scope){graph};
    struct value *const *slot = update->slots + SLOT_UPDATES + 1;
    for (const struct lbfgs_variable *variable = lbfgs_variables; variable->name;
         slot += 1 + variable++->lasts) {
        scope_set(scope, variable->name, variable->lasts ? choose(graph, first, slot[1], slot[0]) : slot[0]);
        if (strcmp(variable->name, "numbers") == 0)
            scope_set(scope, "settled_numbers", slot[1]);
    }
    scope_set(scope, "first", first);
    set(scope, "ended", "ended & !first");

    struct value *point = point_of(scope);
    int64_t offset = 0;
    for (int w = 0; w < optimizer->weight_count; w++) {
        struct value *weight = update->weights[w], *copy = NULL;
        if (optimizer->weights[w].buffer)
            copy = update->slots[optimizer->first_slot_of[w]];
        if (copy) // What the forward pass assigns to the buffer goes to the copy.
            round->trials[w] = graph_assign(graph, copy, choose(graph, first, weight, copy));
        else if (is_trained(round, w))
            round->trials[w] = choose(graph, first, weight, take_part(graph, point, &weight->type, &offset));
        else
            round->trials[w] = weight;
    }
}

static void set_constants(struct scope *scope, const struct optimizer *optimizer, struct value *hypers) {
    const struct lbfgs *lbfgs = &optimizer->lbfgs;
    scope_set_hypers(scope, optimizer->kind, hypers, lbfgs->group);
    scope_set(scope, "max_iter", build_integer(scope->graph, lbfgs->max_iter));
    scope_set(scope, "max_eval", build_integer(scope->graph, lbfgs->max_eval));
    scope_set(scope, "history_size", build_integer(scope->graph, lbfgs->history_size));
    scope_set(scope, "infinity", build_real(scope->graph, INFINITY));
}

// A line search backs away from a trial that is not finite. Anywhere else that fails the step.
static void measure_trial(struct lbfgs_round *round, struct value *loss) {
    struct update update = round->update;
    struct graph *graph = update.graph;
    struct scope *scope = &round->scope;
    update.weights = round->trials;
    update_differentiate(&update, loss);
    for (int w = 0; w < update.optimizer->weight_count; w++)
        if (is_trained(round, w) && !update.gradients[w])
            update.gradients[w] = build_zeros(graph, &update.optimizer->weights[w].type);
    scope_set(scope, "f", build_cast(graph, loss, DTYPE_FLOAT64));
    scope_set(scope, "g", flattened(round, update.gradients));
    set_reduced(scope, "slope", REDUCTION_SUM, "g * d");
    set_reduced(scope, "faults", REDUCTION_SUM, "g - g");
    set(scope, "finite", "isfinite(f) & faults == 0");
    set(scope, "excused", update.optimizer->lbfgs.searches ? "!first" : "ended");
    build_check(graph, scope_evaluate(scope, "excused | isfinite(f)"), NULL, STATUS_NOT_FINITE,
                "the loss is NaN or infinite");
    build_check(graph, scope_evaluate(scope, "excused | finite"), NULL, STATUS_NOT_FINITE,
                "a gradient is NaN or infinite");
    set(scope, "first_loss", "where(first, f, first_loss)");
}

static void advance(struct scope *scope, const struct lbfgs *lbfgs) {
    if (lbfgs->searches)
        DEFINE(scope, judge_the_trial);
    else
        DEFINE(scope, accept_the_trial);
    DEFINE(scope, keep_the_best);
    if (lbfgs->searches)
        DEFINE(scope, choose_the_next_trial);
    set_reduced(scope, "g_max", REDUCTION_MAXIMUM, "abs(low_g)");
    set_reduced(scope, "g_sum", REDUCTION_SUM, "abs(low_g)");
    DEFINE(scope, end_the_iteration);

    set_reduced(scope, "sy", REDUCTION_SUM, "s * y");
    set_reduced(scope, "yy", REDUCTION_SUM, "y * y");
    DEFINE(scope, admit_the_pair);
    find_direction(scope);
    store_pair(scope, lbfgs->rows);
    set_reduced(scope, "slope", REDUCTION_SUM, "low_g * d");
    set_reduced(scope, "d_max", REDUCTION_MAXIMUM, "abs(d)");
    DEFINE(scope, begin_the_iteration);
}

// `idle` is whether the search had ended before this round.
static void assign_weights(const struct lbfgs_round *round, struct value *idle) {
    const struct update *update = &round->update;
    struct graph *graph = update->graph;
    struct value *point = point_of(&round->scope);
    int64_t offset = 0;
    for (int w = 0; w < update->optimizer->weight_count && !graph_failed(graph); w++) {
        struct value *weight = update->weights[w], *trial = round->trials[w], *value = NULL;
        if (is_trained(round, w))
            value = take_part(graph, point, &weight->type, &offset);
        else if (update->optimizer->weights[w].buffer)
            value = graph_assign(graph, trial,
                                 choose(graph, idle, trial, graph->inputs.items[trial->variable].current));
        if (value)
            graph_assign(graph, weight, choose(graph, round->last, value, weight));
    }
}

struct value *lbfgs_end(struct lbfgs_round *round, struct value *loss, struct value *hypers) {
    const struct update *update = &round->update;
    struct graph *graph = update->graph;
    struct scope *scope = &round->scope;
    struct value *idle = scope_evaluate(scope, "ended"), *last = round->last,
                 *updates = update->slots[SLOT_UPDATES];
    set_constants(scope, update->optimizer, hypers);
    measure_trial(round, loss);
    scope_set(scope, "x",
              choose(graph, round->first, flattened(round, update->weights), scope_evaluate(scope, "x")));
    advance(scope, &update->optimizer->lbfgs);

    assign_weights(round, idle);
    struct value *const *slot = update->slots + SLOT_UPDATES + 1;
    for (const struct lbfgs_variable *variable = lbfgs_variables; variable->name;
         slot += 1 + variable++->lasts) {
        struct value *value = scope_evaluate(scope, variable->name);
        graph_assign(graph, slot[0], value);
        if (variable->lasts)
            graph_assign(graph, slot[1], choose(graph, last, value, slot[1]));
    }
    graph_assign(graph, updates, FORMULA(graph, "updates + last", updates, last));
    return build_cast(graph, scope_evaluate(scope, "first_loss"), loss->type.dtype);
}
