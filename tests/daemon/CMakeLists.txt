add_library(test_wire STATIC process.c wire.c)
target_link_libraries(test_wire PUBLIC test_processes tensord_protocol PkgConfig::JANSSON)

foreach(topic connections options)
  add_check(daemon_${topic} SOURCES ${topic}.c USES test_wire tensord_daemon)
endforeach()

# These drive the real program.
foreach(topic bad_input http lifetime traffic)
  add_check(daemon_${topic} SOURCES ${topic}.c USES test_wire)
endforeach()
add_check(daemon_datasets SOURCES datasets.c USES test_wire tensord_training)
