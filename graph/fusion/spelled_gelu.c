// GELU written out as arithmetic becomes the one op, which with its gradient has half the instructions.
#include "base/sizes.h"
#include "graph/fusion/fusion.h"
#include "graph/fusion/pattern.h"

#include <math.h>

#define X VARIABLE
#define GATED(gate) PRODUCT(NUMBER(0.5), X, SUM(NUMBER(1), gate))
#define SLOPE NUMBER(0.7978845608028654) // The square root of 2 / pi.
#define BEND NUMBER(0.044715)

static const struct {
    enum pointwise op;
    const struct pattern *pattern;
} spellings[] = {
    {POINTWISE_gelu_tanh, GATED(CALL(tanh, PRODUCT(SLOPE, SUM(X, PRODUCT(BEND, X, X, X)))))},
    {POINTWISE_gelu_tanh, GATED(CALL(tanh, PRODUCT(SLOPE, X, SUM(NUMBER(1), PRODUCT(BEND, X, X)))))},
    {POINTWISE_gelu_exact, GATED(CALL(erf, CALL(divide, X, NUMBER(M_SQRT2))))},
    {POINTWISE_gelu_exact, GATED(CALL(erf, PRODUCT(X, NUMBER(M_SQRT1_2))))},
};

static struct value *rewrite(struct graph *graph, const struct call *call) {
    struct value *result = call->results.items[0];
    for (int i = 0; i < COUNT_OF(spellings); i++) {
        struct value *x = pattern_match(spellings[i].pattern, result);
        if (x)
            return build_pointwise(graph, spellings[i].op, build_cast(graph, x, result->type.dtype), NULL,
                                   NULL);
    }
    return NULL;
}

const struct fusion spelled_gelu_fusion = {"spelled_gelu",
                                           "GELU that is written out with tanh or erf becomes the one op.",
                                           {"mul"},
                                           rewrite,
                                           .spans_ops = true};
