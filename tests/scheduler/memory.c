// The memory pool, what the executor does when it runs short, and the heap of a worker.
#include "base/heap.h"
#include "fake.h"

#include <sched.h>
#include <sys/mman.h>
#include <unistd.h>

static bool overlap(const struct block *a, const struct block *b) {
    return a->address < b->address + b->size && b->address < a->address + a->size;
}

START_TEST(blocks_never_overlap_and_every_byte_has_an_owner) {
    fake_open(1, 256 * MIB, false);
    struct memory_pool *pool = &fake.device->pool;
    struct account *user = account_new(NULL), *clients[] = {account_new(user), account_new(user)};
    struct block *blocks[100] = {0};
    uint64_t seed = 1;
    int faults = 0, refusals = 0;
    for (int round = 0; round < 20000; round++) {
        struct block **block = &blocks[next_random(&seed, COUNT_OF(blocks))];
        int64_t size = 1 + next_random(&seed, (int64_t)1 << next_random(&seed, 27));
        struct error error;
        if (*block)
            memory_pool_give(pool, *block);
        refusals += memory_pool_take(pool, size, clients[round % 2], block, &error) != STATUS_OK;
        faults += *block && ((*block)->size < size || (uintptr_t)(*block)->address % BUFFER_ALIGNMENT);

        int64_t total = 0;
        for (int i = 0; i < COUNT_OF(blocks); i++) {
            total += blocks[i] ? blocks[i]->size : 0;
            faults += *block && blocks[i] && blocks[i] != *block && overlap(blocks[i], *block);
        }
        faults += total != pool->used || total != account_bytes(user) ||
                  total != account_bytes(clients[0]) + account_bytes(clients[1]);
        faults += pool->reserved != fake.segment_bytes || pool->reserved > 256 * MIB;
    }
    ck_assert_int_eq(faults, 0);
    ck_assert_int_gt(refusals, 0);
    for (int i = 0; i < COUNT_OF(blocks); i++)
        if (blocks[i])
            memory_pool_give(pool, blocks[i]);
    account_release(clients[0]);
    account_release(clients[1]);
    account_release(user);
    fake_close();
}

// Each work's output is 40 MB, and is freed when the work retires.
START_TEST(work_waits_for_the_memory_of_earlier_work_and_fails_if_it_never_fits) {
    fake_open(1, 64 * MIB, false);
    struct queue *queue = queue_of_new_user();
    struct tensor *input = input_for(queue);
    struct routine *fitting = routine_taking(0.04, COMPUTES), *huge = routine_taking(0.08, COMPUTES);
    struct outcome outcomes[4] = {0};
    for (int i = 0; i < COUNT_OF(outcomes); i++)
        work_submit(queue, work_on(i == 2 ? huge : fitting, input, &outcomes[i]));
    fake_drain();
    for (int i = 0; i < COUNT_OF(outcomes); i++)
        ck_assert_int_eq(outcomes[i].code, i == 2 ? STATUS_OUT_OF_MEMORY : STATUS_OK);
    tensor_release(input);
    routine_release(fitting);
    routine_release(huge);
    queue_close(queue);
    fake_close();
}

START_TEST(queues_whose_scratch_does_not_fit_together_take_turns) {
    fake_open(2, 64 * MIB, false);
    struct routine *routine = routine_taking(0.04, NEEDS_SCRATCH);
    struct queue *queues[] = {queue_of_new_user(), queue_of_new_user()};
    struct outcome outcomes[2][5] = {0};
    for (int q = 0; q < COUNT_OF(queues); q++) {
        struct tensor *input = input_for(queues[q]);
        for (int i = 0; i < COUNT_OF(outcomes[q]); i++)
            work_submit(queues[q], work_on(routine, input, &outcomes[q][i]));
        tensor_release(input);
    }
    fake_drain();
    for (int q = 0; q < COUNT_OF(queues); q++) {
        for (int i = 0; i < COUNT_OF(outcomes[q]); i++)
            ck_assert_int_eq(outcomes[q][i].code, STATUS_OK);
        queue_close(queues[q]);
    }
    routine_release(routine);
    fake_close();
}

