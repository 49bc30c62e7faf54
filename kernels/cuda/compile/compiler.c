// Puts the prelude before a source, and compiles that or finds it on disk.
#include "kernels/cuda/compile/compiler.h"

#include "kernels/cuda/generate/grid.h"
#include "kernels/cuda/generate/texts.h"

#include <nvrtc.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>

static const char definitions[] = "typedef signed char int8_t;\n"
                                  "typedef unsigned char uint8_t;\n"
                                  "typedef short int16_t;\n"
                                  "typedef unsigned short uint16_t;\n"
                                  "typedef int int32_t;\n"
                                  "typedef unsigned uint32_t;\n"
                                  "typedef long long int64_t;\n"
                                  "typedef unsigned long long uint64_t;\n"
                                  "#define FUNCTION static __device__ __forceinline__\n"
                                  "#define SCALAR_FUNCTION FUNCTION\n"
                                  "#define NONE 0\n";

// The first operand has a type of its own for the sake of `where`.
static const char *const formulas[] = {
#define POINTWISE(name, arity, typing, floating, integer, ...)                            \
    "template <class T, class A>\n"                                                       \
    "FUNCTION auto floating_" #name "(A a, T b = 0, T c = 0) { return " #floating "; }\n" \
    "template <class T, class U, class A>\n"                                              \
    "FUNCTION auto integer_" #name "(A a, T b = 0, T c = 0) { return " #integer "; }\n",
#include "graph/ops/pointwise_table.h"
#undef POINTWISE
};

// The first line names all else that the machine code depends on, so the text is its own cache key.
static void write_program(const char *source, const char *const *options, int option_count,
                          struct text *program) {
    int major = 0, minor = 0;
    nvrtcVersion(&major, &minor);
    text_print(program, "// NVRTC %d.%d", major, minor);
    for (int i = 0; i < option_count; i++)
        text_print(program, " %s", options[i]);
    text_print(program, "\n%sconstexpr int BLOCK_THREADS = %d, ERROR_RECORD_ENTRIES = %d;\n%s", definitions,
               BLOCK_THREADS, ERROR_RECORD_ENTRIES, scalar_math_text);
    for (int i = 0; i < COUNT_OF(formulas); i++)
        text_append(program, formulas[i], strlen(formulas[i]));
    text_print(program, "%s%s", prelude_text, source);
}

typedef nvrtcResult get_size(nvrtcProgram program, size_t *size);
typedef nvrtcResult get_bytes(nvrtcProgram program, char *bytes);

static bool fetch(nvrtcProgram program, get_size *size_of, get_bytes *bytes_of, struct text *text) {
    size_t size = 0;
    char *bytes = size_of(program, &size) == NVRTC_SUCCESS ? memory_allocate(size) : NULL;
    bool fetched = bytes && bytes_of(program, bytes) == NVRTC_SUCCESS;
    if (fetched)
        text_append(text, bytes, size);
    memory_free(bytes);
    return fetched && !text->failed;
}

static status explain(nvrtcProgram program, nvrtcResult result, struct error *error) {
    struct text log = {0};
    bool logged = program && fetch(program, nvrtcGetProgramLogSize, nvrtcGetProgramLog, &log);
    error_set(error, result == NVRTC_ERROR_OUT_OF_MEMORY ? STATUS_OUT_OF_MEMORY : STATUS_INTERNAL,
              "compiling a kernel failed with %s: %s", nvrtcGetErrorString(result), logged ? log.bytes : "");
    text_free(&log);
    return error->code;
}

static status run_nvrtc(const char *text, const char *const *options, int option_count, struct text *cubin,
                        struct error *error) {
    nvrtcProgram program = NULL;
    nvrtcResult compiled = nvrtcCreateProgram(&program, text, "kernel.cu", 0, NULL, NULL);
    if (compiled == NVRTC_SUCCESS)
        compiled = nvrtcCompileProgram(program, option_count, options);
    status result = STATUS_OK;
    if (compiled != NVRTC_SUCCESS)
        result = explain(program, compiled, error);
    else if (!fetch(program, nvrtcGetCUBINSize, nvrtcGetCUBIN, cubin))
        result = FAIL_MEMORY(error);
    nvrtcDestroyProgram(&program);
    return result;
}

status compile_source(const char *source, int architecture, struct disk_cache *cache, struct text *cubin,
                      struct error *error) {
    char target[48];
    snprintf(target, sizeof target, "--gpu-architecture=sm_%d", architecture);
    // Without contraction into multiply-adds, a fused kernel rounds as its ops would one by one.
    const char *const options[] = {target,      "--fmad=false", "--std=c++17",
                                   "--minimal", "--no-cache",   "--disable-warnings"};
    struct text program = {0};
    write_program(source, options, COUNT_OF(options), &program);
    status result = program.failed ? FAIL_MEMORY(error) : STATUS_OK;
    if (result == STATUS_OK && !(cache && disk_cache_read(cache, &program, cubin))) {
        result = run_nvrtc(program.bytes, options, COUNT_OF(options), cubin, error);
        if (result == STATUS_OK && cache)
            disk_cache_write(cache, &program, cubin);
    }
    text_free(&program);
    return result;
}

// It puts the handlers back itself, but without their masks.
status compiler_start(int architecture, struct error *error) {
    static const int taken[] = {SIGINT, SIGTERM};
    struct sigaction actions[COUNT_OF(taken)];
    for (int i = 0; i < COUNT_OF(taken); i++)
        sigaction(taken[i], NULL, &actions[i]);
    struct text cubin = {0};
    status result = compile_source("", architecture, NULL, &cubin, error);
    text_free(&cubin);
    for (int i = 0; i < COUNT_OF(taken); i++)
        sigaction(taken[i], &actions[i], NULL);
    return result;
}
