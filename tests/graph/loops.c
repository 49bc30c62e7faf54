// Following views through a loop, against doing it element by element.
#include "graphs.h"

#include "graph/plan/loop.h"

struct view {
    struct shape shape;
    struct strided strided;
};

static int64_t index_through(const struct shape *shape, const int64_t *strides, int64_t offset,
                             int64_t index) {
    for (int d = shape->rank - 1; d >= 0; index /= shape->sizes[d--])
        offset += index % shape->sizes[d] * strides[d];
    return offset;
}

// Of a source of 720 elements: some shape of them, with its dimensions swapped, flipped, cut or repeated.
static struct view random_view(uint64_t *seed, bool whole) {
    static const struct shape shapes[] = {{1, {720}},       {2, {24, 30}},      {2, {45, 16}},
                                          {3, {6, 10, 12}}, {4, {2, 3, 8, 15}}, {5, {4, 1, 5, 6, 6}}};
    struct view view = {shapes[next_random(seed, COUNT_OF(shapes))]};
    view.strided = strided_of(&view.shape);
    for (int round = 0; round < 3; round++) {
        int64_t a = next_random(seed, view.shape.rank), b = next_random(seed, view.shape.rank);
        int64_t *size = &view.shape.sizes[a], *stride = &view.strided.strides[a], was_size = *size,
                was_stride = *stride;
        int64_t change = next_random(seed, whole ? 3 : 4);
        if (change == 0) {
            *size = view.shape.sizes[b];
            *stride = view.strided.strides[b];
            view.shape.sizes[b] = was_size;
            view.strided.strides[b] = was_stride;
        } else if (change == 1) {
            view.strided.offset += (*size - 1) * *stride;
            *stride = -*stride;
        } else if (change == 2) {
            *stride = 0;
        } else if (*size > 2) {
            view.strided.offset += *stride;
            *size /= 2;
            *stride *= *size < (was_size + 1) / 2 ? 2 : 1;
        }
    }
    return view;
}

// Splits the loop as often as it takes. The map to the view becomes the one to its source.
static bool follow(struct loop *loop, struct access *map, const struct view *view) {
    struct split split;
    struct access result;
    enum composition composition;
    while ((composition = loop_compose(loop, map, &view->shape, &view->strided, &result, &split)) ==
           NEEDS_SPLIT)
        if (!loop_split(loop, split, map, 1))
            return false;
    if (composition == COMPOSED)
        *map = result;
    return composition == COMPOSED;
}

START_TEST(a_composed_map_gives_the_same_elements) {
    uint64_t seed = 1;
    int followed = 0;
    for (int trial = 0; trial < 3000; trial++) {
        struct view outer = random_view(&seed, false), inner = random_view(&seed, true);
        struct loop loop = loop_over(shape_elements(&outer.shape));
        struct access map = loop_identity(&loop, UINT16_MAX);
        ck_assert_msg(follow(&loop, &map, &outer), "trial %d: a loop must be able to follow its own view",
                      trial);
        if (!follow(&loop, &map, &inner) || loop.rank > RANK_MAX)
            continue;

        struct shape sizes = {loop.rank};
        memcpy(sizes.sizes, loop.sizes, sizeof sizes.sizes);
        int64_t wrong = 0;
        for (int64_t i = 0; i < shape_elements(&outer.shape); i++) {
            int64_t middle = index_through(&outer.shape, outer.strided.strides, outer.strided.offset, i);
            wrong += index_through(&sizes, map.strides, map.offset, i) !=
                     index_through(&inner.shape, inner.strided.strides, inner.strided.offset, middle);
        }
        ck_assert_msg(wrong == 0, "trial %d", trial);
        followed++;
    }
    ck_assert_int_gt(followed, 500);
}

START_TEST(a_split_keeps_what_is_reduced) {
    struct loop loop = {3, {4, 6, 5}, .reduced = 1 << 1};
    struct access map = loop_identity(&loop, UINT16_MAX);
    ck_assert(loop_split(&loop, (struct split){1, 2}, &map, 1));
    ck_assert_mem_eq(loop.sizes, ((int64_t[]){4, 3, 2, 5}), 4 * sizeof(int64_t));
    ck_assert_mem_eq(map.strides, ((int64_t[]){30, 10, 5, 1}), 4 * sizeof(int64_t));
    ck_assert_int_eq(loop.reduced, 1 << 1 | 1 << 2);
}

void add_tests(TCase *tests) {
    tcase_add_test(tests, a_composed_map_gives_the_same_elements);
    tcase_add_test(tests, a_split_keeps_what_is_reduced);
}
