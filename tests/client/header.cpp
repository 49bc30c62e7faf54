// Each macro of tensord.h, compiled as C++.
#include <tensord.h>

td_status use_every_macro(td_client *td, td_job *job, td_tensor x, int64_t size) {
    td_connect_options connect = TD_CONNECT_OPTIONS_INIT;
    td_optimizer optimizers[] = {TD_SGD_INIT, TD_ADAMW_INIT};
    td_job_options options = TD_JOB_OPTIONS_INIT;
    td_run_options run = TD_RUN_OPTIONS_INIT;
    td_progress progress = TD_PROGRESS_INIT;
    TD_TRY(td_connect(&connect, &td));
    TD_TRY(td_job_create(td, nullptr, 0, nullptr, nullptr, optimizers, &options, &job));
    TD_TRY(td_job_run(job, nullptr, &run));
    TD_TRY(td_job_wait(job, &progress));
    TD_TRY(td_job_step(job, TD_NO_TENSORS, nullptr));
    TD_TRY(td_reshape(td, x, TD_INTS(size, -1), &x));
    TD_TRY(td_slice(td, x, 0, TD_NO_INT, 1, 1, &x));
    td_free_all(td, TD_TENSORS(x, TD_NONE, td_float(1), td_int(1), td_bool(true)));
    return td_zeros(td, TD_NO_INTS, TD_DEFAULT_DTYPE, &x);
}
