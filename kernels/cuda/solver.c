// QR of large matrices through cuSOLVER, which is loaded when a plan first needs it.
#include "graph/plan/qr.h"
#include "kernels/cuda/generate/grid.h"
#include "kernels/cuda/library.h"

#include <cusolverDn.h>
#include <dlfcn.h>
#include <pthread.h>

#define FUNCTION_TABLE(X) X(Create) X(Destroy) X(SetStream) X(Sgeqrf) X(Dgeqrf) X(Sorgqr) X(Dorgqr)
#define NAMED(version) "libcusolver.so." #version
#define LIBRARY_NAME(version) NAMED(version)

struct solver {
    struct library library;
    pthread_mutex_t loading;
#define X(name) __typeof__(cusolverDn##name) *name; // NOLINT(bugprone-macro-parentheses)
    FUNCTION_TABLE(X)
#undef X
    cusolverDnHandle_t handle;
    CUevent last_use; // The handle has device memory of its own, so streams take turns.
};

static status solver_status(cusolverStatus_t result, const char *routine, struct error *error) {
    if (result == CUSOLVER_STATUS_ALLOC_FAILED)
        return FAIL(error, OUT_OF_MEMORY, "cuSOLVER's %s ran out of memory", routine);
    return result == CUSOLVER_STATUS_SUCCESS
               ? STATUS_OK
               : FAIL(error, INTERNAL, "cuSOLVER's %s failed with status %d", routine, (int)result);
}

static bool takes(const struct library *library, const struct launch *launch) {
    (void)library;
    return launch->kind == LAUNCH_BUILTIN && launch->builtin->builtin.kind == BUILTIN_QR &&
           builtin_is_contiguous(launch->builtin) && !qr_suits_blocks(launch->builtin);
}

// cuSOLVER says what it needs only once it is loaded, so this is a bound. It refuses to run in less.
static int work_elements(const struct qr *qr) {
    int64_t width = MAX(qr->columns, qr->q_columns);
    return (int)MIN(2 * qr->rows * MIN(width, 128) + 1024 * width + 8 * MIB, INT32_MAX);
}

// The workspace holds a status word, the reflectors' factors and cuSOLVER's work.
static int64_t work_offset(const struct qr *qr) {
    return BUFFER_ALIGNMENT + round_up(qr->columns * qr->item, BUFFER_ALIGNMENT);
}

static int64_t workspace_bytes(const struct launch *launch) {
    struct qr qr = qr_of(launch->builtin);
    return work_offset(&qr) + work_elements(&qr) * qr.item;
}

static int64_t most_pieces(const struct library *library, const struct launch *launch) {
    (void)library;
    return qr_of(launch->builtin).batch;
}

static status load(struct solver *solver, struct error *error) {
    void *module = dlopen(LIBRARY_NAME(CUSOLVER_VER_MAJOR), RTLD_NOW | RTLD_LOCAL);
    bool found = module != NULL;
#define X(name) found = found && (solver->name = dlsym(module, "cusolverDn" #name));
    FUNCTION_TABLE(X)
#undef X
    if (!found)
        return FAIL(error, UNAVAILABLE, "qr: cannot load cuSOLVER: %s", dlerror());
    if (!solver->last_use)
        TRY(DRIVER(error, cuEventCreate(&solver->last_use, CU_EVENT_DISABLE_TIMING)));
    cusolverDnHandle_t handle;
    TRY(solver_status(solver->Create(&handle), "start", error));
    solver->handle = handle;
    return STATUS_OK;
}

static status prepare(struct library *library, const struct plan *plan, const struct launch *launch,
                      void **prepared, struct error *error) {
    (void)plan, (void)launch, (void)prepared;
    struct solver *solver = CONTAINER_OF(library, struct solver, library);
    pthread_mutex_lock(&solver->loading);
    status result = solver->handle ? STATUS_OK : load(solver, error);
    pthread_mutex_unlock(&solver->loading);
    return result;
}

static status factor(const struct solver *solver, const struct library_call *call, int64_t index,
                     struct error *error) {
    const struct layout *results = call->launch->builtin->results;
    struct qr qr = qr_of(call->launch->builtin);
    int m = (int)qr.rows, n = (int)qr.columns, room = work_elements(&qr);
    int64_t column_bytes = qr.rows * qr.item;
    char *workspace = call_workspace(call);
    void *info = workspace, *factors = workspace + BUFFER_ALIGNMENT, *work = workspace + work_offset(&qr);
    void *a = call_buffer(call, results[0].buffer) + index * qr.columns * column_bytes;
    bool wide = qr.item == sizeof(double);
    TRY(solver_status(wide ? solver->Dgeqrf(solver->handle, m, n, a, m, factors, work, room, info)
                           : solver->Sgeqrf(solver->handle, m, n, a, m, factors, work, room, info),
                      "geqrf", error));
    if (qr.q_columns == 0)
        return STATUS_OK;
    void *q = call_buffer(call, results[1].buffer) + index * qr.q_columns * column_bytes;
    int k = (int)qr.q_columns;
    TRY(DRIVER(error,
               cuMemcpyDtoDAsync((CUdeviceptr)q, (CUdeviceptr)a, (size_t)(n * column_bytes), call->stream)));
    return solver_status(wide ? solver->Dorgqr(solver->handle, m, k, n, q, m, factors, work, room, info)
                              : solver->Sorgqr(solver->handle, m, k, n, q, m, factors, work, room, info),
                         "orgqr", error);
}

static status run(struct library *library, const struct library_call *call, struct error *error) {
    const struct solver *solver = CONTAINER_OF(library, struct solver, library);
    TRY(DRIVER(error, cuStreamWaitEvent(call->stream, solver->last_use, 0)));
    TRY(solver_status(solver->SetStream(solver->handle, call->stream), "change of stream", error));
    int64_t batch = most_pieces(library, call->launch), end = piece_start(batch, call->end, call->pieces);
    for (int64_t i = piece_start(batch, call->piece, call->pieces); i < end; i++)
        TRY(factor(solver, call, i, error));
    return DRIVER(error, cuEventRecord(solver->last_use, call->stream));
}

static void close_solver(struct library *library) {
    struct solver *solver = CONTAINER_OF(library, struct solver, library);
    if (solver->handle)
        solver->Destroy(solver->handle);
    if (solver->last_use)
        cuEventDestroy(solver->last_use);
    memory_free(solver);
}

status solver_open(const struct gpu *gpu, struct library **opened, struct error *error) {
    (void)gpu;
    struct solver *solver = NEW(struct solver);
    if (!solver)
        return FAIL_MEMORY(error);
    *solver = (struct solver){
        .library = {takes, workspace_bytes, most_pieces, prepare, .run = run, .close = close_solver},
        .loading = PTHREAD_MUTEX_INITIALIZER,
    };
    *opened = &solver->library;
    return STATUS_OK;
}
