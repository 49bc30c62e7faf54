// Prints the ops that clients can call, as JSON, for the generator of wrappers and docs.
#include "graph/op.h"

#include <stdio.h>
#include <stdlib.h>

static void print_op(const struct op *op) {
    printf("{\"name\": \"%s\", \"family\": \"%s\", \"summary\": \"%s\", \"signature\": \"%s\", "
           "\"parameters\": [",
           op->name, op->family, op->definition->summary, op->definition->signature);
    for (int p = 0; p < op->parameter_count; p++) {
        const struct parameter *parameter = &op->parameters[p];
        printf("%s{\"name\": \"%s\", \"type\": \"%s\", \"optional\": %s, \"default\": ", p ? ", " : "",
               parameter->name, parameter_type_name(parameter->type), parameter->optional ? "true" : "false");
        printf(parameter->default_text[0] ? "\"%s\"}" : "null}", parameter->default_text);
    }
    printf("], \"results\": [");
    for (int r = 0; r < abs(op->result_count); r++)
        printf("%s\"%s\"", r ? ", " : "", op->result_names[r]);
    printf("]}");
}

int main(void) {
    int count;
    const struct op *ops = op_table(&count);
    const char *separator = "[\n";
    for (int i = 0; i < count; i++) {
        if (!ops[i].definition->summary)
            continue;
        printf("%s", separator);
        print_op(&ops[i]);
        separator = ",\n";
    }
    printf("\n]\n");
    return 0;
}
