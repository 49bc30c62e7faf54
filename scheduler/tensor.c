// A contiguous tensor on a device.
#include "scheduler/tensor.h"

#include "scheduler/device.h"

struct tensor *tensor_new(struct device *device, const struct type *type, struct account *owner) {
    struct tensor *tensor = memory_allocate(sizeof *tensor);
    if (tensor)
        *tensor = (struct tensor){1, *type, device, account_keep(owner)};
    return tensor;
}

struct tensor *tensor_of_bytes(struct device *device, int64_t size, struct account *owner) {
    return tensor_new(device, &(struct type){DTYPE_UINT8, SHAPE(size)}, owner);
}

struct tensor *tensor_live(struct tensor *whole, int64_t offset, const struct type *type,
                           struct order *order) {
    struct tensor *tensor = tensor_new(whole->device, type, whole->owner);
    if (tensor) {
        tensor->whole = tensor_keep(whole);
        tensor->offset = offset;
        tensor->order = order ? order_keep(order) : NULL;
    }
    return tensor;
}

struct tensor *tensor_steady(struct tensor *tensor) {
    return tensor->loan ? tensor_live(tensor->whole, tensor->offset, &tensor->type, NULL)
                        : tensor_keep(tensor);
}

struct tensor *tensor_keep(struct tensor *tensor) {
    if (tensor)
        reference_take(&tensor->references);
    return tensor;
}

void tensor_release(struct tensor *tensor) {
    if (!tensor || !reference_drop(&tensor->references))
        return;
    if (tensor->loan) {
        tensor->loan->end(tensor->loan);
        return;
    }
    if (tensor->block)
        memory_pool_give(&tensor->device->pool, tensor->block);
    tensor_release(tensor->whole);
    order_release(tensor->order);
    failure_release(tensor->poison);
    account_release(tensor->owner);
    memory_free(tensor);
}

status tensor_allocate(struct tensor *tensor, struct error *error) {
    int64_t size = type_bytes(&tensor->type);
    if (tensor->block || size == 0)
        return STATUS_OK;
    return memory_pool_take(&tensor->device->pool, size, tensor->owner, &tensor->block, error);
}
