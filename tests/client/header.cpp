// Each macro of tensord.h, compiled as C++.
#include <tensord.h>

td_status use_every_macro(td_client *td, td_job *job, td_tensor x, int64_t size) {
    td_connect_options connect = TD_CONNECT_OPTIONS_INIT;
    td_program_options program = TD_PROGRAM_OPTIONS_INIT;
    td_optimizer optimizer = TD_OPTIMIZER_INIT("sgd");
    td_job_options options = TD_JOB_OPTIONS_INIT;
    td_step_options step = TD_STEP_OPTIONS_INIT;
    td_run_options run = TD_RUN_OPTIONS_INIT;
    td_evaluate_options evaluate = TD_EVALUATE_OPTIONS_INIT;
    td_export_options download = TD_EXPORT_OPTIONS_INIT;
    td_load_options load = TD_LOAD_OPTIONS_INIT;
    td_progress progress = TD_PROGRESS_INIT;
    td_weight weights[] = {td_parameter("a", x), td_buffer("b", x)};
    TD_TRY(td_connect(&connect, &td));
    TD_TRY(td_program_create(td, nullptr, nullptr, 0, &program, nullptr));
    TD_TRY(td_job_create(td, weights, 2, nullptr, nullptr, &optimizer, &options, &job));
    TD_TRY(td_job_tune(job, TD_SETTINGS(TD_NUMBER("a", size), TD_SWITCH("b", size), TD_TEXT("c", "d"))));
    TD_TRY(td_job_schedule(job, "constant", TD_NO_SETTINGS));
    TD_TRY(td_job_apply(job, &step));
    TD_TRY(td_job_run(job, nullptr, &run));
    TD_TRY(td_job_wait(job, &progress));
    TD_TRY(td_job_evaluate(job, nullptr, &evaluate, nullptr));
    TD_TRY(td_job_download(job, "", &download));
    TD_TRY(td_job_load_file(job, "", &load, nullptr));
    TD_TRY(td_job_step(job, TD_NO_TENSORS, nullptr));
    TD_TRY(td_reshape(td, x, TD_INTS(size, -1), &x));
    TD_TRY(td_slice(td, x, 0, TD_NO_INT, 1, 1, &x));
    td_free_all(td, TD_TENSORS(x, TD_NONE, td_float(1), td_int(1), td_bool(true)));
    return td_zeros(td, TD_NO_INTS, TD_DEFAULT_DTYPE, &x);
}