// Work with scratch, which takes about that long each time. It reports to `outcome` unless that is NULL.
static void submit_scratching(struct queue *queue, double seconds, int64_t repeats, struct outcome *outcome) {
    submit_routine(queue, routine_taking(seconds, NEEDS_SCRATCH), repeats, outcome);
}

// The visitor's request fits, or is past its quota.
START_TEST(a_wait_for_the_scratch_of_long_work_holds_up_no_short_request) {
    fake_open(4, 64 * MIB, false);
    struct queue *holder = queue_of_new_user(), *claimant = queue_of_new_user(),
                 *visitor = queue_of_new_user();
    struct outcome claimed = {0}, visit = {0};
    submit_scratching(holder, 0.04, INT32_MAX, NULL);
    fake_advance(0.1);
    submit_scratching(claimant, 0.04, 1, &claimed);
    fake_advance(0.2);
    submit_scratching(visitor, 0.001, 1, NULL);
    fake_advance(0.1);
    if (_i)
        account_user(visitor->account)->quotas[RESOURCE_DEVICE_MEMORY] = 2 * MIB;
    submit_scratching(visitor, 0.004, 1, &visit);
    fake_advance(0.1);
    ck_assert(visit.done && !claimed.done);
    ck_assert_int_eq(visit.code, _i ? STATUS_QUOTA_EXCEEDED : STATUS_OK);

    queue_close(holder);
    fake_drain();
    ck_assert_int_eq(claimed.code, STATUS_OK);
    queue_close(claimant);
    queue_close(visitor);
    fake_close();
}

// Each of the passers is new, and begins before the last has ended.
START_TEST(queues_that_come_and_go_do_not_keep_scratch_from_one_that_waits) {
    fake_open(4, 64 * MIB, false);
    struct queue *claimant = queue_of_new_user(), *passers[40];
    struct outcome claimed = {0};
    for (int i = 0; i < COUNT_OF(passers); i++) {
        passers[i] = queue_of_new_user();
        submit_scratching(passers[i], 0.004, 2, NULL);
        fake_advance(0.004);
        if (i == 0)
            submit_scratching(claimant, 0.064, 1, &claimed);
    }
    ck_assert(claimed.done);
    for (int i = 0; i < COUNT_OF(passers); i++)
        queue_close(passers[i]);
    fake_drain();
    ck_assert_int_eq(claimed.code, STATUS_OK);
    queue_close(claimant);
    fake_close();
}

// They need no scratch.
static void submit_endless_assigns(struct queue *queue) {
    submit_routine(queue, routine_taking(0, ASSIGNS), INT32_MAX, NULL);
}

// Others wait for it, so they would wait as long as its user is ahead of their share.
START_TEST(work_that_has_claimed_scratch_needs_no_second_turn) {
    fake_open(4, 64 * MIB, false);
    struct queue *hog = queue_of_new_user(), *holder = queue_of_new_user(), *claimant = queue_of_new_user();
    submit_endless_assigns(hog);
    submit_scratching(holder, 0.02, 1, NULL);
    fake_advance(0.01);
    submit_scratching(claimant, 0.05, 1, NULL);
    while (fake.device->executor.claimant != claimant)
        fake_tick();
    share_of(claimant)->clock += 1;
    fake_advance(0.1);
    ck_assert_ptr_null(fake.device->executor.claimant);
    queue_close(hog);
    queue_close(holder);
    queue_close(claimant);
    fake_close();
}

START_TEST(a_small_block_does_not_pin_a_large_free_segment) {
    fake_open(1, 256 * MIB, false);
    struct memory_pool *pool = &fake.device->pool;
    struct account *user = account_new(NULL);
    struct block *large, *small;
    struct error error;
    ck_assert_int_eq(memory_pool_take(pool, 150 * MIB, user, &large, &error), STATUS_OK);
    memory_pool_give(pool, large);
    ck_assert_int_eq(memory_pool_take(pool, 2 * MIB, user, &small, &error), STATUS_OK);
    ck_assert_int_eq(memory_pool_take(pool, 160 * MIB, user, &large, &error), STATUS_OK);
    memory_pool_give(pool, large);
    memory_pool_give(pool, small);
    account_release(user);
    fake_close();
}

