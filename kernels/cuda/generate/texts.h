// Source files that the build embeds as strings.
#pragma once

extern const char scalar_math_text[], prelude_text[], compact_text[];
