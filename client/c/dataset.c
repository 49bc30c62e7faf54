// Datasets.
#include "dataset.h"

#include "reply.h"
#include "request.h"
#include "tensor.h"
#include "types.h"

#include <openssl/evp.h>
#include <openssl/sha.h>
#include <stdio.h>

struct digest {
    char text[2 * SHA256_DIGEST_LENGTH + 1];
};

static td_status find_digest(td_client *td, const td_array *columns, size_t count, struct digest *digest) {
    unsigned char bytes[SHA256_DIGEST_LENGTH];
    EVP_MD_CTX *context = EVP_MD_CTX_new();
    bool done = context && EVP_DigestInit_ex(context, EVP_sha256(), NULL);
    for (size_t i = 0; i < count && done; i++)
        done = EVP_DigestUpdate(context, columns[i].data, columns[i].size);
    done = done && EVP_DigestFinal_ex(context, bytes, NULL);
    EVP_MD_CTX_free(context);
    if (!done)
        return REFUSE(td, INTERNAL, "libcrypto cannot compute a SHA-256");
    for (size_t i = 0; i < sizeof bytes; i++)
        snprintf(digest->text + 2 * i, 3, "%02x", bytes[i]);
    return TD_OK;
}

// Begins the request, for the caller to add `field_count` fields.
static struct text *begin_dataset(td_client *td, uint64_t handle, size_t field_count) {
    struct text *out = request_begin(td, "dataset", 1 + field_count);
    WRITE_FIELD(handle, out, "out", handle);
    return out;
}

static td_status ask_for_dataset(td_dataset *dataset, uint64_t handle) {
    td_client *td = dataset->object.td;
    TD_TRY(request_ask(td));
    dataset->object.handle = handle;
    TD_TRY(reply_types(td, "columns", dataset->columns, dataset->column_count));
    dataset->samples = dataset->column_count ? dataset->columns[0].shape.sizes[0] : 0;
    return TD_OK;
}

static td_status upload(td_dataset *dataset, const td_array *columns) {
    td_client *td = dataset->object.td;
    for (size_t i = 0; i < dataset->column_count; i++) {
        TD_TRY(types_import(td, columns[i].dtype, columns[i].shape, &dataset->columns[i]));
        TD_TRY(tensor_check_size(td, "td_dataset_upload", &dataset->columns[i], columns[i].size));
    }
    struct digest digest;
    TD_TRY(find_digest(td, columns, dataset->column_count, &digest));

    uint64_t handle = new_handles(td, 1);
    struct text *out = begin_dataset(td, handle, 2);
    WRITE_FIELD(string, out, "digest", digest.text);
    WRITE_FIELD(array, out, "columns", dataset->column_count);
    for (size_t i = 0; i < dataset->column_count; i++) {
        write_map(out, 2);
        write_type(out, &dataset->columns[i]);
    }
    bool held = false;
    TD_TRY(ask_for_dataset(dataset, handle));
    TD_TRY(REPLY_FIELD(bool, td, "held", &held));
    if (held)
        return TD_OK;

    for (size_t i = 0; i < dataset->column_count; i++)
        TD_TRY(request_write(td, "dataset_write", "dataset", handle, columns[i].data, columns[i].size));
    out = request_begin(td, "dataset_finish", 1);
    WRITE_FIELD(handle, out, "dataset", handle);
    return request_ask(td);
}

static td_status copy_tensors(td_dataset *dataset, td_tensors columns) {
    td_client *td = dataset->object.td;
    TD_TRY(tensors_check(td, "td_dataset_create", columns));
    uint64_t handle = new_handles(td, 1);
    struct text *out = begin_dataset(td, handle, 1);
    WRITE_FIELD(tensors, out, "tensors", columns);
    return ask_for_dataset(dataset, handle);
}

static td_status new_dataset(td_client *td, size_t column_count, td_dataset **dataset) {
    *dataset = object_new(td, sizeof **dataset, column_count);
    if (!*dataset)
        return REFUSE_MEMORY(td);
    (*dataset)->column_count = column_count;
    return TD_OK;
}

static td_status keep_unless_failed(td_status code, td_dataset **dataset) {
    if (code != TD_OK) {
        td_dataset_free(*dataset);
        *dataset = NULL;
    }
    return code;
}

td_status td_dataset_upload(td_client *td, const td_array *columns, size_t column_count,
                            td_dataset **dataset) {
    TD_TRY(new_dataset(td, column_count, dataset));
    return keep_unless_failed(upload(*dataset, columns), dataset);
}

td_status td_dataset_create(td_client *td, td_tensors columns, td_dataset **dataset) {
    TD_TRY(new_dataset(td, columns.count, dataset));
    return keep_unless_failed(copy_tensors(*dataset, columns), dataset);
}

int64_t td_dataset_samples(const td_dataset *dataset) {
    return dataset->samples;
}

void td_dataset_free(td_dataset *dataset) {
    object_free((struct object *)dataset);
}
