add_library(test_wire STATIC process.c wire.c)
target_link_libraries(test_wire PUBLIC test_processes test_json)

foreach(topic connections links lobby options sensing spares)
  add_check(daemon_${topic} SOURCES ${topic}.c USES test_wire tensord_daemon)
endforeach()

# These drive the real program.
foreach(topic bad_input http traffic)
  add_check(daemon_${topic} SOURCES ${topic}.c USES test_wire)
endforeach()
add_check(daemon_access SOURCES access.c USES test_wire tensord_daemon)
add_check(daemon_isolation SOURCES isolation.c USES test_wire)
add_check(daemon_lifetime SOURCES lifetime.c USES test_wire PkgConfig::SQLITE)
add_check(daemon_tls SOURCES tls.c USES test_wire tensord_client PkgConfig::OPENSSL)
add_dependencies(test_daemon_tls tensorctl)
add_check(daemon_datasets SOURCES datasets.c USES test_wire tensord_training)

set(example ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/configuration.ini)
extract_blocks(docs/configuration.md ini ${example})
add_check(daemon_config SOURCES config.c ${example} USES test_wire tensord_daemon)
add_check(daemon_reload SOURCES reload.c USES test_wire)
