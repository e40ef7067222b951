# find_package(gort) defines gort::gort, gort::core and gort::os. It also defines
# gort::tls and gort::testing if gort was built with them, and OpenSSL or
# GoogleTest is at hand. `COMPONENTS tls testing` insists on those.

include(CMakeFindDependencyMacro)
find_dependency(Threads)
if(NOT TARGET absl::base)
  find_dependency(absl CONFIG)
endif()
include(${CMAKE_CURRENT_LIST_DIR}/gort-core-targets.cmake)
include(${CMAKE_CURRENT_LIST_DIR}/gort-targets.cmake)
include(${CMAKE_CURRENT_LIST_DIR}/gort-os-targets.cmake)

function(gort_find_openssl)
  if(NOT TARGET OpenSSL::SSL)
    find_package(OpenSSL 3 QUIET)
  endif()
endfunction()

# Unless gort::tls was asked for, OpenSSL is looked for last, so that gort's
# search cannot decide which OpenSSL the project's own search finds.
if(NOT tls IN_LIST gort_FIND_COMPONENTS)
  include(${CMAKE_CURRENT_LIST_DIR}/gort-tls-targets.cmake OPTIONAL)
  cmake_language(DEFER CALL gort_find_openssl)
else()
  gort_find_openssl()
  if(TARGET OpenSSL::SSL)
    include(${CMAKE_CURRENT_LIST_DIR}/gort-tls-targets.cmake OPTIONAL)
  endif()
endif()

if(NOT TARGET GTest::gtest)
  find_package(GTest QUIET)
endif()
if(TARGET GTest::gtest)
  include(${CMAKE_CURRENT_LIST_DIR}/gort-testing-targets.cmake OPTIONAL)
endif()

foreach(gort_component IN LISTS gort_FIND_COMPONENTS)
  if(TARGET gort::${gort_component})
    set(gort_${gort_component}_FOUND TRUE)
  elseif(gort_FIND_REQUIRED_${gort_component})
    set(gort_FOUND FALSE)
    string(CONCAT gort_NOT_FOUND_MESSAGE "There is no gort::${gort_component}. The components "
      "are `core`, `os`, `tls`, which needs OpenSSL 3, and `testing`, which needs GoogleTest. "
      "Those libraries must be there both when gort is built and now.")
  endif()
endforeach()
