// Reads an INI file, and hands inih its lines one by one.
#include "daemon/config/syntax.h"

#include "base/memory.h"
#include "base/sizes.h"

#include <errno.h>
#include <fcntl.h>
#include <ini.h>
#include <sys/stat.h>
#include <unistd.h>

#define COMMENT_MARKS ";#"

static status read_all(int file, struct text *content, struct error *error) {
    struct stat about;
    if (file < 0 || fstat(file, &about) != 0)
        return FAIL(error, INVALID_ARGUMENT, "%s", strerror(errno));
    if (!S_ISREG(about.st_mode))
        return FAIL(error, INVALID_ARGUMENT, "it is not a regular file");
    for (ssize_t size = 1; size > 0;) {
        char chunk[16 * KIB];
        size = read(file, chunk, sizeof chunk);
        if (size < 0)
            return FAIL(error, INVALID_ARGUMENT, "%s", strerror(errno));
        text_append(content, chunk, (size_t)size);
        if (content->failed)
            return FAIL_MEMORY(error);
        if (content->size > CONFIG_BYTES_MAX)
            return FAIL(error, INVALID_ARGUMENT, "it is larger than %d KiB", CONFIG_BYTES_MAX / KIB);
    }
    return STATUS_OK;
}

status syntax_read(const char *path, struct text *content, struct error *error) {
    int file = open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    status result = read_all(file, content, error);
    if (file >= 0)
        close(file);
    return result == STATUS_OK ? result : error_prefix(error, "cannot read the config %s", path);
}

// --- Lines. ---

struct parser {
    const char *at, *end;
    int line;
    const struct syntax_handlers *handlers;
    status result;
    struct error *error;
};

// What editors and web pages put in text, and what it stands for.
static const struct lookalike {
    const char *text;
    char plain; // 0 for nothing.
} lookalikes[] = {
    {"\t", ' '},   {"\u00a0", ' '}, {"\u2009", ' '}, {"\u202f", ' '},  {"\u3000", ' '},  {"\u200b", 0},
    {"\ufeff", 0}, {"\u201c", '"'}, {"\u201d", '"'}, {"\u2018", '\''}, {"\u2019", '\''},
};

static char take_character(struct parser *parser) {
    for (int i = 0; i < COUNT_OF(lookalikes); i++) {
        const char *text = lookalikes[i].text;
        if (*parser->at == *text && strncmp(parser->at, text, strlen(text)) == 0) {
            parser->at += strlen(text);
            return lookalikes[i].plain;
        }
    }
    return *parser->at++;
}

// Without its indentation, which inih would take for more of the value above.
static status take_line(struct parser *parser, char *line, int room, struct error *error) {
    const char *end = parser->at + strcspn(parser->at, "\r\n");
    if (strncmp(parser->at, "\xff\xfe", 2) == 0 || strncmp(parser->at, "\xfe\xff", 2) == 0)
        return FAIL(error, INVALID_ARGUMENT, "the file is UTF-16; save it as UTF-8");
    if (end < parser->end && !*end)
        return FAIL(error, INVALID_ARGUMENT,
                    "a NUL byte: the file is damaged, or it is UTF-16 and must be saved as UTF-8");
    if (end - parser->at > MIN(room - 1, CONFIG_LINE_BYTES_MAX))
        return FAIL(error, INVALID_ARGUMENT, "the line is longer than %d bytes", CONFIG_LINE_BYTES_MAX);
    size_t length = 0;
    while (parser->at < end) {
        char character = take_character(parser);
        if (character && (length || character != ' '))
            line[length++] = character;
    }
    line[length] = '\0';
    parser->at += end < parser->end ? 1 + (end[0] == '\r' && end[1] == '\n') : 0;
    return STATUS_OK;
}

static char *trim(char *text) {
    text += strspn(text, " ");
    for (size_t length = strlen(text); length && text[length - 1] == ' ';)
        text[--length] = '\0';
    return text;
}

static status unquote(char **text, struct error *error) {
    char *start = *text;
    size_t length = strlen(start);
    if (!text_is_printable(start, length))
        return FAIL(error, INVALID_ARGUMENT, "\"%s\" is not UTF-8, or has a control character", start);
    if (*start != '"' && *start != '\'')
        return STATUS_OK;
    if (strchr(start + 1, *start) != start + length - 1)
        return FAIL(error, INVALID_ARGUMENT,
                    "expected one pair of quotes around all of %s (after a space, ; or # starts a comment)",
                    start);
    start[length - 1] = '\0';
    *text = start + 1;
    return STATUS_OK;
}

// inih reports no empty section, cuts a heading at 49 bytes and ignores what follows it, so these are read
// here.
static status take_heading(struct parser *parser, char *line, struct error *error) {
    char *close = strchr(line, ']');
    if (!close)
        return FAIL(error, INVALID_ARGUMENT, "the heading has no ]");
    const char *rest = trim(close + 1);
    if (*rest && !strchr(COMMENT_MARKS, *rest))
        return FAIL(error, INVALID_ARGUMENT, "only a comment may follow a heading, got \"%s\"", rest);
    *close = '\0';
    char *kind = trim(line + 1), *name = strchrnul(kind, ' ');
    if (*name)
        *name++ = '\0';
    char *bare = name = trim(name);
    TRY(unquote(&name, error));
    if (name == bare && strpbrk(name, " ,"))
        return FAIL(error, INVALID_ARGUMENT,
                    "a section has one name, in quotes if it holds a space or a comma, got %s", name);
    return parser->handlers->heading(parser->handlers->context, parser->line, kind, name, error);
}

static char *next_line(char *line, int room, void *context) {
    struct parser *parser = context;
    if (parser->result != STATUS_OK || parser->at == parser->end)
        return NULL;
    parser->line++;
    parser->result = take_line(parser, line, room, parser->error);
    if (parser->result == STATUS_OK && *line == '[') {
        parser->result = take_heading(parser, line, parser->error);
        *line = '\0';
    }
    return parser->result == STATUS_OK ? line : NULL;
}

static int on_entry(void *context, const char *section, const char *key, const char *value) {
    (void)section;
    struct parser *parser = context;
    char copy[CONFIG_LINE_BYTES_MAX + 1], *text = copy;
    snprintf(copy, sizeof copy, "%s", value);
    parser->result = unquote(&text, parser->error);
    if (parser->result == STATUS_OK)
        parser->result =
            parser->handlers->entry(parser->handlers->context, parser->line, key, text, parser->error);
    return true;
}

status syntax_parse(const char *path, const struct text *content, const struct syntax_handlers *handlers,
                    struct error *error) {
    ini_max_line = CONFIG_LINE_BYTES_MAX + 3; // It counts a line's end and a NUL.
    ini_inline_comment_prefixes = (char *)COMMENT_MARKS;
    ini_stop_on_first_error = true;
    struct parser parser = {content->bytes, content->bytes + content->size, .handlers = handlers,
                            .error = error};
    if (ini_parse_stream(next_line, &parser, on_entry, &parser) != 0)
        parser.result = FAIL(error, INVALID_ARGUMENT, "expected KEY = VALUE, a [section] or a ; comment");
    return parser.result == STATUS_OK ? STATUS_OK : error_prefix(error, "%s:%d", path, parser.line);
}
