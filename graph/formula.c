// A precedence-climbing parser that builds a formula's values as it reads.
#include "graph/formula.h"

#include "graph/primitives.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

struct parser {
    struct graph *graph;
    const char *at, *names;
    struct value *const *values;
};

static const struct {
    const char *symbol;
    int precedence;
    enum pointwise op;
} operators[] = {
    {"|", 1, POINTWISE_logical_or}, {"&", 2, POINTWISE_logical_and}, {"==", 3, POINTWISE_eq},
    {"!=", 3, POINTWISE_ne},        {"<=", 3, POINTWISE_le},         {">=", 3, POINTWISE_ge},
    {"<", 3, POINTWISE_lt},         {">", 3, POINTWISE_gt},          {"+", 4, POINTWISE_plus},
    {"-", 4, POINTWISE_minus},      {"*", 5, POINTWISE_mul},         {"/", 5, POINTWISE_divide},
};

static const char *const functions[] = {
#define POINTWISE(name, ...) #name,
#include "graph/ops/pointwise_table.h"
#undef POINTWISE
};

static struct value *parse_expression(struct parser *parser, int precedence);

static bool accept(struct parser *parser, const char *symbol) {
    parser->at += strspn(parser->at, " ");
    size_t length = strlen(symbol);
    if (strncmp(parser->at, symbol, length) != 0)
        return false;
    parser->at += length;
    return true;
}

static struct value *reject(struct parser *parser) {
    return graph_fail(parser->graph, STATUS_INTERNAL, "a formula is wrong before \"%s\"", parser->at);
}

static size_t word_length(const char *text) {
    size_t length = 0;
    while (isalnum((unsigned char)text[length]) || text[length] == '_')
        length++;
    return length;
}

static struct value *parse_number(struct parser *parser) {
    char *end;
    double real = strtod(parser->at, &end);
    const char *digits = parser->at + (parser->at[0] == '-');
    bool whole = digits + strspn(digits, "0123456789") == end;
    parser->at = end;
    return whole ? build_integer(parser->graph, (int64_t)real) : build_real(parser->graph, real);
}

static struct value *parse_call(struct parser *parser, const char *name, size_t length) {
    struct value *operands[ARITY_MAX] = {0};
    int count = 0;
    do
        operands[count++] = parse_expression(parser, 0);
    while (count < ARITY_MAX && accept(parser, ","));
    if (accept(parser, ")"))
        for (int op = 0; op < POINTWISE_COUNT; op++)
            if (strncmp(functions[op], name, length) == 0 && !functions[op][length])
                return build_pointwise(parser->graph, (enum pointwise)op, operands[0], operands[1],
                                       operands[2]);
    return reject(parser);
}

static struct value *parse_word(struct parser *parser) {
    const char *word = parser->at;
    size_t length = word_length(word);
    parser->at += length;
    if (accept(parser, "("))
        return parse_call(parser, word, length);
    const char *name = parser->names;
    for (int i = 0; *name; i++) {
        if (word_length(name) == length && strncmp(name, word, length) == 0 && parser->values[i])
            return parser->values[i];
        name += strcspn(name, ",");
        name += strspn(name, ", ");
    }
    return reject(parser);
}

static struct value *parse_operand(struct parser *parser) {
    if (accept(parser, "(")) {
        struct value *value = parse_expression(parser, 0);
        return accept(parser, ")") ? value : reject(parser);
    }
    if (isdigit((unsigned char)parser->at[parser->at[0] == '-']))
        return parse_number(parser);
    if (accept(parser, "-"))
        return build_pointwise(parser->graph, POINTWISE_neg, parse_operand(parser), NULL, NULL);
    if (accept(parser, "!"))
        return build_pointwise(parser->graph, POINTWISE_logical_not, parse_operand(parser), NULL, NULL);
    return parse_word(parser);
}

// Reads operators that bind tighter than `precedence`.
static struct value *parse_expression(struct parser *parser, int precedence) {
    struct value *left = parse_operand(parser);
    for (;;) {
        int i = 0;
        while (i < COUNT_OF(operators) &&
               !(operators[i].precedence > precedence && accept(parser, operators[i].symbol)))
            i++;
        if (i == COUNT_OF(operators))
            return left;
        struct value *right = parse_expression(parser, operators[i].precedence);
        left = build_pointwise(parser->graph, operators[i].op, left, right, NULL);
    }
}

struct value *build_formula(struct graph *graph, const char *text, const char *names,
                            struct value *const *values) {
    struct parser parser = {graph, text, names, values};
    struct value *result = parse_expression(&parser, 0);
    return *parser.at ? reject(&parser) : result;
}
