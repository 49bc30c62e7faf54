// An HTTP server with one answer.
#include "daemon/recovery/stand_in.h"

#include "base/memory.h"
#include "base/text.h"

#include <microhttpd.h>

enum { CONNECTIONS_MAX = 64, IDLE_SECONDS = 5 };

struct stand_in {
    struct MHD_Daemon *server;
    struct MHD_Response *response;
};

// NOLINTBEGIN(readability-non-const-parameter): the signature is libmicrohttpd's.
static enum MHD_Result answer(void *response, struct MHD_Connection *client, const char *path,
                              const char *method, const char *version, const char *upload,
                              size_t *upload_size, void **state) {
    (void)path, (void)method, (void)version, (void)upload, (void)upload_size, (void)state;
    return MHD_queue_response(client, MHD_HTTP_SERVICE_UNAVAILABLE, response);
}
// NOLINTEND(readability-non-const-parameter)

struct stand_in *stand_in_open(int listening, const char *cause) {
    struct text body = {0};
    text_print(&body, "%s\n", cause);
    struct stand_in *made = body.failed ? NULL : NEW(struct stand_in);
    if (made)
        made->response = MHD_create_response_from_buffer(body.size, body.bytes, MHD_RESPMEM_MUST_COPY);
    text_free(&body);
    if (made && made->response &&
        MHD_add_response_header(made->response, MHD_HTTP_HEADER_CONTENT_TYPE, "text/plain; charset=utf-8"))
        made->server = MHD_start_daemon(
            MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_ITC, 0, NULL, NULL, answer, made->response,
            MHD_OPTION_LISTEN_SOCKET, listening, MHD_OPTION_CONNECTION_LIMIT, (unsigned)CONNECTIONS_MAX,
            MHD_OPTION_CONNECTION_TIMEOUT, (unsigned)IDLE_SECONDS, MHD_OPTION_END);
    if (made && made->server)
        return made;
    stand_in_close(made);
    return NULL;
}

void stand_in_withdraw(struct stand_in *stand_in) {
    if (stand_in && stand_in->server)
        MHD_quiesce_daemon(stand_in->server);
}

void stand_in_close(struct stand_in *stand_in) {
    if (!stand_in)
        return;
    stand_in_withdraw(stand_in); // Or stopping would close the socket.
    if (stand_in->server)
        MHD_stop_daemon(stand_in->server);
    if (stand_in->response)
        MHD_destroy_response(stand_in->response);
    memory_free(stand_in);
}
