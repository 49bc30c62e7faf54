// What a job is made of: its settings, its tensors, and its objectives with their graphs. A checkpoint holds
// all of it.
#pragma once

#include "protocol/tf32.h"
#include "training/job.h"
#include "training/optimizer/optimizer.h"

// A named tensor within a region.
struct entry {
    const char *name;
    struct type type;
    int64_t offset;
    struct piece piece; // Its value, while the job is loaded.
    int place;          // 0 is the job's own device, and others count its annexes from 1.
};

// Tensors that lie together on the device: the weights, an objective's state, or its sums of gradients.
struct region {
    ARRAY(struct entry) entries;
    int64_t size;
    struct tensor *tensor;
    bool placing;

    // The same for its entries on each of the model's annexes. They all come and go with `tensor`. A job that
    // has followers has no annexes, and these tensors are then their copies, for as long as it is training.
    struct slab {
        int64_t size;
        struct tensor *tensor;
    } annexes[DEVICES_MAX - 1];
};

static inline struct tensor **region_tensor(const struct region *region, int place) {
    return (struct tensor **)(place ? &region->annexes[place - 1].tensor : &region->tensor);
}

static inline int64_t region_size(const struct region *region, int place) {
    return place ? region->annexes[place - 1].size : region->size;
}

// Where an entry is, while its region is placed.
static inline struct operand entry_operand(const struct region *region, const struct entry *entry) {
    return (struct operand){*region_tensor(region, entry->place), entry->offset};
}

struct weight_names {
    name_list aliases;
    bool saved;
    bool blank; // It has had no value yet.
};

// A tensor that graphs captured. Equal ones are kept once.
struct constant {
    struct type type;
    struct blob *bytes;
    int number;                          // Its place among the model's.
    struct tensor *tensors[DEVICES_MAX]; // On each device, once it has been used there.
};

// A constant, a live weight of another job, or an entry of a version of a named set.
struct capture {
    struct constant *constant;
    int64_t job, version, weight;
};

// A tensor of a named set that the job has under a name. Each graph has these as its first captures.
struct frozen {
    const char *name;
    struct type type;
    struct capture capture;
    int place; // As an entry's.
};

// A weight that a formula computes from the job's other tensors. A client inlines that in its graphs.
struct computed {
    const char *name;
    struct type type;
    name_list aliases;
    struct text formula; // A source with one result.
    struct part {
        const char *name;
        const struct type *type;
    } * parts; // Its inputs.
    int part_count;
};

enum phase {
    PHASE_WHOLE,  // A batch's gradients are applied.
    PHASE_ADD,    // They are added to the sums.
    PHASE_FINISH, // They are added, and the sums applied.
    PHASE_APPLY,  // Without a batch, the sums are applied.
    PHASES,
};

// A forward graph: from the weights, the batch and the captures to the loss and the metrics.
struct job_graph {
    bool training;
    struct name variant;
    int64_t edition; // Shared by those that one function made. It is not stored.
    struct text source;
    bool is_split;       // The source names devices.
    struct type *inputs; // Of the source.
    struct {
        const struct type *items;
        int count;
    } batch;
    ARRAY(struct capture) captures;
    int result_count;
    int metrics[METRICS_MAX]; // For each result, its place among the model's.

    struct step *fed[PHASE_APPLY]; // Steps on a batch from a client, for the graphs that were used last. Each
    // leads to its `sibling`.
    int64_t used;
};

// An objective's state is these counters, and then the optimizer's slots.
enum { COUNTER_POSITION, COUNTER_PENDING, COUNTERS };

struct objective {
    struct name name;
    struct optimizer optimizer;
    int64_t origin; // The position at which its schedule was set.
    ARRAY(struct job_graph *) graphs;

    struct region *state, *sums; // The sums are NULL until they are needed.
    int *sum_of;                 // For each weight, its entry there.
    bool *reached;               // For each weight, whether any graph gives it a gradient.

    // The updates that were tried and the steps since the last of them, with all that were submitted.
    int64_t counters[COUNTERS];

    struct step *apply;
    struct tensor
        *rates[DEVICES_MAX]; // On each device, a ring of hyper-parameters, with a row for each update,
    double *rows;            // and what it will hold.
};

struct model_options {
    int64_t seed, checkpoint_every, keep_checkpoints;
    enum dtype autocast;
    struct tf32 tf32;
    bool recompute;
};

struct model {
    struct arena arena;
    struct model_options options;
    struct charge charge; // For its host memory, but for the blobs and the steps, which carry their own.

    bool names_devices; // Its tensors do, or its graphs.
    bool devices_found; // The daemon is known to have them all.
    int annex_count;
    const char *annexes[DEVICES_MAX - 1]; // The names of the other devices that it has tensors on.

    int weight_count, blanks;
    struct weight *weights;
    struct weight_names *names;
    ARRAY(struct region *) regions; // The first is the weights.
    ARRAY(struct objective *) objectives;
    ARRAY(struct constant *) constants;
    ARRAY(struct frozen) frozen;
    ARRAY(struct computed) computed;
    int metric_count;
    struct name metrics[METRICS_MAX]; // The first is the loss.
    int graph_count;
    int64_t uses;

    // While it is training: the count of steps with their latest metrics (journal.c), and their error record.
    struct region board, stop;
};

static inline struct region *model_weights(const struct model *model) {
    return model->regions.items[0];
}

static inline bool model_is_whole(const struct model *model) {
    return model->blanks == 0;
}

static inline int64_t graph_batch_size(const struct job_graph *graph) {
    const struct type *first = graph->batch.items;
    return graph->batch.count && first->shape.rank ? first->shape.sizes[0] : 1;
}

// --- reading.c ---

