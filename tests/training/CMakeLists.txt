add_library(test_state_folder STATIC folder.c rows.c samples.c ../support/process.c)
target_link_libraries(test_state_folder PUBLIC test_main tensord_training)

foreach(topic catalog datasets full_disk safetensors)
  add_check(store_${topic} SOURCES ${topic}.c USES test_state_folder)
endforeach()
# Only a process with one thread can enter a user namespace, and OpenBLAS starts more when it is loaded.
set_tests_properties(store_full_disk PROPERTIES SKIP_RETURN_CODE 77 ENVIRONMENT OPENBLAS_NUM_THREADS=1)
add_check(feeder SOURCES feeder.c USES test_state_folder ON_DEVICES)
add_check(lineup SOURCES lineup.c USES tensord_training)
