# Builds and installs the libraries, gort::gort and gort::testing. Tests,
# examples and benchmarks are built with Bazel. See docs/installing.md.
cmake_minimum_required(VERSION 3.24)
project(gort VERSION 0.2.0 DESCRIPTION "Go's concurrency for C++20" LANGUAGES CXX ASM)

if(NOT CMAKE_SYSTEM_NAME STREQUAL "Linux"
   OR NOT CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|amd64|AMD64|aarch64|arm64)$")
  message(FATAL_ERROR "gort runs only on Linux, on x86-64 or aarch64; "
                      "this is ${CMAKE_SYSTEM_NAME} on ${CMAKE_SYSTEM_PROCESSOR}.")
endif()

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "The kind of build" FORCE)
endif()

option(GORT_INSTALL "Install gort with the project" ${PROJECT_IS_TOP_LEVEL})

include(GNUInstallDirs)
include(cmake/dependencies.cmake)
include(cmake/library.cmake)
include(cmake/sources.cmake)

gort_add_library(gort EXPORT_NAME gort
  SOURCES ${GORT_SOURCES} HEADERS ${GORT_HEADERS} ABSEIL ${GORT_ABSEIL})
target_link_libraries(gort PUBLIC Threads::Threads ${CMAKE_DL_LIBS})
target_compile_features(gort PUBLIC cxx_std_20)
# Makes a large frame touch the guard page of a goroutine's stack, not skip it.
target_compile_options(gort PUBLIC $<$<COMPILE_LANGUAGE:C,CXX>:-fstack-clash-protection>)
target_include_directories(gort PUBLIC
  $<BUILD_INTERFACE:${PROJECT_BINARY_DIR}/include>
  $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
# gort's errno.h must come before the C library's.
target_include_directories(gort SYSTEM PUBLIC
  $<BUILD_INTERFACE:${PROJECT_BINARY_DIR}/include/gort/include>
  $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}/gort/include>)

if(TARGET GTest::gtest)
  gort_add_library(gort-testing EXPORT_NAME testing
    SOURCES ${GORT_TESTING_SOURCES} HEADERS ${GORT_TESTING_HEADERS}
    ABSEIL ${GORT_TESTING_ABSEIL})
  target_link_libraries(gort-testing PUBLIC gort GTest::gtest)
  if(NOT GORT_INSTALL)
    set_target_properties(gort-testing PROPERTIES EXCLUDE_FROM_ALL ON)
  endif()
else()
  message(STATUS "gort: no GoogleTest, so no gort::testing")
endif()

if(GORT_INSTALL)
  include(cmake/install.cmake)
endif()
