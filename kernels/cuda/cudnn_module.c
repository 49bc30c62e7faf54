// Finds the module that holds all use of cuDNN. It lies beside this one, if it was built.
#include "base/log.h"
#include "kernels/cuda/library.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>

static const char module_name[] = "libtensord-cudnn.so";

// The path is explicit because a sanitizer's dlopen does not search the run path.
status cudnn_open(const struct gpu *gpu, struct library **opened, struct error *error) {
    Dl_info own;
    char path[PATH_MAX];
    dladdr(module_name, &own);
    int folder = (int)(basename(own.dli_fname) - own.dli_fname);
    (void)snprintf(path, sizeof path, "%.*s%s", folder, own.dli_fname, module_name);
    void *module = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    library_open *open = module ? dlsym(module, "tensord_cudnn_open") : NULL;
    if (open)
        return open(gpu, opened, error);
    log_info("without cuDNN, convolution and attention are slower: %s", dlerror());
    return STATUS_OK;
}
