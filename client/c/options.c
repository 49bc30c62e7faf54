// Structs that begin with their size.
#include "options.h"

#include "protocol/priority.h"

// Far more than any struct will grow to, so a larger size was never set.
enum { OPTIONS_BYTES_MAX = 4 * KIB };

td_status options_read(td_client *td, const char *what, void *defaults, size_t size, const void *given) {
    if (!given)
        return TD_OK;
    const char *bytes = given;
    size_t given_size = *(const size_t *)given;
    if (given_size < sizeof(size_t) || given_size > OPTIONS_BYTES_MAX)
        return REFUSE(td, INVALID_ARGUMENT, "%s has a size of %zu: start it from its _INIT macro", what,
                      given_size);
    for (size_t at = size; at < given_size; at++)
        if (bytes[at])
            return REFUSE(td, UNSUPPORTED, "%s sets an option that is newer than this library, version %s",
                          what, TENSORD_VERSION);
    memcpy((char *)defaults + sizeof(size_t), bytes + sizeof(size_t), MIN(size, given_size) - sizeof(size_t));
    return TD_OK;
}

td_status options_tf32(td_client *td, uint64_t flags, struct tf32 *tf32) {
    *tf32 = (struct tf32){flags & TD_TF32_MATMUL, flags & TD_TF32_CONVOLUTION};
    if (flags & ~(uint64_t)(TD_TF32_MATMUL | TD_TF32_CONVOLUTION))
        return REFUSE(td, INVALID_ARGUMENT, "tf32 is %llu, expected TD_TF32_ flags",
                      (unsigned long long)flags);
    return TD_OK;
}

_Static_assert(TD_INTERACTIVE - TD_NORMAL == PRIORITY_INTERACTIVE &&
                   TD_BACKGROUND - TD_NORMAL == PRIORITY_BACKGROUND,
               "td_priority is the default and then enum priority");

td_status options_priority(td_client *td, int64_t given, const char **name) {
    *name = NULL;
    if (given < 0 || given > PRIORITY_COUNT)
        return REFUSE(td, INVALID_ARGUMENT, "there is no priority %lld", (long long)given);
    if (given != TD_DEFAULT_PRIORITY)
        *name = priority_name((enum priority)(given - TD_NORMAL));
    return TD_OK;
}

td_status options_name(td_client *td, const char *what, const char *given, struct name *name) {
    msgpack_object string = {.type = MSGPACK_OBJECT_STR, .via.str = {(uint32_t)strlen(given), given}};
    return (td_status)read_name(&string, what, name, &td->error);
}
