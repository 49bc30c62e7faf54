// Parsing and printing addresses.
#include "protocol/address.h"
#include "base/memory.h"
#include "support/test.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static const struct {
    const char *text;
    struct address address;
} good[] = {
    {"unix:/run/a b.sock", {ADDRESS_UNIX, .path = "/run/a b.sock"}},
    {"unix:relative:1", {ADDRESS_UNIX, .path = "relative:1"}},
    {"tcp://127.0.0.1:0", {ADDRESS_TCP, .host = "127.0.0.1"}},
    {"tcp://[::1]:65535", {ADDRESS_TCP, .host = "::1", .port = 65535}},
    {"tls://localhost:443", {ADDRESS_TLS, .host = "localhost", .port = 443}},
};

START_TEST(an_address_parses_and_prints_back) {
    struct address address;
    struct error error;
    ck_assert_int_eq(address_parse(good[_i].text, &address, &error), STATUS_OK);
    ck_assert(address.kind == good[_i].address.kind && address.port == good[_i].address.port);
    ck_assert_str_eq(address.path, good[_i].address.path);
    ck_assert_str_eq(address.host, good[_i].address.host);
    ck_assert(strcmp(address_text(&address).text, good[_i].text) == 0);
}
END_TEST

static const char *const bad[] = {
    "",
    "unix:",
    "/a/path",
    "localhost:80",
    "http://localhost:80",
    "tcp://",
    "tcp://:80",
    "tcp://[]:80",
    "tcp://localhost",
    "tcp://localhost:",
    "tcp://localhost:-1",
    "tcp://localhost:80/",
    "tcp://[::1]",
    "tcp://localhost:65536",
    "tcp://localhost:99999999999999999999999",
};

START_TEST(a_bad_address_is_refused) {
    struct address address;
    struct error error;
    ck_assert_int_eq(address_parse(bad[_i], &address, &error), STATUS_INVALID_ARGUMENT);
}
END_TEST

START_TEST(a_long_path_or_host_is_refused_and_not_cut) {
    struct address address;
    struct error error;
    char text[300];
    for (int extra = 0; extra < 2; extra++) {
        status expected = extra ? STATUS_INVALID_ARGUMENT : STATUS_OK;
        snprintf(text, sizeof text, "unix:%0*d", (int)sizeof address.path - 1 + extra, 0);
        ck_assert_int_eq(address_parse(text, &address, &error), expected);
        snprintf(text, sizeof text, "%0*d:1", (int)sizeof address.host - 1 + extra, 0);
        ck_assert_int_eq(address_parse_host(text, &address, &error), expected);
    }
}
END_TEST

START_TEST(the_users_socket_follows_the_runtime_folder) {
    struct address address;
    struct error error;
    setenv("XDG_RUNTIME_DIR", "/run/user/7", 1);
    ck_assert_int_eq(address_of_user(&address, &error), STATUS_OK);
    ck_assert_str_eq(address.path, "/run/user/7/tensord/tensord.sock");

    char expected[64];
    snprintf(expected, sizeof expected, "/tmp/tensord-%u/tensord.sock", geteuid());
    setenv("XDG_RUNTIME_DIR", "relative", 1);
    ck_assert_int_eq(address_of_user(&address, &error), STATUS_OK);
    ck_assert_str_eq(address.path, expected);
}
END_TEST

START_TEST(only_loopback_leaves_the_systems_congestion_control) {
    int descriptor = socket(AF_INET, SOCK_STREAM, 0), is_eager = 0;
    char before[16] = "", after[16] = "";
    getsockopt(descriptor, IPPROTO_TCP, TCP_CONGESTION, before, &(socklen_t){sizeof before});
    address_tune_socket(&(struct address){ADDRESS_TLS, .host = "0.0.0.0"}, descriptor);
    getsockopt(descriptor, IPPROTO_TCP, TCP_CONGESTION, after, &(socklen_t){sizeof after});
    getsockopt(descriptor, IPPROTO_TCP, TCP_NODELAY, &is_eager, &(socklen_t){sizeof is_eager});
    ck_assert_str_eq(after, before);
    ck_assert(is_eager);
    address_tune_socket(&(struct address){ADDRESS_TCP, .host = "localhost"}, descriptor);
    getsockopt(descriptor, IPPROTO_TCP, TCP_CONGESTION, after, &(socklen_t){sizeof after});
    ck_assert_str_eq(after, "reno");
    close(descriptor);
}
END_TEST

void add_tests(TCase *tests) {
    tcase_add_loop_test(tests, an_address_parses_and_prints_back, 0, COUNT_OF(good));
    tcase_add_loop_test(tests, a_bad_address_is_refused, 0, COUNT_OF(bad));
    tcase_add_test(tests, a_long_path_or_host_is_refused_and_not_cut);
    tcase_add_test(tests, only_loopback_leaves_the_systems_congestion_control);
    tcase_add_test(tests, the_users_socket_follows_the_runtime_folder);
}
