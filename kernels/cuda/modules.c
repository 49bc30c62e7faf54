// Whoever first asks for a source builds its module, and the others wait for that.
#include "kernels/cuda/modules.h"

#include "base/map.h"
#include "base/sizes.h"
#include "kernels/cuda/compile/compiler.h"

#include <sched.h>
#include <stdatomic.h>
#include <string.h>

enum { UNUSED_MAX = 512, BUILDERS_MAX = 16 };

struct module {
    struct link link;
    uint64_t hash;
    struct text source;
    int references;
    bool finished;      // From then on the rest does not change.
    struct error error; // Of the build.
    CUmodule handle;
    CUfunction function;
};

// The modules that one caller has to build.
struct batch {
    struct modules *modules;
    ARRAY(struct module *) claimed;
    _Atomic size_t next;
};

void modules_init(struct modules *modules, CUcontext context, int architecture) {
    *modules = (struct modules){.context = context,
                                .architecture = architecture,
                                .mutex = PTHREAD_MUTEX_INITIALIZER,
                                .built = PTHREAD_COND_INITIALIZER};
    list_init(&modules->used);
    list_init(&modules->unused);
}

static void module_free(struct module *module) {
    if (module->handle)
        cuModuleUnload(module->handle);
    text_free(&module->source);
    memory_free(module);
}

void modules_free(struct modules *modules) {
    LIST_EACH (at, &modules->unused)
        module_free(CONTAINER_OF(at, struct module, link));
    disk_cache_close(modules->disk);
}

CUfunction module_function(const struct module *module) {
    return module->function;
}

static struct module *find(struct link *list, uint64_t hash, const struct text *source) {
    LIST_EACH (at, list) {
        struct module *module = CONTAINER_OF(at, struct module, link);
        if (module->hash == hash && strcmp(module->source.bytes, source->bytes) == 0)
            return module;
    }
    return NULL;
}

static struct module *create(struct batch *batch, uint64_t hash, const struct text *source) {
    struct module *module = NEW(struct module);
    if (!module)
        return NULL;
    module->hash = hash;
    list_init(&module->link);
    text_append(&module->source, source->bytes, source->size);
    if (!module->source.failed && ARRAY_PUSH(&batch->claimed, module))
        return module;
    module_free(module);
    return NULL;
}

// NULL when memory runs out.
static struct module *refer_to(struct batch *batch, const struct text *source) {
    struct modules *modules = batch->modules;
    uint64_t hash = hash_bytes(source->bytes, source->size);
    pthread_mutex_lock(&modules->mutex);
    struct module *module = find(&modules->used, hash, source);
    if (!module) {
        module = find(&modules->unused, hash, source);
        modules->unused_count -= module != NULL;
    }
    if (!module)
        module = create(batch, hash, source);
    if (module && module->references++ == 0) {
        list_remove(&module->link);
        list_append(&modules->used, &module->link);
    }
    pthread_mutex_unlock(&modules->mutex);
    return module;
}

// Left to itself, the driver loads a function at its first launch, which would stall the executor.
static status load(struct modules *modules, const struct text *cubin, struct module *module) {
    struct error *error = &module->error;
    TRY(DRIVER(error, cuCtxSetCurrent(modules->context)));
    TRY(DRIVER(error, cuModuleLoadData(&module->handle, cubin->bytes)));
    TRY(DRIVER(error, cuModuleGetFunction(&module->function, module->handle, "entry")));
    return DRIVER(error, cuFuncLoad(module->function));
}

static void build(struct modules *modules, struct module *module) {
    struct text cubin = {0};
    status result =
        compile_source(module->source.bytes, modules->architecture, modules->disk, &cubin, &module->error);
    if (result == STATUS_OK)
        result = load(modules, &cubin, module);
    text_free(&cubin);

    pthread_mutex_lock(&modules->mutex);
    module->finished = true;
    if (result != STATUS_OK)
        list_remove(&module->link); // The next to ask tries again.
    pthread_cond_broadcast(&modules->built);
    pthread_mutex_unlock(&modules->mutex);
}

static void *build_claimed(void *argument) {
    struct batch *batch = argument;
    for (size_t i = batch->next++; i < (size_t)batch->claimed.count; i = batch->next++)
        build(batch->modules, batch->claimed.items[i]);
    return NULL;
}

// The caller's thread builds too, so a thread that cannot start only costs time.
static void build_in_parallel(struct batch *batch) {
    cpu_set_t cores;
    int core_count = sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : BUILDERS_MAX;
    int wanted = MIN(batch->claimed.count, MIN(core_count, BUILDERS_MAX)) - 1, started = 0;
    pthread_t threads[BUILDERS_MAX];
    while (started < wanted && pthread_create(&threads[started], NULL, build_claimed, batch) == 0)
        started++;
    build_claimed(batch);
    for (int i = 0; i < started; i++)
        pthread_join(threads[i], NULL);
}

static status await(struct modules *modules, const struct module *module, struct error *error) {
    if (!module)
        return FAIL_MEMORY(error);
    pthread_mutex_lock(&modules->mutex);
    while (!module->finished)
        pthread_cond_wait(&modules->built, &modules->mutex);
    pthread_mutex_unlock(&modules->mutex);
    if (module->error.code != STATUS_OK)
        *error = module->error;
    return module->error.code;
}

// Every caller builds all that it claimed before it waits for others, so two never wait for each other.
status modules_acquire(struct modules *modules, const struct grids *grids, struct module **acquired,
                       struct error *error) {
    struct batch batch = {.modules = modules};
    for (int i = 0; i < grids->count; i++)
        acquired[i] = refer_to(&batch, &grids->items[i].source);
    build_in_parallel(&batch);
    ARRAY_FREE(&batch.claimed);
    for (int i = 0; i < grids->count; i++)
        TRY(await(modules, acquired[i], error));
    return STATUS_OK;
}

void modules_release(struct modules *modules, struct module *module) {
    struct module *dropped = NULL;
    pthread_mutex_lock(&modules->mutex);
    if (--module->references == 0) {
        list_remove(&module->link);
        if (module->error.code != STATUS_OK) {
            dropped = module;
        } else {
            list_append(&modules->unused, &module->link);
            if (modules->unused_count == UNUSED_MAX)
                dropped = CONTAINER_OF(list_pop(&modules->unused), struct module, link);
            else
                modules->unused_count++;
        }
    }
    pthread_mutex_unlock(&modules->mutex);
    if (dropped)
        module_free(dropped);
}
