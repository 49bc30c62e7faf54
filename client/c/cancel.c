// Deadlines, and dropping a connection's unfinished work.
#include "request.h"

td_status td_set_deadline(td_client *td, double seconds) {
    if (!(seconds >= 0))
        return REFUSE(td, INVALID_ARGUMENT, "a deadline is in 0 or more seconds, got %g", seconds);
    struct text *out = request_begin(td, "deadline", 1);
    WRITE_FIELD(real, out, "seconds", seconds);
    return request_send(td); // The time counts from when the daemon reads it.
}

static td_status interrupt(td_client *side, const td_client *td, int64_t number) {
    TD_TRY(client_dial(side, td->address, td->ca, td->timeout_seconds));
    struct text *out = request_begin(side, "interrupt", 2);
    WRITE_FIELD(name, out, "key", &td->cancel_key);
    WRITE_FIELD(integer, out, "number", number);
    return request_ask(side);
}

// The connection's own thread writes the `cancel`, in front of its next request.
td_status td_cancel(td_client *td) {
    int64_t number = ++td->cancels;
    td_client *side = client_new();
    td_status code = side ? interrupt(side, td, number) : TD_OUT_OF_MEMORY;
    td_disconnect(side);
    return code;
}
