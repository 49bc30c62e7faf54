pkg_search_module(MSGPACK REQUIRED IMPORTED_TARGET GLOBAL msgpack-c msgpack)

add_layer(protocol
  SOURCES address.c frame.c priority.c reader.c tf32.c writer.c
  USES tensord_base PkgConfig::MSGPACK)
