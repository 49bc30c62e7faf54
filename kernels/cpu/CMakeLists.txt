pkg_check_modules(OPENBLAS REQUIRED IMPORTED_TARGET openblas)
# The static library is a thin interface to the LAPACK within OpenBLAS. The shared one brings another LAPACK.
find_library(LAPACKE_LIBRARY NAMES liblapacke.a lapacke REQUIRED)

target_sources(tensord_kernels PRIVATE
  compact.c device.c executable.c links.c matmul.c pool.c scan.c scatter.c selection.c sort.c loops/select.c
  attention.c combiner.c convolution.c depthwise.c direct.c max_pool.c qr.c quantized_matmul.c unfold.c
  fused/interpreter.c fused/launch.c fused/lower.c fused/move.c fused/registers.c fused/streams.c
  fused/tiling.c)
target_link_libraries(tensord_kernels PRIVATE ${LAPACKE_LIBRARY} PkgConfig::OPENBLAS mvec)

set_source_files_properties(fused/interpreter.c fused/move.c combiner.c depthwise.c links.c max_pool.c quantized_matmul.c scatter.c unfold.c
  TARGET_DIRECTORY tensord_kernels
  PROPERTIES COMPILE_OPTIONS ${OPTIMISE_LOOPS})

set_source_files_properties(scan.c selection.c sort.c TARGET_DIRECTORY tensord_kernels
  PROPERTIES COMPILE_OPTIONS "${OPTIMISE_LOOPS};-fno-strict-aliasing")

# glibc tests for AVX512VL with `1 << 31`, which would stop UBSan on every processor that has AVX-512.
set_source_files_properties(loops/select.c TARGET_DIRECTORY tensord_kernels
  PROPERTIES COMPILE_OPTIONS -fno-sanitize=shift-base)

# None of these lets the compiler change a value. Contraction would, and GCC's default allows it.
set(vectorise ${OPTIMISE_LOOPS} -fopenmp-simd -ffp-contract=off -fno-math-errno -fno-trapping-math -fwrapv
              -fno-strict-aliasing)

# These stand in for BLAS, and like it they fuse multiplies with adds and are too hot for a sanitizer.
set(matrix_loops loops/matrix_float32.c loops/matrix_float64.c loops/quantized.c)
set_source_files_properties(${matrix_loops} PROPERTIES
  COMPILE_OPTIONS "-O3;-ffp-contract=fast;-fno-wrapv;-fno-sanitize=all")

# The loops are compiled once for each instruction set, and loops/select.c picks among them.
set(sse2_flags "")
set(avx2_flags -mavx2 -mfma -mf16c -mtune=skylake)
set(avx512_flags ${avx2_flags} -mavx512f -mavx512bw -mavx512dq -mavx512vl -mtune=icelake-server
                 -mprefer-vector-width=512)
foreach(level sse2 avx2 avx512)
  set(target tensord_loops_${level})
  add_library(${target} OBJECT loops/convert.c loops/fold.c loops/pairs.c loops/pointwise.c
    loops/random.c loops/softmax.c ${matrix_loops})
  target_compile_definitions(${target} PRIVATE LEVEL=${level})
  target_compile_options(${target} PRIVATE ${vectorise} ${${level}_flags} -g1)
  target_include_directories(${target} PRIVATE $<TARGET_PROPERTY:tensord_kernels,INCLUDE_DIRECTORIES>)
  target_sources(tensord_kernels PRIVATE $<TARGET_OBJECTS:${target}>)
endforeach()
