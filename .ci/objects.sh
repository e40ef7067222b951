# Sourced after common.sh, by the steps that link gort in ways of their own. They
# reuse the objects that Bazel has compiled for the tests.

# Builds the binary $1, and prints the objects that it is linked from.
objects_of() {
  ./bazelw build --ui_event_filters=-info --show_result=0 --remote_download_all "$1" >&2
  ./bazelw aquery --ui_event_filters=-info "mnemonic(CppLink, $1)" |
    grep '^ *Inputs:' | grep -oE 'bazel-out/[^], ]*\.o\b'
}

# Makes the two archives that CMake would. $core links the core alone, with the
# tests' main function, and $gort adds libc's locks. They need Abseil after them.
make_archives() {
  objects_of //gort/internal:process_test_bin >"$work/objects"
  ar qcs "$work/libgort.a" $(grep /_objs/libc/ "$work/objects")
  ar qcs "$work/libgort-core.a" $(grep -Ev '/_objs/(libc|.*_test_bin)/' "$work/objects")
  core="$work/libgort-core.a -lgtest -pthread"
  # GCC's libbacktrace lies where the compiler finds it.
  core+=" -lbacktrace"
  gort="-Wl,-u,gort_libc_locks $work/libgort.a $core"
}

# Abseil, as shared libraries and as archives.
libdir=$(pkg-config --variable=libdir absl_base)
shared_abseil=$(echo -Wl,--push-state,--as-needed "$libdir"/libabsl_*.so -Wl,--pop-state)
static_abseil=$(echo -Wl,--start-group "$libdir"/libabsl_*.a -Wl,--end-group)

# Runs the GoogleTest program $@ on two Ps.
run_tests() {
  GOMAXPROCS=2 timeout 120 "$@" --gtest_brief=1
}
