// One daemon and many clients: none suffers from another's greed or death.
#include "classifier.h"

#include "base/sizes.h"

#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <unistd.h>

enum { CLIENTS = 16, HALF = SAMPLES / 2, EPOCHS = 20 };

static const struct recipe sgd = {.lr = 0.02, .momentum = 0.5};

// Runs `work` in a process of its own, with a connection of its own.
static pid_t start_client(void (*work)(int argument), int argument) {
    pid_t client = check_fork();
    ck_assert_int_ge(client, 0);
    if (client > 0)
        return client;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    td_disconnect(td); // Only this process's copy of the socket.
    td = connect_to(&shared_daemon);
    work(argument);
    _exit(EXIT_SUCCESS);
}

// Trains by steps or by a run, and checks the result.
static void train(int seed) {
    seed_test((uint64_t)seed);
    struct classifier classifier = classifier_create(sgd, NULL);
    td_run_options run = {sizeof run, .batch_size = HALF, .epochs = EPOCHS};
    if (seed % 2)
        OK(td_job_run(classifier.job, classifier.dataset, &run));
    for (int i = 0; i < 2 * EPOCHS; i++) {
        if (seed % 2 == 0)
            td_free(td, job_step(&classifier, i % 2 * HALF, HALF));
        plain_step(&classifier, i % 2 * HALF, HALF);
    }
    OK(td_job_wait(classifier.job, NULL));
    expect_weights_agree(&classifier);
    OK(td_job_delete(classifier.job));
    td_job_free(classifier.job);
    td_dataset_free(classifier.dataset);
}

START_TEST(many_processes_each_train_their_own_model) {
    pid_t clients[CLIENTS];
    for (int i = 0; i < CLIENTS; i++)
        clients[i] = start_client(train, i);
    for (int i = 0; i < CLIENTS; i++)
        ck_assert_int_eq(process_wait(clients[i]), 0);
}

START_TEST(running_out_of_memory_fails_only_the_work_that_asked) {
    pid_t neighbours[] = {start_client(train, 0), start_client(train, 1)};
    td_tensor small = evaluate("add(float32[2], 1)"), huge = evaluate("rand([100000, 100000])");
    FAILS(td_sync(td), TD_OUT_OF_MEMORY, "GiB");
    EXPECT(small, "float32[2]{1, 2}");
    float value;
    FAILS(td_read(td, EVALUATE("sum(a)", huge), &value, sizeof value), TD_OUT_OF_MEMORY, "GiB");

    size_t size = 65 * MIB;
    OK(td_upload(td, TD_UINT8, TD_INTS((int64_t)size), scratch(size), size, &huge));
    FAILS(td_sync(td), TD_OUT_OF_MEMORY, "MiB");
    train(2);
    for (int i = 0; i < COUNT_OF(neighbours); i++)
        ck_assert_int_eq(process_wait(neighbours[i]), 0);
}

START_TEST(memory_that_one_client_frees_can_serve_another) {
    await_memory_used(0);
    td_client *hog = connect_to(&shared_daemon);
    td_tensor held;
    ck_assert_int_eq(td_ones(hog, TD_INTS(40 * MIB), TD_UINT8, &held), TD_OK);
    ck_assert_int_eq(td_sync(hog), TD_OK);
    evaluate("ones([45000000], 'uint8')");
    FAILS(td_sync(td), TD_OUT_OF_MEMORY, "");
    td_disconnect(hog);
    await_memory_used(0);
    td_tensor ones = evaluate("ones([45000000], 'uint8')");
    EXPECT(EVALUATE("slice(a, 0, -1)", ones), "uint8[1]{1}");
}

// Its scratch grows with the square of the batch.
static td_status pairwise_loss(td_client *client, td_pass *pass, void *context) {
    (void)client, (void)context;
    td_tensor x = EVALUATE("mul(a, b)", pass->parameters.items[0], pass->batch.items[0]);
    pass->loss = EVALUATE("mean(matmul(tanh(matmul(a, transpose(a, 0, 1))), a))", x);
    return TD_OK;
}