// From a map with "tensors", "frozen" and "options". `initial` and `annexes` are as in a creation, or NULL
// for a checkpoint's. The caller frees the model, even on failure.
status model_new(const msgpack_object *map, const struct named_tensor *initial, const char *const *annexes,
                 struct model **made, struct error *error);

// `all` gathers the names, for check_distinct_names to find those that come twice. That sorts it.
status read_weight_name(const msgpack_object *object, struct name *name, struct tensor_set *all,
                        struct error *error);
status read_aliases(struct model *model, const msgpack_object *map, name_list *names, struct tensor_set *all,
                    struct error *error);
status check_distinct_names(struct tensor_set *all, struct error *error);

// --- model.c ---

void model_free(struct model *model);

status model_add_objective(struct model *model, const struct name *name, const msgpack_object *optimizer,
                           struct objective **objective, struct error *error);
status model_find_objective(const struct model *model, const struct name *name, struct objective **objective,
                            struct error *error);
void objective_drop_rates(struct objective *objective);

// NULL if there is none.
const struct frozen *model_find_frozen(const struct model *model, const char *name);

// NULL if the daemon lacks it.
struct device *place_device(const struct model *model, struct device *home, int place);

// Fails if a weight is blank.
status model_check_whole(const struct model *model, struct error *error);

// Roughly what its charge is for.
int64_t model_host_bytes(const struct model *model);

// Brings its charge up to date, whatever the quota.
void model_count(struct model *model, struct account *account);

// --- layout.c ---

status model_begin_layout(struct model *model, struct error *error);
void model_free_layout(struct model *model);

// The entry stays where it is until the next call.
status model_lay_out_weight(struct model *model, const char *name, const struct type *type, int place,
                            struct entry **entry, struct error *error);

// Once it has its optimizer. After a failure the caller drops the regions that were added.
status objective_lay_out(struct model *model, struct objective *objective, struct error *error);
status objective_add_sums(struct model *model, struct objective *objective, struct error *error);
void model_drop_regions_from(struct model *model, int first);

// Of all its regions, and of their parts in one place.
int64_t model_bytes(const struct model *model);
int64_t model_bytes_at(const struct model *model, int place);

int64_t region_bytes(const struct region *region);

// Lets go of its memory on every device.
void region_drop(struct region *region);

// Keeps the blob.
void entry_set(struct entry *entry, struct piece piece);

// Reads the objectives' counters from the host's values.
void model_recount(struct model *model);

// --- computed.c ---

// Reads a map's "computed", once the frozen tensors have their types. `formulas` has a program for each, or
// is NULL for a checkpoint's.
status model_read_computed(struct model *model, const msgpack_object *map,
                           const struct program *const *formulas, struct error *error);
void model_write_computed(const struct model *model, bool stored, struct text *out);
void model_free_computed(struct model *model);

// Fails unless both compute the same weights in the same way.
status model_compare_computed(const struct model *stored, const struct model *given, struct error *error);

// NULL if there is none.
const struct computed *model_find_computed(const struct model *model, const char *name);

// Applies the formula in an empty graph, whose inputs are then the parts.
status computed_build(const struct computed *computed, struct graph *graph, struct values *results,
                      struct error *error);

// --- graphs.c ---

// Reads "mode", "metrics" and "edition". The caller frees the graph, even on failure.
status graph_begin(struct model *model, const msgpack_object *map, const struct name *variant,
                   struct job_graph **graph, struct error *error);
void job_graph_free(struct job_graph *graph);

// Once it has its captures.
status graph_set_source(struct job_graph *graph, const struct model *model, const char *bytes, size_t size,
                        struct error *error);

// Keeps the blob, unless it has equal bytes already.
status model_add_constant(struct model *model, const struct type *type, struct blob *bytes,
                          struct constant **constant, struct error *error);

// Frees those that no graph captures. No step of a graph that has gone may be submitted afterwards.
void model_drop_unused_constants(struct model *model);

// Lets go of their copies on the device.
void model_unload_constants(struct model *model);

// The one with that key, as a place to put another; NULL if there is none.
struct job_graph **objective_graph(const struct objective *objective, bool training,
                                   const struct name *variant, const struct type *batch, int columns);

// How a training batch is divided into parts, and which of them one rank takes: those whose number leaves
// `rank` when it is divided by `ranks`. All zeros is a batch that is not divided.
struct portion {
    int parts, ranks, rank;
    int place;       // Of the rank's device among the job's.
    int64_t samples; // In all the parts. The first ones have one more if they do not come out even.
    const struct job_graph *smaller; // For the others, or NULL.
};

static inline bool portion_is_divided(const struct portion *portion) {
    return portion->parts > 1 || portion->ranks > 1;
}

// A column of rank 0 is the same for all parts.
static inline struct type column_of_samples(const struct type *column, int64_t samples) {
    struct type type = *column;
    type.shape.sizes[0] = type.shape.rank ? samples : 0;
    return type;
}

// The training graph, or an error, for the first of the portion's `parts`. Sets its samples and its smaller
// graph.
status objective_find_parts(const struct objective *objective, const struct name *variant,
                            const struct type *batch, int columns, struct portion *portion,
                            struct job_graph **graph, struct error *error);

bool graph_equal(const struct job_graph *a, const struct job_graph *b);

// Takes over the graph if it succeeds.
status objective_put_graph(struct model *model, struct objective *objective, struct job_graph *graph,
                           struct error *error);

// Of the same mode and variant.
void objective_drop_other_editions(struct model *model, struct objective *objective,
                                   const struct job_graph *like);

// Frees the fed steps of all graphs but the `kept` that were used last.
void model_trim_steps(struct model *model, int kept);
