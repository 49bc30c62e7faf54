pkg_check_modules(LIBUV REQUIRED IMPORTED_TARGET GLOBAL libuv)
pkg_check_modules(MICROHTTPD REQUIRED IMPORTED_TARGET GLOBAL libmicrohttpd)

add_layer(daemon
  SOURCES folders.c options.c
          net/connections.c net/http.c net/listener.c net/stream.c
  USES tensord_protocol PkgConfig::LIBUV PkgConfig::MICROHTTPD)

if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/service.c)
  add_executable(tensord main.c)
  target_link_libraries(tensord PRIVATE tensord_daemon)
endif()
