// Users of a test's daemon. A failure exits.
#pragma once

#include "support/daemon.h"

#include <tensord.h>

struct test_token {
    char text[128];
};

// Each of these makes a new token.
struct test_token daemon_token(const struct test_daemon *daemon, const char *user, bool admin);
td_client *daemon_connect_as(const struct test_daemon *daemon, const char *user);
