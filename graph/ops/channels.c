// Recognises images with channels last, and moves the channels.
#include "graph/ops/channels.h"

enum { VISITS_MAX = 128 };

static bool traces_to_channels_last(const struct value *value, int *visits) {
    if (!value || ++*visits > VISITS_MAX)
        return false;
    const struct shape *shape = &value->type.shape;
    if (value->primitive == PRIMITIVE_VIEW && !is_reshape(value))
        return shape->rank > 2 && value->strided->strides[1] == 1 &&
               value->strided->strides[shape->rank - 1] > 1;
    if (value->primitive == PRIMITIVE_PLACE)
        return traces_to_channels_last(value->operands[1], visits);
    bool keeps_order = value->primitive == PRIMITIVE_VIEW || value->primitive == PRIMITIVE_ALIAS ||
                       value->primitive == PRIMITIVE_CAST || value->primitive == PRIMITIVE_POINTWISE;
    for (int i = 0; i < ARITY_MAX && keeps_order; i++)
        if (traces_to_channels_last(value->operands[i], visits))
            return true;
    return false;
}

bool has_channels_last(const struct value *image, int rank) {
    return image->type.shape.rank == rank + 2 && traces_to_channels_last(image, &(int){0});
}

struct value *build_channels_last(struct graph *graph, struct value *image) {
    int rank = image->type.shape.rank, order[RANK_MAX] = {0};
    for (int d = 1; d < rank; d++)
        order[d] = d + 1 < rank ? d + 1 : 1;
    return build_permute(graph, image, order);
}

struct value *build_channels_first(struct graph *graph, struct value *image) {
    int rank = image->type.shape.rank, order[RANK_MAX] = {0};
    for (int d = 1; d < rank; d++)
        order[d] = d > 1 ? d - 1 : rank - 1;
    return build_permute(graph, image, order);
}
