// TLS on a connection's socket.
#include "tls.h"

#include "transport.h"

#include <arpa/inet.h>
#include <errno.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>
#include <poll.h>

struct tls {
    SSL_CTX *context;
    BIO_METHOD *sender;
    SSL *session;
    int socket;
};

// OpenSSL's own socket BIO writes with write(), which raises SIGPIPE.
static int send_quietly(BIO *sender, const char *bytes, int size) {
    const struct tls *tls = BIO_get_data(sender);
    int sent = (int)send(tls->socket, bytes, (size_t)size, MSG_NOSIGNAL);
    BIO_clear_retry_flags(sender);
    if (sent < 0 && (errno == EAGAIN || errno == EINTR))
        BIO_set_retry_write(sender);
    return sent;
}

static long control_sender(BIO *sender, int command, long number, void *pointer) {
    (void)sender, (void)number, (void)pointer;
    return command == BIO_CTRL_FLUSH;
}

static td_status trust(td_client *td, SSL_CTX *context, const char *ca) {
    if (!ca)
        return SSL_CTX_set_default_verify_paths(context) ? TD_OK : REFUSE_MEMORY(td);
    if (SSL_CTX_load_verify_file(context, ca))
        return TD_OK;
    if (!ERR_SYSTEM_ERROR(ERR_peek_error()))
        return REFUSE(td, INVALID_ARGUMENT, "the ca file %s holds no certificate in PEM format", ca);
    errno = ERR_GET_REASON(ERR_peek_error());
    return REFUSE(td, INVALID_ARGUMENT, "cannot read the ca file %s: %m", ca);
}

static bool expect_host(SSL *session, const char *host) {
    X509_VERIFY_PARAM *rules = SSL_get0_param(session);
    struct in6_addr number;
    SSL_set_verify(session, SSL_VERIFY_PEER, NULL);
    X509_VERIFY_PARAM_set_flags(rules, X509_V_FLAG_PARTIAL_CHAIN); // So that any certificate can be pinned.
    X509_VERIFY_PARAM_set_hostflags(rules, X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS);
    if (inet_pton(AF_INET, host, &number) == 1 || inet_pton(AF_INET6, host, &number) == 1)
        return X509_VERIFY_PARAM_set1_ip_asc(rules, host);
    return X509_VERIFY_PARAM_set1_host(rules, host, 0) && SSL_set_tlsext_host_name(session, host);
}

static bool make_session(struct tls *tls, const char *host) {
    tls->session = SSL_new(tls->context);
    tls->sender = BIO_meth_new(BIO_TYPE_SOURCE_SINK, "tensord");
    if (!tls->session || !tls->sender || !SSL_set_rfd(tls->session, tls->socket))
        return false;
    BIO_meth_set_write(tls->sender, send_quietly);
    BIO_meth_set_ctrl(tls->sender, control_sender);
    BIO *sender = BIO_new(tls->sender);
    if (!sender)
        return false;
    BIO_set_data(sender, tls);
    SSL_set0_wbio(tls->session, sender);
    SSL_set_mode(tls->session, SSL_MODE_ENABLE_PARTIAL_WRITE);
    // Frames state their sizes, so a stream that is cut short is noticed without TLS's help.
    SSL_set_options(tls->session, SSL_OP_IGNORE_UNEXPECTED_EOF);
    return SSL_set_min_proto_version(tls->session, TLS1_3_VERSION) && expect_host(tls->session, host);
}

static td_status explain_distrust(td_client *td, long verdict, const struct address *address,
                                  const char *ca) {
    struct address_text name = address_text(address);
    const char *reason = X509_verify_cert_error_string(verdict);
    if (verdict == X509_V_ERR_HOSTNAME_MISMATCH || verdict == X509_V_ERR_IP_ADDRESS_MISMATCH)
        return REFUSE(td, UNAUTHENTICATED,
                      "the certificate of %s is not for the host \"%s\": connect by a name that it lists, or "
                      "have one made that lists this one",
                      name.text, address->host);
    if (verdict == X509_V_ERR_CERT_HAS_EXPIRED || verdict == X509_V_ERR_CERT_NOT_YET_VALID)
        return REFUSE(td, UNAUTHENTICATED, "the certificate of %s is out of date by this machine's clock: %s",
                      name.text, reason);
    return REFUSE(td, UNAUTHENTICATED,
                  "the certificate of %s is not trusted by %s (%s): set ca or TENSORD_CA to the daemon's "
                  "certificate, or its issuer's",
                  name.text, ca ? ca : "the system", reason);
}

