// A program, as a job needs to know one that is its transform.
#pragma once

#include "object.h"

struct td_program {
    struct object object;
    td_function *function;
    void *context;
    size_t result_count;
    td_precision precision;
};
