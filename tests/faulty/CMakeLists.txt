# The daemon, with backends that fail when a plan asks them to. The linker puts them in the real ones' place.
add_executable(tensord-faulty backend.c ${PROJECT_SOURCE_DIR}/daemon/main.c)
target_link_libraries(tensord-faulty PRIVATE tensord_daemon)
target_link_options(tensord-faulty PRIVATE LINKER:--wrap=backend_find,--wrap=device_collect)
if(TARGET tensord-cuda)
  add_dependencies(tensord-faulty tensord-cuda)
endif()
