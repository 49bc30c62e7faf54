// Parses the daemon's command line, from one table of flags.
#include "daemon/options.h"

#include "base/sizes.h"
#include "daemon/net/listener.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>

enum { CPU_THREADS_MAX = 1024, HELP_COLUMN = 24 };

static const char digits[] = "0123456789";

// The power of 1024 that a unit stands for, or -1.
static int unit_power(const char *unit) {
    static const char prefixes[] = "kmgt";
    if (!*unit || strcasecmp(unit, "b") == 0)
        return 0;
    const char *prefix = strchr(prefixes, tolower((unsigned char)*unit)), *rest = unit + 1;
    if (!prefix || (*rest && strcasecmp(rest, "b") != 0 && strcasecmp(rest, "ib") != 0))
        return -1;
    return (int)(prefix - prefixes) + 1;
}

status options_parse_size(const char *text, int64_t *bytes, struct error *error) {
    char *end;
    double amount = strtod(text, &end);
    bool decimal = end > text && end == text + strspn(text, "0123456789."); // strtod takes much else.
    int power = unit_power(end + strspn(end, " "));
    if (!decimal || power < 0)
        return FAIL(error, INVALID_ARGUMENT, "expected a size such as 8GiB, 512m or 4096, got \"%s\"", text);
    amount = ldexp(amount, 10 * power);
    if (amount < 1 || amount >= 0x1p62)
        return FAIL(error, INVALID_ARGUMENT, "a size is at least 1 byte and under 2^62, got \"%s\"", text);
    *bytes = (int64_t)amount;
    return STATUS_OK;
}

static status set_listen(struct options *options, const char *value, struct error *error) {
    struct address address;
    TRY(address_parse(value, &address, error));
    TRY(listener_check_address(&address, error));
    return ARRAY_PUSH(&options->addresses, address) ? STATUS_OK : FAIL_MEMORY(error);
}

static status set_device(struct options *options, const char *value, struct error *error) {
    return ARRAY_PUSH(&options->devices, value) ? STATUS_OK : FAIL_MEMORY(error);
}

static status set_stats(struct options *options, const char *value, struct error *error) {
    options->serve_stats = true;
    TRY(address_parse_host(value, &options->stats, error));
    return listener_check_address(&options->stats, error);
}

static status set_folder(struct text *folder, const char *parent, const char *rest, struct error *error) {
    if (!*parent)
        return FAIL(error, INVALID_ARGUMENT, "expected a folder, got an empty path");
    text_free(folder);
    text_print(folder, "%s%s", parent, rest);
    return folder->failed ? FAIL_MEMORY(error) : STATUS_OK;
}

static status set_state_folder(struct options *options, const char *value, struct error *error) {
    return set_folder(&options->state_folder, value, "", error);
}

static status set_cache_folder(struct options *options, const char *value, struct error *error) {
    return set_folder(&options->cache_folder, value, "", error);
}

static status set_memory_limit(struct options *options, const char *value, struct error *error) {
    return options_parse_size(value, &options->memory_limit, error);
}

static status set_cpu_threads(struct options *options, const char *value, struct error *error) {
    long count = value[strspn(value, digits)] ? 0 : strtol(value, NULL, 10);
    if (count < 1 || count > CPU_THREADS_MAX)
        return FAIL(error, INVALID_ARGUMENT, "expected a number from 1 to %d, got \"%s\"", CPU_THREADS_MAX,
                    value);
    options->cpu_threads = (int)count;
    return STATUS_OK;
}

