# Adds the library `target`, also known as gort::<EXPORT_NAME>. ABSEIL lists
# Abseil's targets, without their namespace.
function(gort_add_library target)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" EXPORT_NAME "SOURCES;HEADERS;ABSEIL")
  add_library(${target} ${arg_SOURCES})
  add_library(gort::${arg_EXPORT_NAME} ALIAS ${target})
  list(TRANSFORM arg_ABSEIL PREPEND absl::)
  target_link_libraries(${target} PUBLIC ${arg_ABSEIL})
  if(PROJECT_IS_TOP_LEVEL)
    target_compile_options(${target} PRIVATE -Wall -Wextra -Wpedantic)
  endif()
  set_target_properties(${target} PROPERTIES
    EXPORT_NAME ${arg_EXPORT_NAME}
    VERSION ${PROJECT_VERSION}
    SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR}
    # Shared objects must find the one runtime, whatever the project hides.
    CXX_VISIBILITY_PRESET default)

  # chan/chan.h is included as gort/chan/chan.h, and gort/gort.h as itself.
  foreach(header IN LISTS arg_HEADERS)
    string(REGEX REPLACE "^(gort/)?(.+)$" "gort/\\2" name ${header})
    cmake_path(GET name PARENT_PATH directory)
    file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/include/${directory})
    file(CREATE_LINK ${PROJECT_SOURCE_DIR}/${header} ${PROJECT_BINARY_DIR}/include/${name} SYMBOLIC)
    if(GORT_INSTALL)
      install(FILES ${header} DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/${directory})
    endif()
  endforeach()
endfunction()
