// The settings of glibc's malloc, and its two ways of trimming.
#include "base/heap.h"

#include "base/sizes.h"

#include <malloc.h>
#include <pthread.h>

enum {
    MAPPED_BYTES = 16 * MIB,   // A larger block has a mapping of its own.
    KEPT_BYTES = 32 * MIB,     // Free at the end of a heap.
    TRIMMING_BYTES = 64 * KIB, // Freeing a smaller block never shortens a heap.
};

static pthread_mutex_t settings_lock = PTHREAD_MUTEX_INITIALIZER;

void heap_configure(void) {
    mallopt(M_MMAP_THRESHOLD, MAPPED_BYTES);
    mallopt(M_TRIM_THRESHOLD, KEPT_BYTES);
}

void heap_trim_all(void) {
    malloc_trim(0);
}

void heap_trim_own(void) {
    void *volatile block = malloc(TRIMMING_BYTES); // Or the compiler would drop the pair.
    pthread_mutex_lock(&settings_lock);
    mallopt(M_TRIM_THRESHOLD, 0);
    free(block);
    heap_configure();
    pthread_mutex_unlock(&settings_lock);
}
