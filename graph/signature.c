// Parses the signatures of the op table.
#include "graph/op.h"

#include <stdlib.h>
#include <string.h>

static const char *const type_names[] = {
#define X(id, text) text,
    PARAMETER_TABLE(X)
#undef X
};

const char *parameter_type_name(enum parameter_type type) {
    return type_names[type];
}

static bool skip(const char **at, const char *text) {
    size_t length = strlen(text);
    if (strncmp(*at, text, length) != 0)
        return false;
    *at += length;
    return true;
}

// Copies the text up to the first of `stops`, which must not be empty and must fit.
static bool take(const char **at, const char *stops, char *word, size_t size) {
    size_t length = strcspn(*at, stops);
    if (length == 0 || length >= size)
        return false;
    memcpy(word, *at, length);
    word[length] = '\0';
    *at += length;
    return true;
}

static bool parse_number(const char *text, struct number *number) {
    char *end;
    *number = (struct number){DTYPE_INT64, {.integer = strtoll(text, &end, 10)}};
    if (*end)
        *number = (struct number){DTYPE_FLOAT64, {.real = strtod(text, &end)}};
    return !*end;
}

static bool parse_default(struct parameter *parameter) {
    const char *text = parameter->default_text;
    struct argument *preset = &parameter->preset;
    if (strcmp(text, "None") == 0)
        return parameter->optional;

    struct number number;
    bool numeric = parse_number(text, &number);
    preset->given = true;
    switch (parameter->type) {
    case PARAMETER_TENSOR:
    case PARAMETER_SCALAR:
        preset->scalar = number;
        return numeric;
    case PARAMETER_INTEGER:
        preset->integer = number.scalar.integer;
        return number.dtype == DTYPE_INT64;
    case PARAMETER_INTEGERS:
    case PARAMETER_INTEGERS_OR_TEXT:
        parameter->preset_item = number.scalar.integer;
        preset->integers = (struct integers){1, &parameter->preset_item};
        return number.dtype == DTYPE_INT64;
    case PARAMETER_REAL:
        preset->real = number_real(number);
        return numeric;
    case PARAMETER_FLAG:
        preset->flag = strcmp(text, "True") == 0;
        return preset->flag || strcmp(text, "False") == 0;
    case PARAMETER_TEXT:
        preset->text = parameter->preset_text;
        return skip(&text, "'") && take(&text, "'", parameter->preset_text, sizeof parameter->preset_text);
    default:
        return false;
    }
}

static bool parse_parameter(const char **at, struct parameter *parameter) {
    char type[16];
    if (!take(at, "? ", type, sizeof type))
        return false;
    int match = 0;
    while (match < COUNT_OF(type_names) && strcmp(type_names[match], type) != 0)
        match++;
    parameter->type = (enum parameter_type)match;
    parameter->optional = skip(at, "?");
    if (match == COUNT_OF(type_names) || !skip(at, " ") ||
        !take(at, "=,)", parameter->name, sizeof parameter->name))
        return false;
    return !skip(at, "=") || (take(at, ",)", parameter->default_text, sizeof parameter->default_text) &&
                              parse_default(parameter));
}

static bool parse_results(const char *at, struct op *op) {
    if (!*at)
        at = " -> (result)";
    if (!skip(&at, " -> ("))
        return false;
    for (; !skip(&at, ")"); skip(&at, ", "))
        if (op->result_count == NAMED_RESULTS_MAX ||
            !take(&at, ",)", op->result_names[op->result_count++], sizeof op->result_names[0]))
            return false;
    if (strstr(op->result_names[0], "[]"))
        op->result_count = -1;
    return !*at;
}

bool op_parse_signature(struct op *op, const char *at) {
    if (!take(&at, "(", op->name, sizeof op->name) || !skip(&at, "("))
        return false;
    for (; !skip(&at, ")"); skip(&at, ", "))
        if (op->parameter_count == PARAMETERS_MAX ||
            !parse_parameter(&at, &op->parameters[op->parameter_count++]))
            return false;
    return parse_results(at, op);
}
