// What a tensorctl command gets, and the commands that there are.
#pragma once

#include <tensord.h>

struct invocation {
    td_client *td;
    bool json; // Whether to print JSON instead of tables.
};

// Each returns the process's exit status, having said on standard error what went wrong.
int command_status(const struct invocation *invocation);
