// Turns the text of a flag or a key into a value.
#include "daemon/config/setting.h"

#include "base/memory.h"
#include "scheduler/quota.h"

#include <ctype.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#define DIGITS "0123456789"

enum { WHOLE_DIGITS_MAX = 18 }; // So many always fit in 63 bits.

bool parse_whole(const char *text, int64_t *number) {
    size_t length = strspn(text, DIGITS);
    *number = strtoll(text, NULL, 10);
    return length > 0 && length <= WHOLE_DIGITS_MAX && !text[length];
}

// Returns what follows the number, or NULL. strtod alone takes signs, exponents and much else.
static const char *skip_decimal(const char *text, double *number) {
    char *end;
    *number = strtod(text, &end);
    return end > text && end == text + strspn(text, DIGITS ".") ? end : NULL;
}

bool parse_decimal(const char *text, double *number) {
    const char *rest = skip_decimal(text, number);
    return rest && !*rest;
}

status parse_device_name(const char *text, struct device_name *name, struct error *error) {
    static const char *const kinds[] = {"cpu:", "cuda:"};
    enum { INDEX_MAX = 999 };
    for (int i = 0; i < COUNT_OF(kinds); i++) {
        size_t length = strlen(kinds[i]);
        int64_t index;
        if (strncasecmp(text, kinds[i], length) == 0 && parse_whole(text + length, &index) &&
            index <= INDEX_MAX) {
            snprintf(name->text, sizeof name->text, "%s%d", kinds[i], (int)index);
            return STATUS_OK;
        }
    }
    return FAIL(error, INVALID_ARGUMENT, "a device is cpu:N or cuda:N, got \"%s\"", text);
}

status set_boolean(void *field, const struct written *value, struct error *error) {
    static const char *const words[] = {"false", "true", "no", "yes", "off", "on", "0", "1"};
    for (int i = 0; i < COUNT_OF(words); i++)
        if (strcasecmp(value->text, words[i]) == 0) {
            *(bool *)field = i % 2;
            return STATUS_OK;
        }
    return FAIL(error, INVALID_ARGUMENT, "expected true or false, got \"%s\"", value->text);
}

status set_path(void *field, const struct written *value, struct error *error) {
    struct text *path = field;
    char first = value->text[0];
    if (!first)
        return FAIL(error, INVALID_ARGUMENT, "got an empty path");
    if (value->folder && (first == '~' || first == '$'))
        return FAIL(error, INVALID_ARGUMENT, "%c is not expanded here; write \"%s\" in full", first,
                    value->text);
    text_free(path);
    text_print(path, "%s%s", value->folder && first != '/' ? value->folder : "", value->text);
    return path->failed ? FAIL_MEMORY(error) : STATUS_OK;
}

static bool take_unlimited(int64_t *amount, const struct written *value) {
    *amount = QUOTA_UNLIMITED;
    return strcasecmp(value->text, "unlimited") == 0;
}

status set_count(void *field, const struct written *value, struct error *error) {
    if (take_unlimited(field, value) || parse_whole(value->text, field))
        return STATUS_OK;
    return FAIL(error, INVALID_ARGUMENT,
                "expected a whole number such as 0 or 1000, or unlimited, got \"%s\"", value->text);
}

// The power of 1024 that a unit stands for, or -1.
static int unit_power(const char *unit) {
    static const char prefixes[] = "kmgt";
    if (!*unit || strcasecmp(unit, "b") == 0)
        return 0;
    const char *prefix = strchr(prefixes, tolower((unsigned char)*unit)), *rest = unit + 1;
    if (!prefix ||
        (*rest && strcasecmp(rest, "b") != 0 && strcasecmp(rest, "i") != 0 && strcasecmp(rest, "ib") != 0))
        return -1;
    return (int)(prefix - prefixes) + 1;
}

status set_size(void *field, const struct written *value, struct error *error) {
    if (take_unlimited(field, value))
        return STATUS_OK;
    double amount;
    const char *unit = skip_decimal(value->text, &amount);
    int power = unit ? unit_power(unit + strspn(unit, " ")) : -1;
    if (power < 0 || (power == 0 && strchr(value->text, '.')))
        return FAIL(error, INVALID_ARGUMENT,
                    "expected a size such as 8GiB, 1.5g or 4096, or unlimited, got \"%s\"", value->text);
    amount = ldexp(amount, 10 * power);
    if (amount >= 0x1p62)
        return FAIL(error, INVALID_ARGUMENT, "a size is under 2^62 bytes, got \"%s\"", value->text);
    *(int64_t *)field = (int64_t)amount;
    return STATUS_OK;
}

status set_cap(void *field, const struct written *value, struct error *error) {
    TRY(set_size(field, value, error));
    if (*(int64_t *)field == 0)
        return FAIL(error, INVALID_ARGUMENT, "a pool's cap is at least 1 byte, or unlimited, got \"%s\"",
                    value->text);
    return STATUS_OK;
}