static td_job *pairwise_job(void) {
    td_job *job;
    td_optimizer optimizer = optimizer_of(sgd);
    OK(td_job_create(td, (td_weight[]){td_parameter("a", evaluate("float32[4]"))}, 1, pairwise_loss, NULL,
                     &optimizer, NULL, &job));
    return job;
}

START_TEST(a_step_that_does_not_fit_changes_nothing) {
    td_job *job = pairwise_job();
    td_status code = td_job_step(job, TD_TENSORS(evaluate("rand([20000, 4])")), NULL);
    FAILS(code == TD_OK ? td_sync(td) : code, TD_OUT_OF_MEMORY, "");
    td_tensor parameter;
    OK(td_job_tensor(job, "a", &parameter));
    EXPECT(parameter, "float32[4]");
}

static void announce(int descriptor) {
    if (write(descriptor, "", 1) != 1)
        _exit(EXIT_FAILURE);
}

static void step_for_ever(int descriptor) {
    td_job *job = pairwise_job();
    td_tensor batch = evaluate("rand([512, 4])");
    for (int i = 0;; i++) {
        OK(td_job_step(job, TD_TENSORS(batch), NULL));
        if (i == 0)
            OK(td_sync(td));
        if (i == 50)
            announce(descriptor);
    }
}

static void run_for_ever(int descriptor) {
    td_job *job = pairwise_job();
    td_dataset *dataset;
    td_run_options run = {sizeof run, .batch_size = 512, .shuffle = true, .epochs = 1000000000};
    td_progress progress = TD_PROGRESS_INIT;
    OK(td_dataset_create(td, TD_TENSORS(evaluate("rand([5000, 4])")), &dataset));
    OK(td_job_run(job, dataset, &run));
    OK(td_job_watch(job, &progress));
    announce(descriptor);
    OK(td_job_wait(job, NULL));
}

static void move_data_for_ever(int descriptor) {
    size_t size = 9 * MIB;
    void *bytes = scratch(size);
    for (int i = 0;; i++) {
        td_tensor tensor;
        OK(td_upload(td, TD_UINT8, TD_INTS((int64_t)size), bytes, size, &tensor));
        if (i == 1)
            announce(descriptor);
        OK(td_read(td, tensor, bytes, size));
        td_free(td, tensor);
    }
}

static td_status hang(td_client *client, td_tensors inputs, td_tensor *results, void *descriptor) {
    results[0] = EVALUATE("add(a, float32[1000])", inputs.items[0]);
    OK(td_flush(client));
    announce(*(int *)descriptor);
    pause();
    return TD_OK;
}

static void record_for_ever(int descriptor) {
    td_program *program;
    td_tensor result;
    OK(td_program_create(td, hang, &descriptor, 1, NULL, &program));
    OK(td_program_call(program, TD_TENSORS(evaluate("rand([1000])")), &result));
}

static void (*const endless_work[])(int) = {step_for_ever, run_for_ever, move_data_for_ever, record_for_ever};

START_TEST(a_killed_client_leaves_nothing_behind_but_a_run) {
    int ends[2];
    char byte;
    ck_assert_int_eq(pipe(ends), 0);
    pid_t victim = start_client(endless_work[_i], ends[1]);
    close(ends[1]);
    ck_assert_int_eq(read(ends[0], &byte, 1), 1);
    close(ends[0]);
    pid_t neighbour = start_client(train, _i);
    kill(victim, SIGKILL);
    ck_assert_int_eq(process_wait(victim), 128 + SIGKILL);
    ck_assert_int_eq(process_wait(neighbour), 0);
    if (endless_work[_i] == run_for_ever)
        delete_jobs();
    await_memory_used(0);
}

void add_tests(TCase *tests) {
    tcase_add_test(tests, many_processes_each_train_their_own_model);
    tcase_add_test(tests, running_out_of_memory_fails_only_the_work_that_asked);
    tcase_add_test(tests, memory_that_one_client_frees_can_serve_another);
    tcase_add_test(tests, a_step_that_does_not_fit_changes_nothing);
    tcase_add_loop_test(tests, a_killed_client_leaves_nothing_behind_but_a_run, 0, COUNT_OF(endless_work));
    add_harness(tests, WORDS("--memory-limit", "64MiB"));
}
