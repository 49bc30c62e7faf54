cmake_minimum_required(VERSION 3.25)
project(tensord VERSION 1.0.0 LANGUAGES C CXX)

option(TENSORD_CUDA "Build the CUDA backend when the toolkit is found" ON)
option(TENSORD_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(TENSORD_WERROR "Treat warnings as errors" OFF)
set(TENSORD_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined or thread")

include(cmake/settings.cmake)
include(cmake/layers.cmake)

foreach(folder base protocol graph kernels scheduler training daemon client examples bench)
  add_subdirectory(${folder})
endforeach()

if(TENSORD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
