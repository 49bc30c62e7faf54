// L-BFGS, as a state machine on the device. A step is `rounds` runs of one plan, each of which evaluates the
// loss and its gradient at a trial point and chooses the next. Rounds after the search has ended change
// nothing, so the host never waits to learn how many are needed.
//
// Only the last round writes what outlasts the step, which therefore applies wholly or not at all.
#pragma once

#include "training/optimizer/scope.h"
#include "training/optimizer/update.h"

// --- lbfgs_state.c ---

// A tensor of the search's, which has a slot. One that lasts has a second, for its value between steps.
struct lbfgs_variable {
    const char *name;
    enum { LBFGS_FLAG, LBFGS_NUMBER, LBFGS_VECTOR, LBFGS_PER_PAIR, LBFGS_MATRIX, LBFGS_HISTORY } form;
    bool lasts;
};

// It ends with one that has no name. After their slots comes one for each buffer.
extern const struct lbfgs_variable lbfgs_variables[];

// Reads the settings that only L-BFGS has, and lists its slots. The optimizer has its groups.
status lbfgs_read(const msgpack_object *map, struct optimizer *optimizer, struct error *error);

enum { LBFGS_FIELDS = 4 };
void lbfgs_write(const struct optimizer *optimizer, struct text *out);

// --- lbfgs.c ---

struct lbfgs_round {
    struct update update;       // Its gradients are room for lbfgs_end.
    struct value **trials;      // For each weight, what the forward pass is to use in its place.
    struct value *first, *last; // Whether this is that round of its step.
    struct scope scope;
};

// Fills in all but the update, given room for the trials. `counter` is an assignable int64 of rank 0, which
// is 0 before a step's first round.
void lbfgs_begin(struct lbfgs_round *round, struct value *counter);

// Assigns to the weights and the slots. `hypers` is as for update_apply. Returns the first round's loss.
struct value *lbfgs_end(struct lbfgs_round *round, struct value *loss, struct value *hypers);