START_TEST(an_idle_device_gives_its_memory_back) {
    fake_open(1, GIB, false);
    struct queue *queue = queue_of_new_user();
    struct tensor *input = input_for(queue);
    struct routine *routine = routine_taking(0.01, CHECKS);
    work_submit(queue, work_on(routine, input, NULL));
    tensor_release(input);
    fake_advance(1);
    ck_assert_int_gt(account_bytes(queue->account), 0); // Its scratch.
    ck_assert_int_gt(fake.segment_bytes, 10000000);
    fake_advance(1.5);
    ck_assert_int_eq(account_bytes(queue->account), 0);
    ck_assert_int_eq(fake.segment_bytes, 0);
    routine_release(routine);
    queue_close(queue);
    fake_close();
}

START_TEST(a_tensor_does_not_pin_the_segment_of_scratch_that_was_given_up) {
    fake_open(1, 100 * MIB, false);
    struct memory_pool *pool = &fake.device->pool;
    struct account *user = account_new(NULL);
    struct block *scratch, *state;
    struct error error;
    ck_assert_int_eq(memory_pool_take_scratch(pool, 60 * MIB, user, &scratch, &error), STATUS_OK);
    memory_pool_give(pool, scratch);
    ck_assert_int_eq(memory_pool_take(pool, 20 * MIB, user, &state, &error), STATUS_OK);
    ck_assert_int_eq(memory_pool_take_scratch(pool, 80 * MIB, user, &scratch, &error), STATUS_OK);
    memory_pool_give(pool, scratch);
    memory_pool_give(pool, state);
    account_release(user);
    fake_close();
}

#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__) // They have heaps of their own.
static char *_Atomic freed_page;

static void fill_and_free(struct chore *chore) {
    (void)chore;
    char *block = memory_allocate(8 * (size_t)MIB), *page = block + 6 * (size_t)MIB;
    page -= (uintptr_t)page % (uintptr_t)getpagesize();
    *page = 1;
    memory_free(block);
    freed_page = page;
}

static bool is_resident(void *page) {
    unsigned char state;
    return mincore(page, 1, &state) == 0 && state & 1;
}

START_TEST(a_worker_keeps_freed_memory_until_it_is_told_to_trim) {
    struct workers workers;
    struct error error;
    struct chore chore = {.run = fill_and_free};
    heap_configure();
    ck_assert_int_eq(workers_start(&workers, 1, "test", &error), STATUS_OK);
    workers_add(&workers, &chore, true);
    while (!freed_page)
        sched_yield();
    ck_assert(is_resident(freed_page));
    workers_trim_heaps(&workers);
    while (is_resident(freed_page))
        sched_yield();
    workers_stop(&workers);
}
#endif

void add_tests(TCase *tests) {
#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
    tcase_add_test(tests, a_worker_keeps_freed_memory_until_it_is_told_to_trim);
#endif
    tcase_add_test(tests, a_tensor_does_not_pin_the_segment_of_scratch_that_was_given_up);
    tcase_add_test(tests, blocks_never_overlap_and_every_byte_has_an_owner);
    tcase_add_test(tests, work_waits_for_the_memory_of_earlier_work_and_fails_if_it_never_fits);
    tcase_add_test(tests, queues_whose_scratch_does_not_fit_together_take_turns);
    tcase_add_loop_test(tests, a_wait_for_the_scratch_of_long_work_holds_up_no_short_request, 0, 2);
    tcase_add_test(tests, queues_that_come_and_go_do_not_keep_scratch_from_one_that_waits);
    tcase_add_test(tests, work_that_has_claimed_scratch_needs_no_second_turn);
    tcase_add_test(tests, a_small_block_does_not_pin_a_large_free_segment);
    tcase_add_test(tests, an_idle_device_gives_its_memory_back);
}
