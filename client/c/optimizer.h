// Optimizers and their settings on the wire.
#pragma once

#include "kept.h"

// Copies and checks a caller's.
td_status optimizer_import(td_client *td, const td_optimizer *given, td_optimizer *optimizer);
td_status settings_check(td_client *td, const td_settings *lists, size_t count);

void write_optimizer(struct text *out, const td_optimizer *optimizer);
void write_schedule(struct text *out, const char *kind, td_settings settings);

// A list with a map for each group if `groups` is not NULL, else a map for all, or nil if that is empty.
void write_changes(struct text *out, td_settings all, const td_settings *groups, size_t group_count);

const td_optimizer *keep_optimizer(struct keeper *keeper, const msgpack_object *map);
