// docs/fusion.md lists the rules, and its example, which this program is built with, works.
#include "graphs.h"

#include "graph/fusion/fusion.h"
#include "support/reference.h"

#include <math.h>

enum { COUNT = 8 };

static const char page[] =
#include "fusion_page.h"
    ;

START_TEST(the_page_lists_every_rule_in_order) {
    struct text rows = {0};
    text_print(&rows, "|---|---|\n");
    for (int i = 0; fusion_table[i]; i++)
        if (strcmp(fusion_table[i]->name, "spelled_silu") != 0)
            text_print(&rows, "| `%s` | %s |\n", fusion_table[i]->name, fusion_table[i]->summary);
    text_print(&rows, "\n");
    ck_assert_msg(strstr(page, rows.bytes), "docs/fusion.md should have the table\n%s", rows.bytes);
    text_free(&rows);
}

START_TEST(the_example_fuses_unless_it_is_off) {
    struct graph graph;
    graph_init(&graph);
    graph.in_program = true;
    if (_i)
        ck_assert_int_eq(fusion_select("spelled_silu", &graph.fusions_off, &(struct error){0}), STATUS_OK);
    struct value *x = FLOATS(&graph, COUNT);
    struct value *y = APPLY(&graph, "mul", TENSOR(APPLY(&graph, "sigmoid", TENSOR(x))), TENSOR(x));
    struct plan plan = must_plan(&graph, VALUES(y), OPTIMIZE_ALL);
    const struct instruction *first = &plan.launches[0].fused.kernels[0].instructions[1];
    ck_assert_int_eq(first->code, _i ? POINTWISE_sigmoid : POINTWISE_silu);

    float input[COUNT] = {-4, -1, -0.5F, 0, 0.25F, 1, 2, 9}, output[COUNT] = {0};
    reference_run(&plan, &(struct bindings){.slots = (void *[]){NULL, NULL, input, output}});
    for (int i = 0; i < COUNT; i++)
        ck_assert_float_eq_tol(output[i], input[i] / (1 + expf(-input[i])), 1e-5F);
    plan_free(&plan);
    graph_free(&graph);
}

void add_tests(TCase *tests) {
    tcase_add_test(tests, the_page_lists_every_rule_in_order);
    tcase_add_loop_test(tests, the_example_fuses_unless_it_is_off, 0, 2);
}
