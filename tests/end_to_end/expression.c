// Ops written as text.
#include "expression.h"

#include <stdlib.h>

enum { ARGUMENTS_MAX = 8, LIST_MAX = 16 };

struct parser {
    const char *at;
    td_tensors inputs;
};

static bool accept(struct parser *parser, const char *token) {
    parser->at += strspn(parser->at, " ,");
    if (strncmp(parser->at, token, strlen(token)) != 0)
        return false;
    parser->at += strlen(token);
    return true;
}

static const char *take_text(struct parser *parser, size_t length) {
    char *text = memcpy(scratch(length + 1), parser->at, length);
    parser->at += length;
    return text;
}

static const char *take_word(struct parser *parser) {
    return take_text(parser, strspn(parser->at, "abcdefghijklmnopqrstuvwxyz0123456789_"));
}

static double take_number(struct parser *parser) {
    char *end;
    double number = strtod(parser->at, &end);
    if (end == parser->at)
        ck_abort_msg("expected a number at \"%s\"", parser->at);
    parser->at = end;
    return number;
}

// After the opening bracket.
static td_ints take_list(struct parser *parser) {
    int64_t *items = scratch(LIST_MAX * sizeof *items);
    size_t count = 0;
    while (!accept(parser, "]") && count < LIST_MAX)
        items[count++] = (int64_t)take_number(parser);
    return (td_ints){items, count};
}

// After the dtype and the opening bracket.
static struct array take_array(struct parser *parser, const char *dtype_name) {
    td_dtype dtype = TD_BOOL;
    while (strcmp(td_dtype_name(dtype), dtype_name) != 0)
        if (dtype++ == TD_FLOAT64)
            ck_abort_msg("there is no dtype %s", dtype_name);
    struct array array = array_zeros(dtype, take_list(parser));
    bool listed = accept(parser, "{");
    for (int64_t i = 0; i < array.count; i++) {
        accept(parser, "");
        array.values[i] = round_to(dtype, listed ? take_number(parser) : (double)i);
    }
    if (listed && !accept(parser, "}"))
        ck_abort_msg("expected } at \"%s\"", parser->at);
    return array;
}

static td_argument take_argument(struct parser *parser);

// After the opening parenthesis.
static td_tensor take_call(struct parser *parser, const char *name) {
    td_argument arguments[ARGUMENTS_MAX];
    size_t count = 0;
    while (!accept(parser, ")") && count < ARGUMENTS_MAX)
        arguments[count++] = take_argument(parser);
    bool second = accept(parser, ".1"), pair = second || accept(parser, ".0");
    td_tensor results[2];
    OK(td_op(td, name, arguments, count, results, pair ? 2 : 1));
    return results[second];
}

static td_tensor take_tensor(struct parser *parser) {
    const char *start = parser->at, *word = take_word(parser);
    if (accept(parser, "("))
        return take_call(parser, word);
    if (word[0] >= 'a' && start[strlen(word)] == '[' && accept(parser, "["))
        return upload(take_array(parser, word));
    if (strlen(word) == 1 && word[0] >= 'a' && (size_t)(word[0] - 'a') < parser->inputs.count)
        return parser->inputs.items[word[0] - 'a'];
    if (strcmp(word, "true") == 0 || strcmp(word, "false") == 0)
        return td_bool(word[0] == 't');
    if (strcmp(word, "none") == 0)
        return TD_NONE;

    parser->at = start;
    double number = take_number(parser);
    bool whole = start + strspn(start, "-0123456789") == parser->at;
    return whole ? td_int((int64_t)number) : td_float(number);
}

static td_argument take_argument(struct parser *parser) {
    if (accept(parser, "["))
        return (td_argument){TD_ARGUMENT_INTS, {.ints = take_list(parser)}};
    if (!accept(parser, "'"))
        return (td_argument){TD_ARGUMENT_TENSOR, {.tensor = take_tensor(parser)}};
    const char *string = take_text(parser, strcspn(parser->at, "'"));
    accept(parser, "'");
    return (td_argument){TD_ARGUMENT_STRING, {.string = string}};
}

td_tensor evaluate_with(const char *text, td_tensors inputs) {
    struct parser parser = {text, inputs};
    td_tensor tensor = take_tensor(&parser);
    if (*parser.at)
        ck_abort_msg("expected the end at \"%s\"", parser.at);
    return tensor;
}

struct array array_of(const char *text) {
    struct parser parser = {text};
    const char *dtype_name = take_word(&parser);
    accept(&parser, "[");
    return take_array(&parser, dtype_name);
}

void expect_tensor(const char *what, td_tensor tensor, const char *expected) {
    struct array array = array_of(expected);
    expect_close(what, download(tensor), array, tolerance_of(array.type.dtype));
}
