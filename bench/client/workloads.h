// The models that the benchmark trains. Each has a twin of the same name in peer/workloads.py.
#pragma once

#include <tensord.h>

enum { WORKLOAD_TENSORS_MAX = 256 };

struct named_type {
    const char *name;
    td_type type;
};

struct workload {
    const char *name;
    td_loss_function *loss;
    const struct named_type *tensors; // The parameters in PyTorch's order, then the batch's columns.
    int parameter_count, tensor_count;
};

// NULL if there is none of that name.
const struct workload *find_workload(const char *name);
