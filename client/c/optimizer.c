// Optimizers and their settings on the wire.
#include "optimizer.h"

#include "options.h"
#include "request.h"

td_status settings_check(td_client *td, const td_settings *lists, size_t count) {
    for (size_t i = 0; i < count; i++)
        for (size_t s = 0; s < lists[i].count; s++) {
            const td_setting *setting = &lists[i].items[s];
            if (!setting->name || (unsigned)setting->kind > TD_SETTING_TEXT)
                return REFUSE(td, INVALID_ARGUMENT, "setting %zu has no name, or is of no known kind", s);
        }
    return TD_OK;
}

td_status optimizer_import(td_client *td, const td_optimizer *given, td_optimizer *optimizer) {
    *optimizer = (td_optimizer)TD_OPTIMIZER_INIT(NULL);
    TD_TRY(OPTIONS_READ(td, td_optimizer, optimizer, given));
    for (size_t g = 0; g < optimizer->group_count; g++)
        TD_TRY(settings_check(td, &optimizer->groups[g].settings, 1));
    return settings_check(td, (td_settings[]){optimizer->settings, optimizer->schedule_settings}, 2);
}

// A count must be an integer, and an integer serves for any other number too.
static void write_number(struct text *out, double number) {
    if (number > -0x1p63 && number < 0x1p63 && number == (double)(int64_t)number)
        write_integer(out, (int64_t)number);
    else
        write_real(out, number);
}

// Begins a map, to which the caller adds `more` entries.
static void write_settings(struct text *out, td_settings settings, size_t more) {
    write_map(out, settings.count + more);
    for (size_t s = 0; s < settings.count; s++) {
        const td_setting *setting = &settings.items[s];
        if (setting->kind == TD_SETTING_NUMBER)
            WRITE_FIELD(number, out, setting->name, setting->number);
        else if (setting->kind == TD_SETTING_SWITCH)
            WRITE_FIELD(bool, out, setting->name, setting->number != 0);
        else
            WRITE_FIELD(optional_string, out, setting->name, setting->text);
    }
}

void write_schedule(struct text *out, const char *kind, td_settings settings) {
    write_settings(out, settings, 1);
    WRITE_FIELD(optional_string, out, "kind", kind);
}

void write_optimizer(struct text *out, const td_optimizer *optimizer) {
    bool grouped = optimizer->group_count,
         scheduled = optimizer->schedule || optimizer->schedule_settings.count;
    write_settings(out, optimizer->settings, 1 + (size_t)grouped + scheduled);
    WRITE_FIELD(optional_string, out, "kind", optimizer->kind);
    if (grouped)
        WRITE_FIELD(array, out, "groups", optimizer->group_count);
    for (size_t g = 0; g < optimizer->group_count; g++) {
        write_settings(out, optimizer->groups[g].settings, 1);
        WRITE_FIELD(strings, out, "match", optimizer->groups[g].match);
    }
    if (scheduled) {
        write_string(out, "schedule");
        write_schedule(out, optimizer->schedule, optimizer->schedule_settings);
    }
}

void write_changes(struct text *out, td_settings all, const td_settings *groups, size_t group_count) {
    if (groups)
        write_array(out, group_count);
    else if (all.count)
        write_settings(out, all, 0);
    else
        write_nil(out);
    for (size_t g = 0; groups && g < group_count; g++)
        write_settings(out, groups[g], 0);
}

// The map's numbers, switches and texts, other than its kind.
static td_settings keep_settings(struct keeper *keeper, const msgpack_object *map) {
    msgpack_object_map entries =
        map && map->type == MSGPACK_OBJECT_MAP ? map->via.map : (msgpack_object_map){0};
    td_setting *items = KEEP_ARRAY(keeper, td_setting, entries.size);
    size_t count = 0;
    for (uint32_t i = 0; i < entries.size && items; i++) {
        const msgpack_object *key = &entries.ptr[i].key, *value = &entries.ptr[i].val;
        td_setting setting = {keep_string(keeper, key, "a setting")};
        struct error ignored;
        if (value->type == MSGPACK_OBJECT_BOOLEAN)
            items[count++] = (td_setting)TD_SWITCH(setting.name, value->via.boolean);
        else if (value->type == MSGPACK_OBJECT_STR && !message_is_text(key, "kind"))
            items[count++] = (td_setting)TD_TEXT(setting.name, keep_string(keeper, value, setting.name));
        else if (read_real(value, setting.name, &setting.number, &ignored) == STATUS_OK)
            items[count++] = setting;
    }
    return (td_settings){items, count};
}

const td_optimizer *keep_optimizer(struct keeper *keeper, const msgpack_object *map) {
    msgpack_object_array list = keeper_list(keeper, map, "groups");
    const msgpack_object *schedule = message_find(map, "schedule");
    td_group *groups = KEEP_ARRAY(keeper, td_group, list.size);
    td_optimizer *optimizer = KEEP_ARRAY(keeper, td_optimizer, 1);
    if (!groups || !optimizer)
        return NULL;
    for (uint32_t g = 0; g < list.size; g++)
        groups[g] =
            (td_group){keep_names(keeper, &list.ptr[g], "match"), keep_settings(keeper, &list.ptr[g])};
    *optimizer = (td_optimizer){
        .size = sizeof *optimizer,
        .kind = keep_text(keeper, map, "kind"),
        .settings = keep_settings(keeper, map),
        .groups = groups,
        .group_count = list.size,
        .schedule = schedule ? keep_text(keeper, schedule, "kind") : NULL,
        .schedule_settings = keep_settings(keeper, schedule),
    };
    return optimizer;
}
