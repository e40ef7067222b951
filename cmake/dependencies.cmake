# Uses the enclosing project's Abseil, or an installed one, or else downloads
# the release that bazel/deps.bzl pins. Every other library is optional.

set(THREADS_PREFER_PTHREAD_FLAG ON)
find_package(Threads REQUIRED)

if(NOT TARGET absl::base)
  find_package(absl CONFIG QUIET)
endif()
if(NOT TARGET absl::base)
  message(STATUS "gort: no installed Abseil, so fetching it")
  include(FetchContent)
  FetchContent_Declare(absl
    URL https://github.com/abseil/abseil-cpp/releases/download/20250127.1/abseil-cpp-20250127.1.tar.gz
    URL_HASH SHA256=b396401fd29e2e679cace77867481d388c807671dc2acc602a0259eeb79b7811)
  # Abseil's types depend on the standard that it is compiled for.
  if(NOT CMAKE_CXX_STANDARD)
    set(CMAKE_CXX_STANDARD 20)
  endif()
  set(CMAKE_POSITION_INDEPENDENT_CODE ON)
  set(ABSL_PROPAGATE_CXX_STD ON)
  set(ABSL_ENABLE_INSTALL ${GORT_INSTALL})
  FetchContent_MakeAvailable(absl)
endif()

if(NOT TARGET GTest::gtest)
  find_package(GTest QUIET)
endif()

# libbacktrace usually comes with GCC, whose header folder Clang does not search
# and must not be given. So the one header gets a folder of its own.
function(gort_use_libbacktrace target)
  if(GORT_USE_LIBBACKTRACE)
    find_library(GORT_LIBBACKTRACE backtrace HINTS ${CMAKE_CXX_IMPLICIT_LINK_DIRECTORIES})
    find_file(GORT_LIBBACKTRACE_HEADER backtrace.h
      HINTS ${CMAKE_CXX_IMPLICIT_LINK_DIRECTORIES} PATH_SUFFIXES include)
  endif()
  if(GORT_USE_LIBBACKTRACE AND GORT_LIBBACKTRACE AND GORT_LIBBACKTRACE_HEADER)
    set(folder ${PROJECT_BINARY_DIR}/libbacktrace)
    configure_file(${GORT_LIBBACKTRACE_HEADER} ${folder}/backtrace.h COPYONLY)
    target_include_directories(${target} SYSTEM PRIVATE ${folder})
    target_link_options(${target} PRIVATE LINKER:--exclude-libs,libbacktrace.a)
    gort_link_found(${target} backtrace ${GORT_LIBBACKTRACE})
  else()
    message(STATUS "gort: no libbacktrace, so reports show addresses in place of files and lines")
    target_compile_definitions(${target} PRIVATE GORT_NO_LIBBACKTRACE)
  endif()
endfunction()

function(gort_use_liburing target)
  if(GORT_USE_LIBURING)
    find_library(GORT_LIBURING uring)
    find_path(GORT_LIBURING_HEADERS liburing.h)
  endif()
  if(GORT_USE_LIBURING AND GORT_LIBURING AND GORT_LIBURING_HEADERS)
    target_include_directories(${target} SYSTEM PRIVATE ${GORT_LIBURING_HEADERS})
    gort_link_found(${target} uring ${GORT_LIBURING})
  else()
    message(STATUS "gort: no liburing, so gort::os uses a thread for each file call that waits")
    target_compile_definitions(${target} PRIVATE GORT_NO_LIBURING)
  endif()
endfunction()

# Links `target` to the library `name`, found at `path`, and notes that for the
# pkg-config file. A library that the compiler finds by itself is linked by name,
# so that an installed gort outlives an upgrade of the compiler.
function(gort_link_found target name path)
  cmake_path(GET path PARENT_PATH folder)
  if(folder IN_LIST CMAKE_CXX_IMPLICIT_LINK_DIRECTORIES)
    set(path -l${name})
  endif()
  target_link_libraries(${target} PRIVATE ${path})
  set_property(TARGET ${target} APPEND PROPERTY GORT_PRIVATE_LIBS ${path})
endfunction()

function(gort_find_openssl)
  if(NOT TARGET OpenSSL::SSL)
    find_package(OpenSSL 3 QUIET)
  endif()
endfunction()

function(gort_use_openssl target)
  gort_find_openssl()
  if(TARGET OpenSSL::SSL)
    target_link_libraries(${target} PRIVATE OpenSSL::SSL OpenSSL::Crypto)
  else()
    message(STATUS "gort: no OpenSSL 3, so gort::tls cannot be built")
  endif()
endfunction()
