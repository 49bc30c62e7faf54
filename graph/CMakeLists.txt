add_layer(graph
  SOURCES plan/empty.c
  USES tensord_protocol)
