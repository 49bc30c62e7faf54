// Publishes, shares and deletes sets. The changes to one set take their turns in the order of their coming,
// so that one which a slow disk holds up, perhaps of a client that has left, cannot undo a later one.
//
// A new version is written, then loaded wherever the old one is in use, then entered in the catalog, and only
// then served. So a failure at any point leaves all as it was.
#include "training/named/internal.h"

#include "scheduler/device.h"

struct change {
    struct link link;
    struct errand errand;
    struct named_store *store;
    struct named_change asked;
    enum { WRITING, WAITING, COMMITTING, COMMITTED } stage;
    bool has_turn; // It is the first of its set.
    struct account *owner;
    reader_list readers;
    struct named_version *version; // That the set will have. It is held for the owner.
    struct named_set *spare;       // In case the set is new: nothing may fail once the catalog has it.
    struct named_copy *copies[DEVICES_MAX];
};

static void give_turn(struct named_store *store, const struct set_name *set) {
    LIST_EACH (at, &store->changes) {
        struct change *change = CONTAINER_OF(at, struct change, link);
        if (set_name_equal(&change->asked.set, set)) {
            change->has_turn = true;
            return;
        }
    }
}

static void change_free(struct change *change) {
    list_remove(&change->link);
    give_turn(change->store, &change->asked.set);
    for (int d = 0; d < DEVICES_MAX; d++)
        if (change->copies[d])
            change->copies[d]->awaited--;
    if (change->version)
        version_let_go(change->version, change->owner);
    named_draft_free(change->asked.draft);
    set_free(change->spare);
    ARRAY_FREE(&change->readers);
    named_sweep(change->store);
    memory_free(change);
}

static void end(struct change *change, const struct error *error) {
    struct named_store *store = change->store;
    struct named_change asked = change->asked;
    struct error outcome = *error;
    change_free(change);
    asked.done(asked.context, outcome.code == STATUS_OK ? store_find(store, &asked.set) : NULL, &outcome);
}

static bool is_served(const struct change *change, const struct mount *mount) {
    return (mount->claim || !list_is_empty(&mount->views)) && claim_could_move(mount, change->version);
}

// STATUS_LATER until the version is on every device where a reader has tensors of the set.
static status load(struct change *change, struct error *error) {
    const struct named_set *set = store_find(change->store, &change->asked.set);
    if (!set || change->asked.kind != NAMED_PUBLISH)
        return STATUS_OK;
    LIST_EACH (at, &set->mounts) {
        const struct mount *mount = CONTAINER_OF(at, struct mount, following);
        struct named_copy **copy = &change->copies[mount->device->number];
        if (*copy || !is_served(change, mount))
            continue;
        TRY(copy_find(change->version, mount->device, copy, error));
        (*copy)->awaited++;
    }
    bool loading = false;
    for (int d = 0; d < DEVICES_MAX; d++) {
        const struct named_copy *copy = change->copies[d];
        if (copy && copy->failure) {
            *error = copy->failure->error;
            return error_prefix(error, "the old version stays");
        }
        loading |= copy && copy->loading;
    }
    return loading ? STATUS_LATER : STATUS_OK;
}

static status write_records(struct errand *errand, struct error *error) {
    struct change *change = CONTAINER_OF(errand, struct change, errand);
    status result =
        records_write(change->store, &change->asked.set, change->version, &change->readers, error);
    if (result != STATUS_OK && change->asked.kind == NAMED_PUBLISH)
        records_abandon(change->version);
    return result;
}

static void errand_ended(struct errand *errand) {
    struct change *change = CONTAINER_OF(errand, struct change, errand);
    struct named_store *store = change->store;
    if (errand->error.code == STATUS_OK)
        change->stage++;
    else
        end(change, &errand->error);
    changes_advance(store);
}

static bool copy_readers(reader_list *to, const reader_list *from) {
    bool copied = true;
    for (int r = 0; r < from->count && copied; r++)
        copied = ARRAY_PUSH(to, from->items[r]);
    return copied;
}

