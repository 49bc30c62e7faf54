// What the library sends for each call, and when.
#include "base/memory.h"
#include "fake_daemon.h"
#include "protocol/limits.h"

#include <stdlib.h>

#define SCALAR "{'dtype': 'float32', 'shape': []}"

static struct fake_daemon fake;

static td_client *start(const struct cue *script) {
    fake_start(&fake, script, false);
    return fake_connect(&fake, 0, TD_OK);
}

static td_tensor upload_scalar(td_client *td) {
    td_tensor tensor;
    OK(td, td_upload(td, TD_FLOAT32, TD_NO_INTS, &(float){1}, sizeof(float), &tensor));
    return tensor;
}

START_TEST(ops_wait_for_a_flush_and_frees_gather) {
    td_client *td = start(SCRIPT(HELLO));
    td_tensor x = upload_scalar(td), y, z, gradients[2];
    OK(td, td_add(td, x, td_float(2), td_int(-3), &y));
    td_free_all(td, TD_TENSORS(x, TD_NONE, td_int(1)));
    OK(td, td_sum(td, y, TD_NO_INTS, true, TD_BFLOAT16, &z));
    OK(td, td_reshape(td, y, TD_NO_INTS, &x));
    OK(td, td_slice(td, y, 0, TD_NO_INT, 5, 1, &x));
    OK(td, td_grad(td, z, TD_TENSORS(x, y), gradients, 2));
    OK(td, td_assign(td, y, td_bool(true)));
    td_free(td, y);
    OK(td, td_flush(td));
    OK(td, td_neg(td, z, &z));
    fake_finish(&fake, td,
                "upload out=#0 dtype=float32 shape=[] +4\n"
                "op op=add args=[#0 2f -3] out=[#1]\n"
                "op op=sum args=[#1 nil true bfloat16] out=[#2]\n"
                "op op=reshape args=[#1 []] out=[#3]\n"
                "op op=slice args=[#1 0 nil 5 1] out=[#4]\n"
                "op op=grad args=[#2 [#4 #1]] out=[#5 #6]\n"
                "op op=assign args=[#1 true] out=[]\n"
                "free handles=[#0 #1]\n");
}

START_TEST(a_full_buffer_is_sent_and_replies_still_match) {
    td_client *td = start(SCRIPT(HELLO, {"sync", "{'device_seconds': 0}"}, {"op", .goodbye = true}));
    td_tensor x = upload_scalar(td), next;
    for (int i = 0; i < 5000 && td_neg(td, x, &next) == TD_OK; i++) {
        td_free(td, x);
        x = next;
    }
    OK(td, td_sync(td));
    while (td_neg(td, x, &next) == TD_OK) // Only a send can show that the daemon has gone.
        continue;
    FAILS(td, td_flush(td), TD_UNAVAILABLE, "closed");
    fake_finish(&fake, td, NULL);
}

START_TEST(a_large_upload_goes_in_several_frames) {
    td_client *td = start(SCRIPT(HELLO));
    size_t size = 2 * LIMIT_PAYLOAD_BYTES + 2;
    void *bytes = calloc(size, 1);
    td_tensor tensor;
    td_type type;
    OK(td, td_upload(td, TD_INT16, TD_INTS((int64_t)size / 2), bytes, size, &tensor));
    free(bytes);
    OK(td, td_describe(td, tensor, &type));
    ck_assert(type.dtype == TD_INT16 && type.rank == 1 && type.shape[0] == (int64_t)size / 2);
    OK(td, td_flush(td));
    fake_finish(&fake, td, "upload out=#0 dtype=int16 shape=[4194305] +4194304\nmore +4194304\nmore +2\n");
}

START_TEST(a_read_joins_its_frames_and_an_error_may_end_them) {
    struct cue first = {"read", "{'dtype': 'uint8', 'shape': [5], 'more': true}", "abc"};
    struct cue last = {.body = "{'dtype': 'uint8', 'shape': [5]}", "de"};
    struct cue failure = {.body = "{'error': {'code': 'device_lost', 'message': 'gone'}}"};
    td_client *td = start(SCRIPT(HELLO, first, last, first, failure, first, last));
    td_tensor tensor = upload_scalar(td);
    char bytes[6] = {0};
    FAILS(td, td_read(td, tensor, bytes, 4), TD_INVALID_ARGUMENT, "uint8[5] takes 5 bytes, got a size of 4");
    ck_assert_str_eq(bytes, "");
    FAILS(td, td_read(td, tensor, bytes, 5), TD_DEVICE_LOST, "gone");
    OK(td, td_read(td, tensor, bytes, 5));
    ck_assert_str_eq(bytes, "abcde");
    fake_finish(&fake, td, NULL);
}

