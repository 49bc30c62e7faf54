// Whose handshake goes next, and who makes way.
#include "daemon/net/lobby.h"

#include "support/test.h"

#include <unistd.h>

enum { CROWD = 20 };

static struct guest guests[CROWD + 1], *const loner = &guests[CROWD];
static int steps, steps_before_loner;

static void step_slowly(struct guest *guest) {
    if (guest == loner)
        steps_before_loner = steps;
    steps++;
    usleep(1000);
}

START_TEST(a_crowd_delays_neither_the_loop_nor_another_user) {
    uv_loop_t loop;
    struct lobby lobby;
    ck_assert_int_eq(uv_loop_init(&loop), 0);
    lobby_init(&lobby, &loop, step_slowly);
    for (int i = 0; i < COUNT_OF(guests); i++) {
        lobby_enter(&lobby, &guests[i], -1, &(struct peer){.local = true, .uid = i < CROWD ? 1000 : 1001});
        lobby_request_step(&lobby, &guests[i]);
    }
    ck_assert_ptr_eq(lobby_find_excess(&lobby), &guests[0]);
    lobby_leave(&lobby, &guests[0]);

    // Each step is followed by a rest, in which the loop polls.
    for (int before = 0; steps < CROWD; before = steps) {
        uv_run(&loop, UV_RUN_NOWAIT);
        ck_assert_int_le(steps, before + 1);
    }
    ck_assert_int_le(steps_before_loner, 1);
    uv_run(&loop, UV_RUN_DEFAULT);
    ck_assert_int_eq(steps, CROWD);
    uv_close((uv_handle_t *)&lobby.rest, NULL);
    uv_run(&loop, UV_RUN_DEFAULT);
    ck_assert_int_eq(uv_loop_close(&loop), 0);
}

void add_tests(TCase *tests) {
    tcase_add_test(tests, a_crowd_delays_neither_the_loop_nor_another_user);
}
