# Installs the libraries, with files for find_package and for pkg-config. The
# installed tree can be moved.

include(CMakePackageConfigHelpers)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/gort)

# Installs `target`. The other arguments go in its pkg-config file. USES are the
# packages that only its own code needs.
function(gort_install target)
  cmake_parse_arguments(PARSE_ARGV 1 pc "" "DESCRIPTION;CFLAGS;LIBS" "REQUIRES;USES")
  set_property(TARGET ${target} APPEND PROPERTY INSTALL_RPATH $ORIGIN)
  install(TARGETS ${target} EXPORT ${target}-targets)
  install(EXPORT ${target}-targets NAMESPACE gort:: DESTINATION ${package_dir})

  get_property(name TARGET ${target} PROPERTY EXPORT_NAME)
  list(TRANSFORM GORT_${name}_ABSEIL PREPEND absl_ OUTPUT_VARIABLE abseil)
  list(APPEND pc_REQUIRES ${abseil})
  # An archive does not record what it needs, so its users must link that too.
  if(NOT BUILD_SHARED_LIBS)
    get_property(private_libs TARGET ${target} PROPERTY GORT_PRIVATE_LIBS)
    list(APPEND pc_LIBS ${private_libs})
    list(APPEND pc_REQUIRES ${pc_USES})
  endif()
  list(JOIN pc_LIBS " " pc_LIBS)
  list(JOIN pc_REQUIRES ", " pc_REQUIRES)
  file(RELATIVE_PATH pc_INCLUDEDIR ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
  configure_file(cmake/gort.pc.in ${target}.pc @ONLY)
  install(FILES ${PROJECT_BINARY_DIR}/${target}.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endfunction()

# CMakeLists.txt says why the linker must be told to keep libc's locks.
if(BUILD_SHARED_LIBS)
  set(keep_locks "-Wl,--push-state,--no-as-needed,\${libdir}/libgort.so,--pop-state")
else()
  set(keep_locks -Wl,-u,gort_libc_locks)
endif()

# The flags hold no -std, which would override a later standard of the user's.
gort_install(gort-core
  DESCRIPTION "${PROJECT_DESCRIPTION}, defining no symbol of libc's"
  CFLAGS "-fstack-clash-protection -isystem \${includedir}/gort/include")
gort_install(gort
  DESCRIPTION ${PROJECT_DESCRIPTION}
  LIBS ${keep_locks}
  REQUIRES "gort-core = ${PROJECT_VERSION}")
gort_install(gort-os
  DESCRIPTION "Files and child processes for gort"
  REQUIRES "gort = ${PROJECT_VERSION}")
if(TARGET gort-tls)
  gort_install(gort-tls
    DESCRIPTION "TLS for gort"
    REQUIRES "gort = ${PROJECT_VERSION}"
    USES "libssl >= 3" libcrypto)
endif()
if(TARGET gort-testing)
  gort_install(gort-testing
    DESCRIPTION "Virtual time and schedule exploration for tests that use gort"
    REQUIRES "gort = ${PROJECT_VERSION}" gtest)
endif()

install(FILES debug/gort_gdb.py DESTINATION ${CMAKE_INSTALL_DATADIR}/gort)

write_basic_package_version_file(gort-config-version.cmake COMPATIBILITY SameMinorVersion)
install(FILES cmake/gort-config.cmake ${PROJECT_BINARY_DIR}/gort-config-version.cmake
  DESTINATION ${package_dir})
