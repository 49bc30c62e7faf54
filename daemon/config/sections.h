// What the sections of a config file mean.
#pragma once

#include "daemon/options.h"

// Adds the file's settings to options that have had their flags. One that a flag gave is only checked.
status sections_parse(const struct text *content, struct options *options, struct error *error);