START_TEST(a_call_that_is_refused_sends_nothing) {
    td_client *td = start(SCRIPT(HELLO, {"sync", "{'device_seconds': 0}"}));
    td_tensor tensor;
    float value = 0;
    FAILS(td, td_upload(td, TD_FLOAT32, TD_INTS(2), &value, 4, &tensor), TD_INVALID_ARGUMENT,
          "takes 8 bytes");
    FAILS(td, td_upload(td, TD_DEFAULT_DTYPE, TD_INTS(1), &value, 4, &tensor), TD_INVALID_ARGUMENT, "dtype");
    FAILS(td, td_upload(td, TD_FLOAT32, TD_INTS(-1), &value, 4, &tensor), TD_INVALID_ARGUMENT, "-1");
    FAILS(td, td_read(td, TD_NONE, &value, 4), TD_INVALID_ARGUMENT, "expected a tensor, got TD_NONE");
    FAILS(td, td_read(td, td_float(1), &value, 4), TD_INVALID_ARGUMENT, "got a number");
    FAILS(td, td_op(td, "neg", &(td_argument){(td_argument_kind)9}, 1, &tensor, 1), TD_INVALID_ARGUMENT,
          "kind");

    int64_t *many = calloc(LIMIT_BODY_BYTES, sizeof *many);
    FAILS(td, td_zeros(td, (td_ints){many, LIMIT_BODY_OBJECTS}, TD_BOOL, &tensor), TD_LIMIT_EXCEEDED,
          "values");
    FAILS(td, td_zeros(td, (td_ints){many, LIMIT_BODY_BYTES}, TD_BOOL, &tensor), TD_LIMIT_EXCEEDED, "bytes");
    FAILS(td, td_op(td, "grad", NULL, 0, (td_tensor *)many, LIMIT_RESULTS + 1), TD_LIMIT_EXCEEDED, "results");
    free(many);
    OK(td, td_sync(td));
    fake_finish(&fake, td, "sync\n");
}

static td_status negate(td_client *td, td_tensors inputs, td_tensor *results, void *context) {
    (void)context;
    return td_neg(td, inputs.items[0], results);
}

START_TEST(a_replay_is_one_message_with_no_round_trip) {
    td_client *td = start(SCRIPT(HELLO, {"program", "{'results': [" SCALAR "]}"}));
    td_program *program;
    td_tensor x = upload_scalar(td);
    OK(td, td_program_create(td, negate, NULL, 1, NULL, &program));
    for (int i = 0; i < 2; i++)
        OK(td, td_program_call(program, (td_tensors){&x, 1}, &x));
    td_program_free(program);
    OK(td, td_flush(td));
    fake_finish(&fake, td,
                "upload out=#0 dtype=float32 shape=[] +4\n"
                "record inputs=[{out=#2 dtype=float32 shape=[]}]\n"
                "op op=neg args=[#2] out=[#3]\n"
                "program out=#4 results=[#3]\n"
                "call program=#4 args=[#0] out=[#1]\n"
                "call program=#4 args=[#1] out=[#5]\n"
                "free handles=[#4]\n");
}

// Returns the status that it is given. For TD_OK, it ignores a call that fails.
static td_status misbehave(td_client *td, td_tensors inputs, td_tensor *results, void *context) {
    (void)inputs;
    if (*(td_status *)context == TD_OK)
        td_upload(td, TD_BOOL, TD_INTS(1), "", 0, results);
    return *(td_status *)context;
}

START_TEST(a_function_that_fails_abandons_its_recording) {
    td_client *td = start(SCRIPT(HELLO));
    td_program *program;
    td_tensor result;
    td_status code = TD_CANCELLED;
    OK(td, td_program_create(td, misbehave, &code, 1, NULL, &program));
    FAILS(td, td_program_call(program, TD_NO_TENSORS, &result), TD_CANCELLED, "function returned cancelled");
    code = TD_OK;
    FAILS(td, td_program_call(program, TD_NO_TENSORS, &result), TD_INVALID_ARGUMENT, "td_upload");
    OK(td, td_flush(td));
    fake_finish(&fake, td, "record inputs=[]\nabandon\nrecord inputs=[]\nabandon\n");
}

START_TEST(names_and_sizes_are_known_for_any_value) {
    ck_assert_str_eq(td_status_name(TD_NOT_FINITE), "not_finite");
    ck_assert_str_eq(td_status_name(TD_DATA_LOSS), "data_loss");
    ck_assert_str_eq(td_status_name((td_status)-1), "internal");
    ck_assert_str_eq(td_dtype_name(TD_BOOL), "bool");
    ck_assert_ptr_null(td_dtype_name(TD_DEFAULT_DTYPE));
    ck_assert_uint_eq(td_dtype_size(TD_FLOAT64), 8);
    ck_assert_uint_eq(td_dtype_size((td_dtype)11), 0);
}

void add_tests(TCase *tests) {
    tcase_add_test(tests, ops_wait_for_a_flush_and_frees_gather);
    tcase_add_test(tests, a_full_buffer_is_sent_and_replies_still_match);
    tcase_add_test(tests, a_large_upload_goes_in_several_frames);
    tcase_add_test(tests, a_read_joins_its_frames_and_an_error_may_end_them);
    tcase_add_test(tests, a_call_that_is_refused_sends_nothing);
    tcase_add_test(tests, a_replay_is_one_message_with_no_round_trip);
    tcase_add_test(tests, a_function_that_fails_abandons_its_recording);
    tcase_add_test(tests, names_and_sizes_are_known_for_any_value);
}
