// A client's bytes, as the daemon cuts them into frames and decodes those. They must give the same frames
// however they arrive, and a body must come back the same when it is written and read again.
#include "daemon/net/stream.h"
#include "fuzz/conversation.h"
#include "fuzz/script.h"
#include "protocol/writer.h"

#include <sys/socket.h>
#include <unistd.h>

static void check_type(const struct type *type, msgpack_zone *zone) {
    struct text bytes = {0};
    msgpack_object body;
    struct type again;
    struct error error;
    write_map(&bytes, type_entries(type));
    write_type(&bytes, type);
    insist_on(frame_body_decode(bytes.bytes, bytes.size, zone, &body, &error), &error);
    insist_on(read_type(&body, &again, &error), &error);
    INSIST(type_equal(type, &again) && type_bytes(type) >= 0, "%s has changed", type_text(type).text);
    text_free(&bytes);
}

static void read_as_anything(const msgpack_object *object, msgpack_zone *zone) {
    struct name name;
    struct type type;
    struct error error;
    if (accepted(read_name(object, "it", &name, &error), &error))
        INSIST(message_is_text(object, name.text), "the name %s has changed", name.text);
    if (accepted(read_type(object, &type, &error), &error))
        check_type(&type, zone);
    accepted(read_count(object, "it", &(int64_t){0}, &error), &error);
    accepted(read_real(object, "it", &(double){0}, &error), &error);
    accepted(read_handle(object, "it", &(uint64_t){0}, &error), &error);
    if (object->type == MSGPACK_OBJECT_MAP)
        accepted(message_check_keys(object, "it", (const char *const[]){"do", "out", NULL}, &error), &error);
    for (uint32_t i = 0; object->type == MSGPACK_OBJECT_ARRAY && i < object->via.array.size; i++)
        read_as_anything(&object->via.array.ptr[i], zone);
    for (uint32_t i = 0; object->type == MSGPACK_OBJECT_MAP && i < object->via.map.size; i++)
        read_as_anything(&object->via.map.ptr[i].val, zone);
}

static bool decode(const char *bytes, size_t size) {
    struct text written[2] = {0};
    msgpack_zone zone, spare;
    msgpack_object body;
    struct error error;
    INSIST(msgpack_zone_init(&zone, KIB) && msgpack_zone_init(&spare, KIB), "out of memory");
    bool valid = accepted(frame_body_decode(bytes, size, &zone, &body, &error), &error);
    if (valid) {
        read_as_anything(&body, &spare);
        write_object(&written[0], &body);
        insist_on(frame_body_decode(written[0].bytes, written[0].size, &zone, &body, &error), &error);
        write_object(&written[1], &body);
        INSIST(written[0].size == written[1].size &&
                   !memcmp(written[0].bytes, written[1].bytes, written[0].size),
               "a body has changed");
    }
    text_free(&written[0]);
    text_free(&written[1]);
    msgpack_zone_destroy(&zone);
    msgpack_zone_destroy(&spare);
    return valid;
}

// Takes the frames that have arrived, which must be those at `*taken`. False once one is refused.
static bool take_frames(struct stream *stream, const char *bytes, size_t *taken) {
    for (;;) {
        struct frame frame;
        struct error error;
        if (!accepted(stream_take_frame(stream, *taken > 0, &frame, &error), &error))
            return false;
        if (!frame.body)
            return true;
        size_t size = (size_t)frame.header.body_size + frame.header.payload_size;
        INSIST(memcmp(frame.body, bytes + *taken + FRAME_HEADER_BYTES, size) == 0, "a frame has changed");
        *taken += FRAME_HEADER_BYTES + size;
        if (!decode(frame.body, frame.header.body_size))
            return false;
    }
}

static bool run(const char *bytes, size_t size) {
    int ends[2];
    INSIST(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) == 0, "cannot make a pair of sockets");
    struct stream stream = {ends[0]};
    struct spares spares;
    spares_init(&spares);
    size_t taken = 0;
    bool valid = true;
    for (size_t sent = 0, piece = 1 + size % 16; sent < size && valid; sent += piece, piece *= 3) {
        piece = MIN(MIN(piece, 8 * KIB), size - sent);
        INSIST(write(ends[1], bytes + sent, piece) == (ssize_t)piece, "cannot send");
        while (valid && stream_receive(&stream, &spares) == TRANSFER_MOVED)
            valid = take_frames(&stream, bytes, &taken);
        if (piece % 2)
            stream_trim(&stream);
    }
    INSIST(!valid || taken + stream_waiting(&stream) == size, "bytes were lost");
    stream_close(&stream);
    spares_free(&spares);
    close(ends[1]);
    // A body whose size has changed is no longer in a frame.
    if (!valid && size > FRAME_HEADER_BYTES)
        decode(bytes + FRAME_HEADER_BYTES, size - FRAME_HEADER_BYTES);
    return valid && taken == size;
}

static taker *take_stream;

// Gives each of a conversation's requests alone, and then all of them.
static void take_script(const char *bytes, size_t size) {
    json_t *lines = script_parse(bytes, size);
    struct text all = {0};
    for (size_t i = 0; i < json_array_size(lines); i++) {
        json_t *line = json_array_get(lines, i);
        size_t begin = all.size;
        if (!json_is_object(line) || (!all.size && json_object_get(line, "payload")))
            continue;
        conversation_write_frame(&all, line);
        if (!json_object_get(line, "payload"))
            take_stream(all.bytes + begin, all.size - begin);
    }
    take_stream(all.bytes, all.size);
    text_free(&all);
    json_decref(lines);
}

static void seed(taker *take) {
    take_stream = take;
    scripts_take(FUZZ_FOLDER "/seeds/requests.jsonl", take_script);
}

const struct target frames_target = {"frames", run, seed};
