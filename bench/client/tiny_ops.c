// The cost of an op itself: additions to one number, with every result that is read checked.
#include "task.h"

#include <inttypes.h>

static td_tensor counter;
static int64_t expected;

static td_status upload_counter(struct bench *bench) {
    return td_upload(bench->td, TD_INT64, TD_INTS(1), &expected, sizeof expected, &counter);
}

static td_status increment(struct bench *bench) {
    td_tensor before = counter;
    TD_TRY(td_add(bench->td, before, td_int(1), td_int(1), &counter));
    td_free(bench->td, before);
    expected++;
    return TD_OK;
}

static td_status check_counter(struct bench *bench) {
    int64_t value;
    TD_TRY(td_read(bench->td, counter, &value, sizeof value));
    if (value != expected)
        return BENCH_FAIL(bench, "%" PRId64 " additions of 1 gave %" PRId64, expected, value);
    return TD_OK;
}

static td_status read_each(struct bench *bench, int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        TD_TRY(increment(bench));
        TD_TRY(check_counter(bench));
    }
    return TD_OK;
}

static td_status read_last(struct bench *bench, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        TD_TRY(increment(bench));
    return check_counter(bench);
}

const struct task round_trip_task = {
    .name = "round-trip", .connects = true, .prepare = upload_counter, .repeat = read_each};
const struct task chain_task = {
    .name = "chain", .connects = true, .prepare = upload_counter, .repeat = read_last};
