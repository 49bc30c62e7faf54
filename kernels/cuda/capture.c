// Records work as a CUDA graph, without running it.
#include "kernels/cuda/capture.h"

static status instantiate(CUgraph recorded, CUgraphExec *graph, struct error *error) {
    if (*graph && cuGraphExecUpdate(*graph, recorded, &(CUgraphExecUpdateResultInfo){0}) == CUDA_SUCCESS)
        return STATUS_OK;
    if (*graph)
        cuGraphExecDestroy(*graph);
    *graph = NULL;
    return DRIVER(error, cuGraphInstantiate(graph, recorded, 0));
}

status capture(CUstream stream, issue_work *issue, const void *argument, CUgraphExec *graph,
               struct error *error) {
    TRY(DRIVER(error, cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)));
    status result = issue(argument, stream, error);
    CUgraph recorded = NULL;
    CUresult ended = cuStreamEndCapture(stream, &recorded);
    if (result == STATUS_OK)
        result = driver_status(ended, "cuStreamEndCapture", error);
    if (result == STATUS_OK && graph)
        result = instantiate(recorded, graph, error);
    if (recorded)
        cuGraphDestroy(recorded);
    return result;
}
