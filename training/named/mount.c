// Mounts, and the tensors that they lend to clients.
//
// A view is a part of its mount's claim, so binding it costs what binding any tensor does. When a set
// changes, all its views move within one callback, and so no work is bound to two versions. A view that has
// nothing to stand for is part of a poisoned tensor instead.
#include "training/named/internal.h"

#include "scheduler/device.h"

#include <inttypes.h>

struct view {
    struct loan loan;
    struct link link;
    struct mount *mount;
    struct tensor *tensor;  // It is this that keeps the view.
    struct tensor *refusal; // Made with the view, so that cutting a reader off cannot fail.
    struct view *next_ended;
    char name[];
};

struct mount *mount_version(struct named_version *version, struct account *user, struct device *device) {
    struct mount *mount = NEW(struct mount);
    if (!mount)
        return NULL;
    *mount =
        (struct mount){1, version->store, version->set, version_keep(version), account_keep(user), device};
    struct link *links[] = {&mount->following, &mount->claiming, &mount->views, &mount->waking};
    for (int i = 0; i < COUNT_OF(links); i++)
        list_init(links[i]);
    return mount;
}

struct mount *mount_set(struct named_set *set, const struct name *reader, struct account *user,
                        struct device *device) {
    struct mount *mount = mount_version(set->version, user, device);
    if (mount) {
        mount->reader = *reader;
        list_append(&set->mounts, &mount->following);
    }
    return mount;
}

struct mount *mount_keep(struct mount *mount) {
    mount->references++;
    return mount;
}

static void drop_claim(struct mount *mount) {
    list_remove(&mount->claiming);
    mount->claim = NULL;
}

static void set_failure(struct mount *mount, struct failure *failure) {
    failure_release(mount->failure);
    mount->failure = failure_keep(failure);
}

void mount_release(struct mount *mount) {
    if (--mount->references > 0)
        return;
    drop_claim(mount);
    list_remove(&mount->following);
    list_remove(&mount->waking);
    version_release(mount->version);
    failure_release(mount->failure);
    account_release(mount->user);
    memory_free(mount);
}

void mount_rest(struct mount *mount) {
    mount->held = false;
    set_failure(mount, NULL);
    if (list_is_empty(&mount->views))
        drop_claim(mount);
}

status mount_check(const struct mount *mount, struct error *error) {
    return mount->version ? STATUS_OK : set_not_found(&mount->set, error);
}

static status find_entry(const struct named_version *version, const char *name, const struct type *type,
                         const struct named_entry **entry, struct error *error) {
    *entry = version_find(version, name);
    if (!*entry)
        return FAIL(error, NOT_FOUND, "version %" PRId64 " of %s has no tensor \"%s\"", version->number,
                    set_text(&version->set).text, name);
    if (type && !type_equal(&(*entry)->type, type))
        return FAIL(error, FAILED_PRECONDITION, "%s is %s in version %" PRId64 " of %s, expected %s", name,
                    type_text(&(*entry)->type).text, version->number, set_text(&version->set).text,
                    type_text(type).text);
    return STATUS_OK;
}

static void move(struct view *view, struct tensor *whole, int64_t offset) {
    tensor_keep(whole);
    tensor_release(view->tensor->whole);
    view->tensor->whole = whole;
    view->tensor->offset = offset;
}

// An executor may be reading the poison of a refusal that work still has. That one keeps its first cause.
static void refuse(struct view *view, const struct error *error) {
    struct tensor *refusal = view->refusal;
    if (refusal->references == 1 + (view->tensor->whole == refusal)) {
        failure_release(refusal->poison);
        refusal->poison = failure_new(error, 0);
    }
    move(view, refusal, 0);
}

static void refuse_views(struct mount *mount, const struct error *error) {
    LIST_EACH (at, &mount->views)
        refuse(CONTAINER_OF(at, struct view, link), error);
}

static void point_views(struct mount *mount) {
    LIST_EACH (at, &mount->views) {
        struct view *view = CONTAINER_OF(at, struct view, link);
        const struct named_entry *entry;
        struct error error;
        if (find_entry(mount->version, view->name, &view->tensor->type, &entry, &error) == STATUS_OK)
            move(view, mount->claim->tensor, entry->offset);
        else
            refuse(view, &error);
    }
}

static status take_claim(struct mount *mount, struct error *error) {
    struct claim *claim;
    TRY(claim_take(mount->version, mount->device, mount->user, &claim, error));
    mount->claim = claim;
    list_append(&claim->mounts, &mount->claiming);
    if (claim->copy->loading)
        return STATUS_LATER;
    point_views(mount);
    return STATUS_OK;
}

status mount_require(struct mount *mount, struct error *error) {
    if (mount->claim)
        return mount->claim->copy->loading ? STATUS_LATER : STATUS_OK;
    TRY(mount_check(mount, error));
    if (!mount->failure)
        return take_claim(mount, error);
    *error = mount->failure->error;
    set_failure(mount, NULL);
    return error->code;
}

struct operand mount_operand(const struct mount *mount, int64_t entry) {
    return (struct operand){mount->claim->tensor, mount->version->entries.items[entry].offset};
}

