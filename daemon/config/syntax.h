// An INI file as headings and entries, whichever editor saved it.
#pragma once

#include "base/text.h"

enum { CONFIG_BYTES_MAX = 256 << 10, CONFIG_LINE_BYTES_MAX = 4096 };

// Appends the file's bytes. It never waits for a writer: the file must be a regular one.
status syntax_read(const char *path, struct text *content, struct error *error);

// The texts have no comment, and no spaces or quotes around them. They last until the call returns.
struct syntax_handlers {
    status (*heading)(void *context, int line, const char *kind, const char *name, struct error *error);
    status (*entry)(void *context, int line, const char *key, const char *value, struct error *error);
    void *context;
};

// Stops at the first mistake, whose message it starts with "PATH:LINE: ".
status syntax_parse(const char *path, const struct text *content, const struct syntax_handlers *handlers,
                    struct error *error);
