// Turns a function into a program in the daemon.
#pragma once

#include "object.h"

// As the protocol spells it, or NULL if it is none.
const char *precision_name(td_precision precision);
td_status precision_check(td_client *td, td_precision precision);

// Runs the function on symbolic tensors of the variant's input types, and fills in the variant's program
// and result types. The function may lower the variant's result_count. No other recording is under way.
td_status record(td_client *td, td_function *function, void *context, struct variant *variant);

// Runs a function as part of the recording that is under way. Fails if any call has, since that began.
td_status record_call(td_client *td, td_function *function, void *context, td_tensors inputs,
                      td_tensor *results);
