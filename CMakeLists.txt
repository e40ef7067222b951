# Builds and installs the libraries. Tests, examples and benchmarks are built
# with Bazel. docs/installing.md lists the targets.
cmake_minimum_required(VERSION 3.24)
project(gort VERSION 0.3.0 DESCRIPTION "Go's concurrency for C++20" LANGUAGES CXX ASM)

if(NOT CMAKE_SYSTEM_NAME STREQUAL "Linux"
   OR NOT CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|amd64|AMD64|aarch64|arm64)$")
  message(FATAL_ERROR "gort runs only on Linux, on x86-64 or aarch64; "
                      "this is ${CMAKE_SYSTEM_NAME} on ${CMAKE_SYSTEM_PROCESSOR}.")
endif()

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "The kind of build" FORCE)
endif()

option(GORT_INSTALL "Install gort with the project" ${PROJECT_IS_TOP_LEVEL})
option(GORT_USE_LIBBACKTRACE "Show files and lines in reports, if there is a libbacktrace" ON)
option(GORT_USE_LIBURING "Use io_uring in gort::os, if there is a liburing" ON)

include(GNUInstallDirs)
include(cmake/dependencies.cmake)
include(cmake/library.cmake)
include(cmake/sources.cmake)

# gort::core is the whole API of gort::gort, and defines no symbol of libc's.
gort_add_library(gort-core core)
target_link_libraries(gort-core PUBLIC Threads::Threads ${CMAKE_DL_LIBS})
target_compile_features(gort-core PUBLIC cxx_std_20)
# Makes a large frame touch the guard page of a goroutine's stack, not skip it.
target_compile_options(gort-core PUBLIC $<$<COMPILE_LANGUAGE:C,CXX>:-fstack-clash-protection>)
target_include_directories(gort-core PUBLIC
  $<BUILD_INTERFACE:${PROJECT_BINARY_DIR}/include>
  $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
# gort's errno.h must come before the C library's.
target_include_directories(gort-core SYSTEM PUBLIC
  $<BUILD_INTERFACE:${PROJECT_BINARY_DIR}/include/gort/include>
  $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}/gort/include>)
gort_use_libbacktrace(gort-core)

# gort::gort adds the library of libc's locks. A program may name none of its
# symbols, and lock only inside other libraries, so the linker must be told to
# keep it. `-u` does that for an archive, but not for a shared library.
gort_add_library(gort gort)
target_link_libraries(gort PUBLIC gort-core)
if(BUILD_SHARED_LIBS)
  target_link_options(gort INTERFACE
    "LINKER:--push-state,--no-as-needed,$<TARGET_FILE:gort::gort>,--pop-state")
else()
  target_link_libraries(gort INTERFACE -Wl,-u,gort_libc_locks)
endif()

gort_add_library(gort-os os OPTIONAL)
target_link_libraries(gort-os PUBLIC gort)
gort_use_liburing(gort-os)

# An installation holds gort::tls only if OpenSSL is there. Inside another
# project the target always exists, and OpenSSL is looked for last, so that
# gort's search cannot decide which OpenSSL the project's own search finds.
if(GORT_INSTALL)
  gort_find_openssl()
endif()
if(GORT_INSTALL AND NOT TARGET OpenSSL::SSL)
  message(STATUS "gort: no OpenSSL 3, so no gort::tls")
else()
  gort_add_library(gort-tls tls OPTIONAL)
  target_link_libraries(gort-tls PUBLIC gort)
  if(GORT_INSTALL)
    gort_use_openssl(gort-tls)
  else()
    cmake_language(DEFER DIRECTORY ${CMAKE_SOURCE_DIR} CALL gort_use_openssl gort-tls)
  endif()
endif()

if(TARGET GTest::gtest)
  gort_add_library(gort-testing testing OPTIONAL)
  target_link_libraries(gort-testing PUBLIC gort GTest::gtest)
else()
  message(STATUS "gort: no GoogleTest, so no gort::testing")
endif()

if(GORT_INSTALL)
  include(cmake/install.cmake)
endif()
