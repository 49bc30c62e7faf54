file(GLOB families CONFIGURE_DEPENDS ops/*.c)

add_layer(graph
  SOURCES arguments.c autodiff.c formula.c graph.c op.c primitives.c signature.c source.c views.c ${families}
  USES tensord_protocol)

add_executable(list-ops list_ops.c)
target_link_libraries(list-ops PRIVATE tensord_graph)
