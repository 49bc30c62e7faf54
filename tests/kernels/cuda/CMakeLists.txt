if(NOT TARGET tensord-cuda)
  return()
endif()

add_check(cuda_compiler SOURCES compiler.c USES kernel_trials tensord_cuda_compiler)
add_check(cuda_disk_cache SOURCES disk_cache.c USES tensord_cuda_compiler)

add_executable(test_cuda_device device.c)
target_link_libraries(test_cuda_device PRIVATE kernel_trials)
add_dependencies(test_cuda_device tensord-cuda)
add_test(NAME cuda_device COMMAND test_cuda_device cuda:0)
set_tests_properties(cuda_device PROPERTIES SKIP_RETURN_CODE 77 LABELS cuda)
