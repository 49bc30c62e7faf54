// SHA-256 from libcrypto.
#include "training/store/digest.h"

#include <openssl/evp.h>
#include <string.h>

static const char digits[] = "0123456789abcdef";

void hasher_add(struct hasher *hasher, const void *bytes, int64_t size) {
    if (!hasher->context && !hasher->failed) {
        hasher->context = EVP_MD_CTX_new();
        hasher->failed = !hasher->context || !EVP_DigestInit_ex(hasher->context, EVP_sha256(), NULL);
    }
    hasher->failed = hasher->failed || !EVP_DigestUpdate(hasher->context, bytes, (size_t)size);
}

void hasher_free(struct hasher *hasher) {
    EVP_MD_CTX_free(hasher->context);
    *hasher = (struct hasher){0};
}

status hasher_finish(struct hasher *hasher, struct digest *digest, struct error *error) {
    unsigned char bytes[DIGEST_DIGITS / 2];
    hasher_add(hasher, "", 0);
    bool finished = !hasher->failed && EVP_DigestFinal_ex(hasher->context, bytes, NULL);
    hasher_free(hasher);
    if (!finished)
        return FAIL_MEMORY(error);
    for (int i = 0; i < DIGEST_DIGITS; i++)
        digest->text[i] = digits[i % 2 ? bytes[i / 2] & 15 : bytes[i / 2] >> 4];
    digest->text[DIGEST_DIGITS] = '\0';
    return STATUS_OK;
}

status digest_of(const void *bytes, int64_t size, struct digest *digest, struct error *error) {
    struct hasher hasher = {0};
    hasher_add(&hasher, bytes, size);
    return hasher_finish(&hasher, digest, error);
}

bool digest_from_text(const char *text, struct digest *digest) {
    if (strspn(text, digits) != DIGEST_DIGITS || text[DIGEST_DIGITS])
        return false;
    memcpy(digest->text, text, sizeof digest->text);
    return true;
}
