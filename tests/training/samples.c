// Makes datasets.
#include "training/samples.h"

#include "training/data/intake.h"
#include "training/store/digest.h"

struct datasets *datasets;
struct errands errands;

static struct account users[2] = {{1}, {1}};

// They are never freed.
struct account *example_account(const char *user) {
    return &users[strcmp(user, "alice") != 0];
}

static struct account *find_account(void *context, const struct name *user) {
    (void)context;
    return example_account(user->text);
}

const struct account_finder example_accounts = {find_account};

void datasets_reopen(void) {
    for (int i = 0; i < COUNT_OF(users) * RESOURCE_COUNT; i++)
        users[i / RESOURCE_COUNT].quotas[i % RESOURCE_COUNT] = QUOTA_UNLIMITED;
    datasets_close(datasets);
    MUST(datasets_open(folder.path, &errands, example_accounts, &datasets, &error));
}

void datasets_end(void) {
    datasets_close(datasets);
    datasets = NULL;
}

char example_byte(int64_t sample, int64_t place) {
    return (char)(sample * 7 + place * 13 + (place >> 8));
}

static status send_bytes(struct intake *intake, const struct blob *bytes, struct dataset **dataset,
                         bool *held) {
    for (bool begun = false; !begun;)
        TRY(intake_begin(intake, &begun, dataset, &error));
    if (held)
        *held = *dataset != NULL;
    if (*dataset)
        return STATUS_OK;
    TRY(intake_write(intake, bytes->bytes, 5, &error));
    TRY(intake_write(intake, bytes->bytes + 5, bytes->size - 5, &error));
    return intake_finish(intake, dataset, &error);
}

status example_upload(struct example example, struct dataset **dataset, bool *held) {
    int64_t samples = example.samples, width = example.width;
    struct type columns[COLUMNS] = {{DTYPE_INT64, SHAPE(samples)},
                                    {DTYPE_UINT8, SHAPE(samples, width)},
                                    {DTYPE_FLOAT32, SHAPE(samples, 0)}};
    struct blob *bytes = blob_new(samples * (8 + width));
    ck_assert_ptr_nonnull(bytes);
    for (int64_t sample = 0; sample < samples; sample++) {
        memcpy(bytes->bytes + sample * 8, &sample, 8);
        for (int64_t place = 0; place < width; place++)
            bytes->bytes[samples * 8 + sample * width + place] = example_byte(sample, place);
    }
    struct digest digest;
    struct intake *intake;
    MUST(digest_of(bytes->bytes, bytes->size, &digest, &error));
    MUST(intake_new(datasets, example.user ? example.user : "alice", columns, COLUMNS, digest.text, &intake,
                    &error));
    *dataset = NULL;
    status result = send_bytes(intake, bytes, dataset, held);
    intake_free(intake);
    blob_release(bytes);
    return result;
}

struct dataset *example_dataset(struct example example) {
    struct dataset *dataset;
    MUST(example_upload(example, &dataset, NULL));
    return dataset;
}

struct disk_path dataset_path(const struct dataset *dataset) {
    return path_join(path_join(folder.path, "datasets").text, dataset->id.text);
}