// A flag has either a value and a function that takes it, or the offset of the bool that it sets.
static const struct flag {
    const char *name, *help, *value;
    status (*set)(struct options *options, const char *value, struct error *error);
    size_t offset;
} flags[] = {
    {"listen", "unix:PATH, or tcp://HOST:PORT on loopback (default: your private socket)", "ADDRESS",
     set_listen},
    {"device", "cpu:N or cuda:N (default: cpu:0 and every GPU)", "DEVICE", set_device},
    {"stats", "serve /healthz and /stats over HTTP, on loopback", "HOST:PORT", set_stats},
    {"state-dir", "the state folder (default: tensord in $XDG_STATE_HOME or ~/.local/state)", "DIR",
     set_state_folder},
    {"cache-dir", "compiled kernels (default: cache in the state folder)", "DIR", set_cache_folder},
    {"memory-limit", "of each device's pool, such as 8GiB (default: all that it has)", "SIZE",
     set_memory_limit},
    {"cpu-threads", "threads of a CPU device (default: one for each core)", "N", set_cpu_threads},
    {"no-optimize", "turn off fusion, memory reuse and CUDA graphs",
     .offset = offsetof(struct options, no_optimize)},
    {"help", "print this page", .offset = offsetof(struct options, help)},
    {"version", "print the version", .offset = offsetof(struct options, version)},
};

void options_print_help(FILE *out) {
    fputs("Usage: tensord [FLAG]...\n"
          "Runs tensor ops and training jobs for many clients, on this machine's GPUs and CPUs.\n\n",
          out);
    for (const struct flag *flag = flags; flag < flags + COUNT_OF(flags); flag++) {
        int used = fprintf(out, "  --%s %s", flag->name, flag->value ? flag->value : "");
        fprintf(out, "%*s%s\n", HELP_COLUMN - used, "", flag->help);
    }
    fputs("\n--listen and --device may be repeated. SIGTERM or SIGINT stops the daemon.\n", out);
}

static const struct flag *find_flag(const char *argument, size_t length) {
    if (strncmp(argument, "--", 2) != 0)
        return NULL;
    for (const struct flag *flag = flags; flag < flags + COUNT_OF(flags); flag++)
        if (strlen(flag->name) == length - 2 && memcmp(flag->name, argument + 2, length - 2) == 0)
            return flag;
    return NULL;
}

// Steps past one flag and its value. getopt_long would take abbreviations, which any new flag can break.
static status parse_flag(char ***at, struct options *options, struct error *error) {
    const char *argument = *(*at)++, *equals = strchrnul(argument, '=');
    const struct flag *flag = find_flag(argument, (size_t)(equals - argument));
    if (!flag)
        return FAIL(error, INVALID_ARGUMENT, "unknown %s \"%s\"", *argument == '-' ? "flag" : "argument",
                    argument);
    if (!flag->set) {
        *((bool *)options + flag->offset) = true;
        return *equals ? FAIL(error, INVALID_ARGUMENT, "--%s takes no value", flag->name) : STATUS_OK;
    }
    if (!*equals && (!**at || strncmp(**at, "--", 2) == 0))
        return FAIL(error, INVALID_ARGUMENT, "--%s needs a value: %s", flag->name, flag->value);
    if (flag->set(options, *equals ? equals + 1 : *(*at)++, error) != STATUS_OK)
        return error_prefix(error, "--%s", flag->name);
    return STATUS_OK;
}

static status set_default_state_folder(struct options *options, struct error *error) {
    const char *state = getenv("XDG_STATE_HOME"), *home = getenv("HOME");
    if (state && state[0] == '/')
        return set_folder(&options->state_folder, state, "/tensord", error);
    if (home && home[0] == '/')
        return set_folder(&options->state_folder, home, "/.local/state/tensord", error);
    return FAIL(error, INVALID_ARGUMENT, "--state-dir is needed when neither XDG_STATE_HOME nor HOME is set");
}

status options_parse(char **arguments, struct options *options, struct error *error) {
    *options = (struct options){0};
    while (*arguments)
        TRY(parse_flag(&arguments, options, error));
    if (options->help || options->version)
        return STATUS_OK;
    if (!options->state_folder.size)
        TRY(set_default_state_folder(options, error));
    if (!options->cache_folder.size)
        TRY(set_folder(&options->cache_folder, options->state_folder.bytes, "/cache", error));
    return STATUS_OK;
}

void options_free(struct options *options) {
    ARRAY_FREE(&options->addresses);
    ARRAY_FREE(&options->devices);
    text_free(&options->state_folder);
    text_free(&options->cache_folder);
}
