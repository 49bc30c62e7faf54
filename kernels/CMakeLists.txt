add_layer(kernels
  SOURCES backend.c
  USES tensord_graph ${CMAKE_DL_LIBS})

add_subdirectory(cpu)
if(TENSORD_CUDA)
  add_subdirectory(cuda)
endif()