static td_status explain(td_client *td, const struct address *address, const char *ca) {
    long verdict = SSL_get_verify_result(td->tls->session);
    unsigned long cause = ERR_peek_error();
    struct address_text name = address_text(address);
    if (verdict != X509_V_OK)
        return explain_distrust(td, verdict, address, ca);
    if (ERR_GET_LIB(cause) != ERR_LIB_SSL)
        return REFUSE(td, UNAVAILABLE, "%s closed the connection during the TLS handshake", name.text);
    if (ERR_GET_REASON(cause) == SSL_R_WRONG_VERSION_NUMBER)
        return REFUSE(td, PROTOCOL_ERROR, "%s does not speak TLS: it may be a tcp:// port", name.text);
    const char *reason = ERR_reason_error_string(cause);
    return REFUSE(td, PROTOCOL_ERROR, "the TLS handshake with %s failed: %s", name.text,
                  reason ? reason : "no reason given");
}

static td_status shake_hands(td_client *td, const struct address *address, const char *ca) {
    struct tls *tls = td->tls = NEW(struct tls);
    if (!tls)
        return REFUSE_MEMORY(td);
    *tls = (struct tls){.context = SSL_CTX_new(TLS_client_method()), .socket = td->socket};
    if (!tls->context)
        return REFUSE_MEMORY(td);
    TD_TRY(trust(td, tls->context, ca));
    if (!make_session(tls, address->host))
        return REFUSE_MEMORY(td);
    for (int result; (result = SSL_connect(tls->session)) != 1;) {
        int cause = SSL_get_error(tls->session, result);
        if (cause != SSL_ERROR_WANT_READ && cause != SSL_ERROR_WANT_WRITE)
            return explain(td, address, ca);
        TD_TRY(transport_wait(td, cause == SSL_ERROR_WANT_READ ? POLLIN : POLLOUT, NULL));
    }
    return TD_OK;
}

td_status tls_open(td_client *td, const struct address *address, const char *ca) {
    ERR_clear_error();
    td_status code = shake_hands(td, address, ca && *ca ? ca : NULL);
    ERR_clear_error();
    return code;
}

// No close_notify is sent: that could block, and in a forked child it would end the parent's connection.
void tls_close(td_client *td) {
    if (!td->tls)
        return;
    SSL_free(td->tls->session);
    BIO_meth_free(td->tls->sender);
    SSL_CTX_free(td->tls->context);
    memory_free(td->tls);
    td->tls = NULL;
}

static ssize_t fail_as_socket(const struct tls *tls) {
    int number = errno, cause = SSL_get_error(tls->session, 0);
    ERR_clear_error();
    if (cause == SSL_ERROR_WANT_READ || cause == SSL_ERROR_WANT_WRITE)
        errno = EAGAIN;
    else if (cause == SSL_ERROR_SYSCALL)
        errno = number == EAGAIN || number == EINTR ? EPIPE : number;
    else
        errno = cause == SSL_ERROR_ZERO_RETURN ? EPIPE : EPROTO;
    return -1;
}

ssize_t tls_read(struct tls *tls, char *bytes, size_t room) {
    size_t size;
    ERR_clear_error();
    return SSL_read_ex(tls->session, bytes, room, &size) ? (ssize_t)size : fail_as_socket(tls);
}

ssize_t tls_write(struct tls *tls, const char *bytes, size_t size) {
    ERR_clear_error();
    return SSL_write_ex(tls->session, bytes, size, &size) ? (ssize_t)size : fail_as_socket(tls);
}
