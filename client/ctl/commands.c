// The one table of commands. Parsing, help and completion read it, and the man page is made of the help.
#include "command.h"

const struct option_entry option_table[OPTION_COUNT] = {
#define X(id, name, value, help) {name, value, help},
    OPTION_TABLE(X)
#undef X
};

#define ABOUT_PUBLISHING                                                                                \
    "Clients that have the set open move to the new version. In a PATTERN, * is any text. A SCHEME is " \
    "such as int8,channel or int4,block=32, or none to leave a tensor as it is. The first RULE that "   \
    "takes a tensor decides."

const struct command commands[] = {
    {"top", "", command_top, TAKES(INTERVAL) | TAKES(ONCE) | TAKES(JSON),
     "watch the devices, who holds them, and the jobs",
     "Jobs show their speed and loss, and why they wait or have failed. The arrow keys scroll, and q quits. "
     "Without a terminal, or with --json, it prints one reading, taken over the interval.",
     "Looking", top_read_options},
    {"status", "", command_status, TAKES(JSON), "show the devices, users, clients and jobs, and your quotas",
     "Times are totals since the daemon started. An admin sees everyone's clients and jobs."},
    {"usage", "", command_usage,
     TAKES(SINCE) | TAKES(UNTIL) | TAKES(BY) | TAKES(USER) | TAKES(JSON) | TAKES(CSV),
     "add up each user's device time, memory and steps over a period",
     "A TIME is a local date such as 2025-03-01 or 2025-03-01T14:00, today, yesterday, or so long ago as "
     "12h, "
     "7d or 4w. A date means its start, and both ends are rounded down to the hour. You see your own usage, "
     "and an admin everyone's.",
     .read_options = usage_read_options},
    {"dashboard", "", command_dashboard, 0, "print a link that opens the dashboard as you",
     "The link holds a read-only token that lasts 12 hours. The daemon must serve HTTP."},

    {"jobs", "", command_jobs, TAKES(USER) | TAKES(JSON), "list your jobs",
     "Lines under the table say why any waits or has failed.", "Jobs"},
    {"pause", "JOB", command_pause, TAKES(USER) | TAKES(JSON), "checkpoint a job and free its device memory",
     "It returns once that has taken effect, and prints the job's state."},
    {"resume", "JOB", command_resume, TAKES(JSON), "continue a paused or failed job",
     "Only its owner can. If the job has stopped again by the time of the reply, the exit status is 1."},
    {"cancel", "JOB", command_cancel, TAKES(USER) | TAKES(JSON),
     "end a job's run, keeping its weights and metrics",
     "It returns once that has taken effect, and prints the job's state."},
    {"metrics", "JOB", command_metrics, TAKES(JSON) | TAKES(CSV),
     "show the metrics of each step and validation", "JSON has an object on each line."},
    {"download", "JOB FILE", command_download, TAKES(WHOLE) | TAKES(ADAPTERS) | TAKES(BEST) | TAKES(STEP),
     "write a job's weights as a safetensors file",
     "They are the present ones, unless a checkpoint is named. A download that fails leaves FILE as it was.",
     .read_options = export_read_options},
    {"delete", "JOB", command_delete, TAKES(USER), "remove a job, with its checkpoints and metrics",
     "It cannot be undone."},
    {"graph", "JOB", command_graph,
     TAKES(VIEW) | TAKES(GRAPHML) | TAKES(EVAL) | TAKES(INDEX) | TAKES(OBJECTIVE),
     "print a job's graph as DOT or GraphML",
     "The view ops is the loss function as it was recorded, primitives is a whole step before fusion, and "
     "kernels is that step after it. A job has no graph until it has had a batch.",
     .read_options = graph_read_options},
    {"profile", "[JOB]", command_profile,
     TAKES(SECONDS) | TAKES(STEPS) | TAKES(TRACE) | TAKES(USER) | TAKES(JSON),
     "time each kernel of a job, or of all your work", "Ctrl-C ends it early, and reports what there is.",
     .read_options = profile_read_options},

    {"named list", "", command_named_list, TAKES(JSON), "list the named sets that you may read",
     "A named set is a group of tensors that the daemon keeps, such as a model's weights.", "Named sets"},
    {"named publish", "SET PATH...", command_named_publish, TAKES(READERS) | TAKES(QUANTIZE) | TAKES(EXCLUDE),
     "make or replace a set from safetensors files",
     "PATH is a safetensors file or several, an index of shards, or a model's folder. " ABOUT_PUBLISHING},
    {"named publish-job", "JOB SET", command_named_publish,
     TAKES(ADAPTERS) | TAKES(BEST) | TAKES(STEP) | TAKES(READERS) | TAKES(QUANTIZE) | TAKES(EXCLUDE),
     "make or replace a set from a job's weights", ABOUT_PUBLISHING, .read_options = export_read_options},
    {"named download", "SET FILE", command_named_download, 0, "write a set as a safetensors file"},
    {"named share", "SET USERS", command_named_share, 0, "say who may read a set",
     "USERS is such as bob,carol, or '*' for all, or '' for none."},
    {"named delete", "SET", command_named_delete, 0, "remove a set"},

    {"token create", "USER", command_token_create, TAKES(ADMIN) | TAKES(READ_ONLY), "print a new token",
     "The daemon keeps only its hash, so this is the only copy.", "For admins"},
    {"token list", "", command_token_list, TAKES(JSON), "list the tokens in force"},
    {"token revoke", "ID", command_token_revoke, TAKES(JSON), "end a token, and its connections",
     "ID is from the list of tokens. The user's runs go on."},
    {"evict", "USER", command_evict, TAKES(JSON), "close a user's connections and pause their jobs",
     "The user may connect again, so revoke their tokens first."},
    {"drain", "", command_drain, TAKES(TIMEOUT) | TAKES(JSON),
     "finish work in progress, hold the runs, and refuse new work",
     "It returns when the devices are idle and every run is checkpointed. After a timeout the daemon goes on "
     "draining.",
     .read_options = drain_read_options},
    {"undrain", "", command_undrain, TAKES(JSON), "take work again, and let the runs go on"},
    {"reload", "", command_reload, TAKES(JSON), "have the daemon read its config again",
     "It prints the keys that need a restart, or fails with the mistake and changes nothing."},

    {"certificate", "HOST...", command_certificate, TAKES(TLS_CERTIFICATE) | TAKES(TLS_KEY) | TAKES(DAYS),
     "make a self-signed TLS certificate for these names and addresses",
     "It prints the fingerprint, and overwrites no file.", "Without a daemon", certificate_read_options,
     .is_local = true},
    {"help", "[COMMAND]...", command_help, 0, "explain a command", .is_local = true},
    {0},
};