static void end_view(struct loan *loan) {
    struct view *view = CONTAINER_OF(loan, struct view, loan);
    struct named_store *store = view->mount->store;
    view->next_ended = store->ended;
    while (!atomic_compare_exchange_weak(&store->ended, &view->next_ended, view)) {
    }
}

static void view_free(struct view *view) {
    struct mount *mount = view->mount;
    list_remove(&view->link);
    view->tensor->loan = NULL;
    tensor_release(tensor_keep(view->tensor));
    tensor_release(view->refusal);
    memory_free(view);
    if (!mount->held && !(mount->claim && mount->claim->copy->loading))
        mount_rest(mount);
    mount_release(mount);
}

void views_collect(struct named_store *store) {
    for (struct view *view = atomic_exchange(&store->ended, NULL), *next; view; view = next) {
        next = view->next_ended;
        view_free(view);
    }
}

status mount_view(struct mount *mount, const char *name, const struct type *type, struct tensor **tensor,
                  struct error *error) {
    const struct named_entry *entry;
    TRY(mount_check(mount, error));
    TRY(find_entry(mount->version, name, type, &entry, error));
    if (!mount->claim)
        views_collect(mount->store); // So that what the user has freed is off their quota.
    status result = mount_require(mount, error);
    if (result != STATUS_OK || !mount->claim)
        return result;
    struct view *view = memory_allocate(sizeof *view + strlen(name) + 1);
    struct tensor *refusal = tensor_of_bytes(mount->device, 0, mount->user);
    *tensor = view && refusal ? tensor_live(mount->claim->tensor, entry->offset, &entry->type, NULL) : NULL;
    if (!*tensor) {
        memory_free(view);
        tensor_release(refusal);
        return FAIL_MEMORY(error);
    }
    *view = (struct view){{end_view}, .mount = mount_keep(mount), *tensor, refusal};
    memcpy(view->name, name, strlen(name) + 1);
    list_append(&mount->views, &view->link);
    (*tensor)->loan = &view->loan;
    return STATUS_OK;
}

struct mount *view_mount(const struct tensor *tensor) {
    return CONTAINER_OF(tensor->loan, struct view, loan)->mount;
}

status view_find(const struct tensor *tensor, const struct named_version *version, int64_t *index,
                 struct error *error) {
    const struct named_entry *entry;
    TRY(find_entry(version, CONTAINER_OF(tensor->loan, struct view, loan)->name, &tensor->type, &entry,
                   error));
    *index = entry - version->entries.items;
    return STATUS_OK;
}

// Waking one may release another, or add one.
static void wake_all(struct link *due) {
    for (struct link *next; (next = list_pop(due));) {
        const struct mount *mount = CONTAINER_OF(next, struct mount, waking);
        if (mount->wake)
            mount->wake(mount->context);
    }
}

void mounts_note_loaded(struct named_copy *copy) {
    struct link due;
    list_init(&due);
    LIST_EACH (claim, &copy->claims)
        LIST_EACH (at, &CONTAINER_OF(claim, struct claim, link)->mounts) {
            struct mount *mount = CONTAINER_OF(at, struct mount, claiming);
            list_append(&due, &mount->waking);
            if (!copy->failure) {
                point_views(mount);
                continue;
            }
            drop_claim(mount);
            set_failure(mount, copy->failure);
            refuse_views(mount, &copy->failure->error);
        }
    wake_all(&due);
}

static void leave_version(struct mount *mount) {
    struct claim *claim = mount->claim;
    drop_claim(mount);
    set_failure(mount, NULL);
    if (claim && list_is_empty(&claim->mounts))
        claim_excuse(claim);
    version_release(mount->version);
    mount->version = NULL;
}

static void cut_off(struct mount *mount) {
    struct error error;
    drop_claim(mount);
    leave_version(mount);
    list_remove(&mount->following);
    set_not_found(&mount->set, &error);
    refuse_views(mount, &error);
}

static void enter_version(struct mount *mount, struct named_version *version) {
    struct error error;
    mount->version = version_keep(version);
    status result = list_is_empty(&mount->views) ? STATUS_OK : take_claim(mount, &error);
    if (result == STATUS_LATER)
        error_set(&error, STATUS_UNAVAILABLE, "%s is being loaded", set_text(&mount->set).text);
    if (result != STATUS_OK)
        refuse_views(mount, &error);
}

// All leave the old version before any enters the new one, so that no user is charged for both.
void mounts_follow(struct named_set *set, bool deleted) {
    struct link due;
    list_init(&due);
    LIST_EACH (at, &set->mounts) {
        struct mount *mount = CONTAINER_OF(at, struct mount, following);
        list_append(&due, &mount->waking);
        if (deleted || !set_admits(set, &mount->reader))
            cut_off(mount);
        else if (mount->version != set->version)
            leave_version(mount);
    }
    LIST_EACH (at, &set->mounts) {
        struct mount *mount = CONTAINER_OF(at, struct mount, following);
        if (!mount->version)
            enter_version(mount, set->version);
    }
    wake_all(&due);
}
