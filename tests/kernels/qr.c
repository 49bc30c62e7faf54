// QR of batches, whole and in pieces. The signs of the factors are free, so their product is checked.
#include "kernels.h"

#include "base/memory.h"
#include "graph/plan/qr.h"
#include "support/reference.h"

#include <math.h>

static const struct builtin_launch *launch_qr(struct trial *trial, const struct type *type) {
    struct builtin_launch *launch = ARENA_ARRAY(&trial->plan.arena, struct builtin_launch, 1);
    struct layout a = layout_of(type), q = a;
    a.buffer = trial_reals(trial, type->dtype, layout_elements(&a), -1, 1);
    q.buffer = trial_output(trial, type->dtype, layout_elements(&q));
    *launch = (struct builtin_launch){{BUILTIN_QR, 1, 2, .in_place = true}, {a}, {a, q}};
    trial_launch(trial, (struct launch){LAUNCH_BUILTIN, .builtin = launch});
    return launch;
}

// The largest error of QR. Each matrix is stored by columns.
static double product_error(struct trial *trial, const struct builtin_launch *launch, int pieces) {
    const struct trial_buffer *a = &trial->data[launch->results[0].buffer];
    struct qr qr = qr_of(launch);
    ck_assert(qr.rows > 0 && qr.columns > 0);
    char *image = trial_run(trial, pieces);
    const char *r = image + a->position, *q = image + trial->data[launch->results[1].buffer].position;
    double worst = 0;
    for (int64_t at = 0; at < a->count; at += 7) {
        int64_t row = at % qr.rows, column = at / qr.rows % qr.columns, matrix = at - row - column * qr.rows;
        double error = -element_read(a->data, a->dtype, at).real;
        for (int64_t k = 0; k <= column; k++)
            error += element_read(q, a->dtype, matrix + k * qr.rows + row).real *
                     element_read(r, a->dtype, matrix + column * qr.rows + k).real;
        worst = isnan(error) ? INFINITY : fmax(worst, fabs(error));
    }
    memory_free(image);
    return worst;
}

// A GPU gives the first two shapes to cuSOLVER, and each matrix of the last to a block.
START_TEST(factors_multiply_to_the_matrix) {
    const struct type types[] = {{DTYPE_FLOAT32, SHAPE(5, 110, 200)},
                                 {DTYPE_FLOAT64, SHAPE(4, 70, 260)},
                                 {DTYPE_FLOAT32, SHAPE(2000, 4, 6)}};
    struct rig rig = rig_open(3);
    for (int i = 0; i < COUNT_OF(types); i++) {
        struct trial *trial = trial_begin(&rig, 1, "qr of %s", type_text(&types[i]).text);
        const struct builtin_launch *launch = launch_qr(trial, &types[i]);
        ck_assert(trial->launches[0].most_pieces > 1 || !rig.description.compiles);
        trial_compile(trial);
        for (int pieces = 1; pieces <= 3; pieces += 2)
            ck_assert_double_le(product_error(trial, launch, pieces),
                                types[i].dtype == DTYPE_FLOAT32 ? 2e-5 : 1e-12);
        trial_free(trial);
    }
    rig_close(&rig);
}
END_TEST

void add_qr_tests(TCase *tests) {
    tcase_add_test(tests, factors_multiply_to_the_matrix);
}
