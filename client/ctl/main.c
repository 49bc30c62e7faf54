// tensorctl: parses the command line, connects, and runs one command.
#include "base/memory.h"
#include "command.h"

#include <err.h>
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { EXIT_USAGE = 2, TIMEOUT_SECONDS = 30 };

static const struct command {
    const char *name, *summary;
    int (*run)(const struct invocation *invocation);
} commands[] = {
    {"status", "show the devices, users, clients and jobs", command_status},
};

static const struct option long_options[] = {
    {"address", required_argument, NULL, 'a'},
    {"json", no_argument, NULL, 'j'},
    {"help", no_argument, NULL, 'h'},
    {"version", no_argument, NULL, 'v'},
    {0},
};

static int print_help(void) {
    puts("Usage: tensorctl [OPTION]... COMMAND\n"
         "Look at a tensord daemon.\n\n"
         "Commands:");
    for (int i = 0; i < COUNT_OF(commands); i++)
        printf("  %-19s%s\n", commands[i].name, commands[i].summary);
    puts("\nOptions:\n"
         "  --address ADDRESS  unix:PATH or tcp://HOST:PORT; by default $TENSORD_ADDRESS,\n"
         "                     else your own daemon, else the system's\n"
         "  --json             print JSON instead of tables\n"
         "  -h, --help         print this help\n"
         "  --version          print the version");
    return EXIT_SUCCESS;
}

static int suggest_help(void) {
    fputs("Try 'tensorctl --help'.\n", stderr);
    return EXIT_USAGE;
}

// NULL, after a message, unless the words are exactly one command.
static const struct command *find_command(char **words, int count) {
    if (count == 0) {
        warnx("expected a command");
        return NULL;
    }
    for (int i = 0; i < COUNT_OF(commands); i++) {
        if (strcmp(commands[i].name, words[0]) != 0)
            continue;
        if (count == 1)
            return &commands[i];
        warnx("%s takes no argument, got \"%s\"", words[0], words[1]);
        return NULL;
    }
    warnx("there is no command \"%s\"", words[0]);
    return NULL;
}

static int run(int argc, char **argv) {
    td_connect_options options = TD_CONNECT_OPTIONS_INIT;
    options.name = "tensorctl";
    options.timeout_seconds = TIMEOUT_SECONDS;
    struct invocation invocation = {0};
    for (int option; (option = getopt_long(argc, argv, "h", long_options, NULL)) != -1;)
        switch (option) {
        case 'a':
            options.address = optarg;
            break;
        case 'j':
            invocation.json = true;
            break;
        case 'h':
            return print_help();
        case 'v':
            puts("tensorctl " TENSORD_VERSION);
            return EXIT_SUCCESS;
        default:
            return suggest_help();
        }
    const struct command *command = find_command(argv + optind, argc - optind);
    if (!command)
        return suggest_help();

    int result = EXIT_FAILURE;
    if (td_connect(&options, &invocation.td) == TD_OK)
        result = command->run(&invocation);
    else
        warnx("%s", td_error_message(invocation.td));
    td_disconnect(invocation.td);
    return result;
}

int main(int argc, char **argv) {
    int result = run(argc, argv);
    if (fflush(stdout) == 0 && !ferror(stdout))
        return result;
    warn("cannot write the output");
    return EXIT_FAILURE;
}
