// What the works of a relay share, and how they hand it on.
#include "scheduler/relay.h"

#include "scheduler/device.h"

#include <stdatomic.h>

void relay_release(struct relay *relay) {
    if (!relay || !reference_drop(&relay->references))
        return;
    routine_release(relay->routine);
    queue_release(relay->home);
    failure_release(relay->failure);
    blob_release(relay->staging);
    memory_free(relay);
}

// A plain copy needs none, so a tensor can leave a device that is full.
int64_t relay_scratch_bytes(const struct parts *parts, int device) {
    if (!parts->split.sections.count && !parts->split.carried_bytes[device])
        return 0;
    return SCRATCH_RECORD_BYTES + parts_scratch_bytes(parts, device) + parts->split.carried_bytes[device];
}

int64_t relay_scratch_wanted(const struct work *work) {
    const struct parts *parts = work->relay->routine->parts;
    return work->duty == DUTY_OPENING ? relay_scratch_bytes(parts, work->queue->device->number) : 0;
}

static status open_leg(struct work *work, struct leg *leg, struct error *error) {
    const struct parts *parts = work->relay->routine->parts;
    struct device *device = work->queue->device;
    for (int s = 0; s < parts->split.sections.count; s++)
        if (parts->split.sections.items[s].device == device->number)
            TRY(admission_prepare(device, parts->routines[s], error));
    *leg = (struct leg){tensor_keep(work->scratch),
                        SCRATCH_RECORD_BYTES + parts_scratch_bytes(parts, device->number)};
    work->queue->in_relay = work->scratch != NULL;
    work->queue->scratch_is_bound |= parts->split.sections.count > 0 && device->optimize;
    return STATUS_OK;
}

// It grows with what crosses, so it waits for the last opening, when every device has found room for that.
static status make_staging(struct work *work, struct error *error) {
    struct relay *relay = work->relay;
    bool is_last = relay->routine->parts->split.devices >> work->queue->device->number == 1;
    if (!is_last || !relay->staging_bytes || relay->staging)
        return STATUS_OK;
    relay->staging = blob_in_transit(work_payer(work), relay->staging_bytes);
    return relay->staging ? STATUS_OK : FAIL_MEMORY(error);
}

status relay_equip(struct work *work, struct error *error) {
    struct relay *relay = work->relay;
    struct leg *leg = &relay->legs[work->queue->device->number];
    if (work->duty == DUTY_OPENING) {
        TRY(make_staging(work, error));
        return open_leg(work, leg, error);
    }
    for (int i = 0; i < work->input_count; i++)
        if (!work->operands[i].tensor)
            work->operands[i] =
                (struct operand){tensor_keep(leg->scratch), leg->carried_at + work->operands[i].offset};
    if (work->duty == DUTY_SECTION)
        work->scratch = tensor_keep(leg->scratch);
    if (work->duty == DUTY_TRANSFER)
        work->bytes = relay->staging->bytes + work->staged_at;
    return STATUS_OK;
}

void relay_retire(struct work *work) {
    struct relay *relay = work->relay;
    struct failure *none = NULL;
    if (work->failure && !atomic_compare_exchange_strong(&relay->failure, &none, failure_keep(work->failure)))
        failure_release(work->failure);
    if (work->duty == DUTY_START)
        relay->started_at = work->ended_at;
    if (work->duty != DUTY_CLOSING)
        return;
    struct leg *leg = &relay->legs[work->queue->device->number];
    tensor_release(leg->scratch);
    leg->scratch = NULL;
    work->queue->in_relay = false;
    work->due_at = relay->started_at;
}
