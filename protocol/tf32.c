// Reads and writes the choice of TF32.
#include "protocol/tf32.h"

#include "protocol/reader.h"
#include "protocol/writer.h"

status read_tf32(const msgpack_object *object, const char *what, struct tf32 *result, struct error *error) {
    msgpack_object_array list;
    TRY(read_array(object, what, &list, error));
    struct tf32 tf32 = {0};
    for (uint32_t i = 0; i < list.size; i++) {
        if (message_is_text(&list.ptr[i], "matmul"))
            tf32.matmul = true;
        else if (message_is_text(&list.ptr[i], "convolution"))
            tf32.convolution = true;
        else
            return FAIL(error, INVALID_ARGUMENT, "%s: item %u is neither \"matmul\" nor \"convolution\"",
                        what, i);
    }
    *result = tf32;
    return STATUS_OK;
}

void write_tf32(struct text *out, struct tf32 tf32) {
    write_array(out, (size_t)tf32.matmul + tf32.convolution);
    if (tf32.matmul)
        write_string(out, "matmul");
    if (tf32.convolution)
        write_string(out, "convolution");
}
