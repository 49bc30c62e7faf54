// Records work as a CUDA graph, without running it.
#pragma once

#include "kernels/cuda/driver.h"

typedef status issue_work(const void *argument, CUstream stream, struct error *error);

// Other threads may use the driver meanwhile, and work that is already on the stream goes on.
// If `graph` is NULL, what was recorded is dropped. Otherwise it points to NULL, or to a graph that is
// replaced. The launches of that which have been issued are not affected.
status capture(CUstream stream, issue_work *issue, const void *argument, CUgraphExec *graph,
               struct error *error);
