pkg_check_modules(JANSSON REQUIRED IMPORTED_TARGET jansson)

add_library(test_wire STATIC wire.c)
target_link_libraries(test_wire PUBLIC test_main tensord_protocol PkgConfig::JANSSON)

add_check(daemon_connections SOURCES connections.c USES test_wire tensord_daemon)
add_check(daemon_options SOURCES options.c USES test_wire tensord_daemon)
