// The models that the benchmark trains.
#include "workloads.h"

#include "base/memory.h"

#include <string.h>

enum { NO_IGNORED_CLASS = -100 };

static const struct named_type mlp_tensors[] = {
    {"0.weight", {TD_FLOAT32, 2, {512, 784}}}, {"0.bias", {TD_FLOAT32, 1, {512}}},
    {"2.weight", {TD_FLOAT32, 2, {512, 512}}}, {"2.bias", {TD_FLOAT32, 1, {512}}},
    {"4.weight", {TD_FLOAT32, 2, {10, 512}}},  {"4.bias", {TD_FLOAT32, 1, {10}}},
    {"inputs", {TD_FLOAT32, 2, {128, 784}}},   {"labels", {TD_INT64, 1, {128}}},
};

static td_status mlp_loss(td_client *td, td_pass *pass, void *context) {
    (void)context;
    const td_tensor *parameters = pass->parameters.items;
    td_tensor x = pass->batch.items[0], labels = pass->batch.items[1];
    for (size_t i = 0; i < pass->parameters.count; i += 2) {
        if (i > 0)
            TD_TRY(td_relu(td, x, &x));
        TD_TRY(td_linear(td, x, parameters[i], parameters[i + 1], &x));
    }
    return td_cross_entropy(td, x, labels, TD_NONE, NO_IGNORED_CLASS, "mean", 0, &pass->loss);
}

static const struct workload workloads[] = {
    {"mlp", mlp_loss, mlp_tensors, .parameter_count = 6, .tensor_count = COUNT_OF(mlp_tensors)},
};

const struct workload *find_workload(const char *name) {
    for (int i = 0; i < COUNT_OF(workloads); i++)
        if (strcmp(workloads[i].name, name) == 0)
            return &workloads[i];
    return NULL;
}