static status commit(struct change *change, struct error *error) {
    const struct named_set *set = store_find(change->store, &change->asked.set);
    if (!set && change->asked.kind != NAMED_PUBLISH)
        return set_not_found(&change->asked.set, error);
    if (!set)
        TRY(store_check_room(change->store, &change->asked.set, error));
    named_sweep(change->store); // Tensors that are gone neither need the new version nor take its room.
    TRY(load(change, error));
    if (set && !change->asked.readers && !copy_readers(&change->readers, &set->readers))
        return FAIL_MEMORY(error);
    if (change->asked.kind == NAMED_PUBLISH)
        change->version->number = set ? set->version->number + 1 : 1;
    if (set && change->asked.kind == NAMED_SHARE) {
        TRY(version_hold(set->version, change->owner, true, error));
        change->version = set->version;
    }
    change->stage = COMMITTING;
    change->errand = (struct errand){write_records, errand_ended, .account = change->owner};
    errands_add(change->store->errands, ERRANDS_CATALOG, &change->errand);
    return STATUS_LATER;
}

// The change is left with what the set had, and frees that.
static void apply(struct change *change) {
    struct named_set *set = store_find(change->store, &change->asked.set);
    if (!set) {
        set = change->spare;
        set->owner = change->owner;
        change->spare = NULL;
        list_append(&change->store->sets, &set->link);
    }
    if (!change->version) {
        list_remove(&set->link);
        mounts_follow(set, true);
        set_free(set);
        return;
    }
    struct named_version *version = set->version;
    reader_list readers = set->readers;
    set->version = change->version;
    set->readers = change->readers;
    change->version = version;
    change->readers = readers;
    mounts_follow(set, false);
}

// A reader may have begun to use another device while the catalog was written. If the version cannot be
// loaded there, that reader alone is refused.
static status advance(struct change *change, struct error *error) {
    if (change->stage == WAITING)
        return commit(change, error);
    if (change->stage != COMMITTED || load(change, error) == STATUS_LATER)
        return STATUS_LATER;
    apply(change);
    return STATUS_OK;
}

void changes_advance(struct named_store *store) {
    LIST_EACH (at, &store->changes) {
        struct change *change = CONTAINER_OF(at, struct change, link);
        struct error error = {0};
        error.code = change->stage != WRITING && change->has_turn ? advance(change, &error) : STATUS_LATER;
        if (error.code != STATUS_LATER)
            end(change, &error);
    }
}

static status finish_file(struct errand *errand, struct error *error) {
    struct named_draft *draft = CONTAINER_OF(errand, struct change, errand)->asked.draft;
    return draft ? named_draft_finish(draft, error) : STATUS_OK;
}

static void file_finished(struct errand *errand) {
    struct change *change = CONTAINER_OF(errand, struct change, errand);
    struct named_draft *draft = change->asked.draft;
    if (draft && errand->error.code == STATUS_OK) {
        errand->error.code = version_hold(draft->version, change->owner, true, &errand->error);
        change->version = errand->error.code == STATUS_OK ? draft->version : NULL;
    }
    named_draft_free(draft);
    change->asked.draft = NULL;
    errand_ended(errand);
}

status named_change(struct named_store *store, const struct named_change *asked, struct error *error) {
    struct change *change = NEW(struct change);
    if (!change)
        return FAIL_MEMORY(error);
    *change = (struct change){.errand = {finish_file, file_finished},
                              store,
                              *asked,
                              .owner = store->find_account(store->context, &asked->set.owner),
                              .spare = set_new()};
    change->errand.account = change->owner;
    list_init(&change->link);
    if (!change->owner || !change->spare ||
        (asked->readers && !copy_readers(&change->readers, asked->readers))) {
        change->asked.draft = NULL;
        change_free(change);
        return FAIL_MEMORY(error);
    }
    list_append(&store->changes, &change->link);
    give_turn(store, &asked->set);
    errands_add(store->errands, asked->draft ? ERRANDS_FILES : ERRANDS_CATALOG, &change->errand);
    return STATUS_OK;
}
