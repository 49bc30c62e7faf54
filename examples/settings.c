// The example's command line.
#include "settings.h"

#include <err.h>
#include <getopt.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { EXIT_USAGE = 2 };

static const struct settings defaults = {.data = "/usr/share/datasets/fashion-mnist", .epochs = 2};

static const struct option options[] = {
    {"data", required_argument, NULL, 'd'},   {"epochs", required_argument, NULL, 'e'},
    {"seed", required_argument, NULL, 's'},   {"name", required_argument, NULL, 'n'},
    {"device", required_argument, NULL, 'v'}, {"min-accuracy", required_argument, NULL, 'm'},
    {"help", no_argument, NULL, 'h'},         {0},
};

static _Noreturn void exit_with_help(FILE *out, int exit_status) {
    fprintf(out,
            "Usage: fashion_mnist [OPTION]...\n"
            "Train a small network through the daemon at $TENSORD_ADDRESS, or the default one.\n\n"
            "  --data DIR              the four IDX files (default: %s)\n"
            "  --epochs N              passes over the training set (default: %d)\n"
            "  --seed N                of the weights and the batch order (default: 0)\n"
            "  --name NAME             of the client and its job, which then stays in the daemon\n"
            "  --device DEVICE         such as cuda:0 (default: the first GPU, else cpu:0)\n"
            "  --min-accuracy PERCENT  exit with status 1 if the test accuracy is lower\n",
            defaults.data, defaults.epochs);
    exit(exit_status);
}

static double parse_number(const char *flag, double lowest, double highest) {
    char *end;
    double number = strtod(optarg, &end);
    if (end == optarg || *end || !(number >= lowest && number <= highest))
        errx(EXIT_USAGE, "%s: expected a number from %.0f to %.0f, got \"%s\"", flag, lowest, highest,
             optarg);
    return number;
}

static int64_t parse_integer(const char *flag, double lowest, double highest) {
    double number = parse_number(flag, lowest, highest);
    if (number != floor(number))
        errx(EXIT_USAGE, "%s: expected a whole number, got \"%s\"", flag, optarg);
    return (int64_t)number;
}

struct settings settings_parse(int argc, char **argv) {
    struct settings settings = defaults;
    for (int option; (option = getopt_long(argc, argv, "h", options, NULL)) != -1;)
        switch (option) {
        case 'd':
            settings.data = optarg;
            break;
        case 'e':
            settings.epochs = (int)parse_integer("--epochs", 1, 1e6);
            break;
        case 's':
            settings.seed = parse_integer("--seed", 0, 1e15);
            break;
        case 'n':
            settings.name = optarg;
            break;
        case 'v':
            settings.device = optarg;
            break;
        case 'm':
            settings.min_accuracy = parse_number("--min-accuracy", 0, 100);
            break;
        case 'h':
            exit_with_help(stdout, EXIT_SUCCESS);
        default:
            exit_with_help(stderr, EXIT_USAGE);
        }
    if (optind < argc)
        errx(EXIT_USAGE, "expected only options, got \"%s\"", argv[optind]);
    return settings;
}
