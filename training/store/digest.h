// SHA-256, in lower-case hex.
#pragma once

#include "base/error.h"

#include <openssl/types.h>
#include <stdint.h>

enum { DIGEST_DIGITS = 64 };

struct digest {
    char text[DIGEST_DIGITS + 1];
};

// All zeros is one that has seen nothing. A failure is kept for hasher_finish.
struct hasher {
    EVP_MD_CTX *context;
    bool failed;
};

void hasher_add(struct hasher *hasher, const void *bytes, int64_t size);

// Both make it all zeros again.
status hasher_finish(struct hasher *hasher, struct digest *digest, struct error *error);
void hasher_free(struct hasher *hasher);

status digest_of(const void *bytes, int64_t size, struct digest *digest, struct error *error);

// False unless the text is the digits of one.
bool digest_from_text(const char *text, struct digest *digest);
