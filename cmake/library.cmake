# Adds the library `target`, also known as gort::<name>, from the lists that
# sources.cmake has for `name`. Inside another project, one that is OPTIONAL is
# built only if something links it.
function(gort_add_library target name)
  cmake_parse_arguments(PARSE_ARGV 2 arg OPTIONAL "" "")
  add_library(${target} ${GORT_${name}_SOURCES})
  add_library(gort::${name} ALIAS ${target})
  list(TRANSFORM GORT_${name}_ABSEIL PREPEND absl:: OUTPUT_VARIABLE abseil)
  target_link_libraries(${target} PUBLIC ${abseil})
  if(arg_OPTIONAL AND NOT GORT_INSTALL)
    set_target_properties(${target} PROPERTIES EXCLUDE_FROM_ALL ON)
  endif()
  if(PROJECT_IS_TOP_LEVEL)
    target_compile_options(${target} PRIVATE -Wall -Wextra -Wpedantic)
  endif()
  set_target_properties(${target} PROPERTIES
    EXPORT_NAME ${name}
    VERSION ${PROJECT_VERSION}
    SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR}
    # Shared objects must find the one runtime, whatever the project hides.
    CXX_VISIBILITY_PRESET default)

  # chan/chan.h is included as gort/chan/chan.h, and gort/gort.h as itself.
  foreach(header IN LISTS GORT_${name}_HEADERS)
    string(REGEX REPLACE "^(gort/)?(.+)$" "gort/\\2" path ${header})
    cmake_path(GET path PARENT_PATH directory)
    file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/include/${directory})
    file(CREATE_LINK ${PROJECT_SOURCE_DIR}/${header} ${PROJECT_BINARY_DIR}/include/${path} SYMBOLIC)
    if(GORT_INSTALL)
      install(FILES ${header} DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/${directory})
    endif()
  endforeach()
endfunction()
