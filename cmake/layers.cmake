# add_layer(NAME SOURCES ... USES ...) makes the current folder a library, tensord_NAME.
#
# The source root is on no include path. Each layer publishes a folder that holds only a link to
# itself, so "graph/graph.h" is found only by targets that use the graph layer, directly or not.
function(add_layer name)
  cmake_parse_arguments(LAYER "" "" "SOURCES;USES" ${ARGN})
  set(headers ${PROJECT_BINARY_DIR}/layers/${name})
  file(MAKE_DIRECTORY ${headers})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR} ${headers}/${name} SYMBOLIC)

  add_library(tensord_${name} STATIC ${LAYER_SOURCES})
  target_include_directories(tensord_${name} PUBLIC ${headers})
  target_link_libraries(tensord_${name} PUBLIC ${LAYER_USES})
endfunction()
