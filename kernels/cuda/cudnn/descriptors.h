// Descriptors of cuDNN's graph API, each made from a table of attributes and destroyed with its fellows.
#pragma once

#include "base/text.h"
#include "kernels/cuda/cudnn/operation.h"

typedef cudnnBackendDescriptor_t descriptor;

// All zeros is an empty set.
struct descriptors {
    ARRAY(descriptor) all;
};

struct attribute {
    cudnnBackendAttributeName_t name;
    cudnnBackendAttributeType_t type;
    int64_t count; // A table ends at the first 0.
    const void *values;
};

#define ATTRIBUTES(name, type, count, values) \
    { CUDNN_ATTR_##name, CUDNN_TYPE_##type, count, values }
#define ATTRIBUTE(name, type, value) ATTRIBUTES(name, type, 1, &(value))

// Makes and finalizes one; without attributes, it is left blank for cuDNN to fill in.
status describe(struct descriptors *set, cudnnBackendDescriptorType_t type,
                const struct attribute *attributes, descriptor *made, struct error *error);

#define DESCRIBE(set, type, made, error, ...) \
    describe(set, CUDNN_BACKEND_##type##_DESCRIPTOR, (struct attribute[]){__VA_ARGS__, {0}}, made, error)

// Destroys all but the first `kept`.
void descriptors_truncate(struct descriptors *set, int kept);
void descriptors_free(struct descriptors *set);
