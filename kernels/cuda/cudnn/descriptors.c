// Makes and destroys descriptors of cuDNN's graph API.
#include "kernels/cuda/cudnn/descriptors.h"

status describe(struct descriptors *set, cudnnBackendDescriptorType_t type,
                const struct attribute *attributes, descriptor *made, struct error *error) {
    if (!ARRAY_RESERVE(&set->all, set->all.count + 1))
        return FAIL_MEMORY(error);
    TRY(CUDNN(error, cudnnBackendCreateDescriptor(type, made)));
    set->all.items[set->all.count++] = *made;
    if (!attributes)
        return STATUS_OK;
    for (const struct attribute *at = attributes; at->count; at++)
        TRY(CUDNN(error, cudnnBackendSetAttribute(*made, at->name, at->type, at->count, at->values)));
    return CUDNN(error, cudnnBackendFinalize(*made));
}

void descriptors_truncate(struct descriptors *set, int kept) {
    while (set->all.count > kept)
        cudnnBackendDestroyDescriptor(set->all.items[--set->all.count]);
}

void descriptors_free(struct descriptors *set) {
    descriptors_truncate(set, 0);
    ARRAY_FREE(&set->all);
}
