# All use of cuDNN is a module of its own, so that the CUDA backend loads without it.
find_path(CUDNN_INCLUDE_DIR cudnn.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
find_library(CUDNN_LIBRARY cudnn HINTS ${CUDAToolkit_LIBRARY_DIR})
if(NOT CUDNN_INCLUDE_DIR OR NOT CUDNN_LIBRARY)
  message(STATUS "No cuDNN: convolution and attention on a GPU are composed from matmuls")
  return()
endif()

add_library(tensord-cudnn MODULE convolution.c descriptors.c engine.c library.c)
target_include_directories(tensord-cudnn PRIVATE
  $<TARGET_PROPERTY:tensord_kernels,INTERFACE_INCLUDE_DIRECTORIES>)
target_include_directories(tensord-cudnn SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS} ${CUDNN_INCLUDE_DIR})
target_link_libraries(tensord-cudnn PRIVATE tensord_base ${CUDNN_LIBRARY})
target_link_options(tensord-cudnn PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
set_target_properties(tensord-cudnn PROPERTIES LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
add_dependencies(tensord-cuda tensord-cudnn)

# scripts/setup puts NVIDIA's nvidia-cudnn-frontend package in .venv.
file(GLOB package_folders ${PROJECT_SOURCE_DIR}/.venv/lib/python*/site-packages/include)
find_path(CUDNN_FRONTEND_INCLUDE_DIR cudnn_frontend.h HINTS ${package_folders})
if(NOT CUDNN_FRONTEND_INCLUDE_DIR)
  message(STATUS "No cudnn_frontend.h: attention on a GPU is composed from matmuls")
  return()
endif()

target_sources(tensord-cudnn PRIVATE attention.c frontend.cpp)
target_compile_definitions(tensord-cudnn PRIVATE TENSORD_CUDNN_FRONTEND CUDNN_FRONTEND_SKIP_JSON_LIB)
target_compile_features(tensord-cudnn PRIVATE cxx_std_17)
target_include_directories(tensord-cudnn SYSTEM PRIVATE ${CUDNN_FRONTEND_INCLUDE_DIR})
target_link_libraries(tensord-cudnn PRIVATE CUDA::cudart CUDA::nvrtc CUDA::cuda_driver)
# Optimising the frontend takes minutes, and what it does at each launch is recorded once in a CUDA graph.
set_source_files_properties(frontend.cpp PROPERTIES COMPILE_OPTIONS "-O0;-g0")
