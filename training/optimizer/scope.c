// Named values, and lists of formulas that define more of them.
#include "training/optimizer/scope.h"

#include "graph/formula.h"
#include "graph/primitives.h"

#include <stdio.h>

void scope_set(struct scope *scope, const char *name, struct value *value) {
    int i = 0;
    while (i < scope->count && strcmp(scope->names[i], name) != 0)
        i++;
    if (i == SCOPE_VALUES_MAX) {
        graph_fail(scope->graph, STATUS_INTERNAL, "an optimizer's formulas have too many names");
        return;
    }
    if (i == scope->count) {
        snprintf(scope->listed + strlen(scope->listed), SCOPE_NAME_BYTES, "%s,", name);
        scope->names[scope->count++] = name;
    }
    scope->values[i] = value;
}

struct value *scope_evaluate(const struct scope *scope, const char *formula) {
    return build_formula(scope->graph, formula, scope->listed, scope->values);
}

void scope_define(struct scope *scope, const struct definition *definitions, int count, unsigned switches) {
    for (int d = 0; d < count; d++)
        if (definition_applies(&definitions[d], switches))
            scope_set(scope, definitions[d].name, scope_evaluate(scope, definitions[d].formula));
}

void scope_set_hypers(struct scope *scope, const struct optimizer_kind *kind, struct value *hypers,
                      int group) {
    for (int h = 0; h < kind_count_hypers(kind); h++)
        scope_set(scope, kind->hypers[h].name,
                  build_view(scope->graph, hypers, &(struct shape){0},
                             &(struct strided){.offset = group * HYPERS_MAX + h}));
}
