add_library(test_graphs STATIC graphs.c)
target_include_directories(test_graphs PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(test_graphs PUBLIC test_main tensord_graph)

foreach(topic building loops orienting planning traffic)
  add_check(graph_${topic} SOURCES ${topic}.c USES test_graphs)
endforeach()
add_check(graph_recomputing SOURCES recomputing.c USES test_graphs kernel_trials)
add_check(graph_rederiving SOURCES rederiving.c USES test_graphs kernel_trials)
