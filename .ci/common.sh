# Sourced by the steps that build outside the checkout. Leaves the shell in
# $root, with a directory $work that is removed at exit.
set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
work=$(mktemp -d)
cd "$root"

clean_up() {
  # Expunging also stops the consumer's Bazel server.
  if [[ -e $work/consumer/.bazelrc ]]; then consumer_bazel clean --expunge 2>/dev/null; fi
  rm -rf "$work"
}
trap clean_up EXIT

fail() {
  echo "FAILED: $*" >&2
  exit 1
}

# Commits the working tree to a new repository, and makes a release of that in
# $work/release. Sets $gort_url, $gort_commit, $gort_version and $gort_archive.
# Copies the consumer project, with the README's program, to $work/consumer.
set_up_consumer() {
  tools/ensure debian git openssl
  git init --quiet --initial-branch=main "$work/gort"
  local in_snapshot=(env GIT_DIR="$work/gort/.git" GIT_WORK_TREE="$root")
  "${in_snapshot[@]}" git add --all
  "${in_snapshot[@]}" git -c user.name=CI -c user.email=ci@localhost commit --quiet --message=Snapshot
  gort_url=file://$work/gort
  gort_commit=$("${in_snapshot[@]}" git rev-parse HEAD)
  gort_archive=$("${in_snapshot[@]}" tools/release example/gort "$work/release")
  gort_version=${gort_archive##*/gort-} gort_version=${gort_version%.tar.gz}
  cp -r .ci/consumer "$work/consumer"
  sed -n '/^```cpp$/,/^```$/{/^```$/q;/^```/!p}' README.md >"$work/consumer/readme.cc"
}

consumer_bazel() {
  (cd "$work/consumer" && "$root/bazelw" "$@")
}

# Gives the consumer its .bazelrc, in which --config=bzlmod finds gort in the
# release's registry, and stand-ins for the other modules.
set_up_bazel() {
  tools/ensure debian pkg-config libabsl-dev
  : >"$work/consumer/WORKSPACE"
  # The first line is all that a consumer needs; the last two save compiling.
  printf '%s\n' 'build --cxxopt=-std=c++20' \
    'build --copt=-Wall --copt=-Wextra --copt=-Werror --test_output=errors' \
    'build --incompatible_strict_action_env' \
    "build --repo_env=CC=$(.ci/precompiled/install gcc) --strategy=CppCompile=local" \
    >"$work/consumer/.bazelrc"
  # bazelw links only as much of Abseil as the objects use, which misses what
  # gort's shared objects use.
  printf 'build --linkopt=-Wl,--push-state,--no-as-needed,%s,--pop-state\n' \
    "$(pkg-config --variable=libdir absl_base)"/libabsl_*.so >>"$work/consumer/.bazelrc"
  local install_base
  install_base=$(consumer_bazel info install_base)
  {
    .ci/system_modules "$install_base" "$work/modules"
    # bazelw forbids downloads, so Bazel must find the archive by its checksum.
    echo "common:bzlmod --registry=file://$work/release/registry --distdir=$work/release"
  } >>"$work/consumer/.bazelrc"
}

# Makes the consumer a module that depends on gort, with the further line $1.
use_module() {
  : >"$work/consumer/WORKSPACE"
  cat >"$work/consumer/MODULE.bazel" <<END
bazel_dep(name = "googletest", version = "1.17.0.bcr.2")
bazel_dep(name = "gort", version = "$gort_version")
bazel_dep(name = "rules_cc", version = "0.2.8")
${1-}
END
}

# Prints the functions of libc and of the C++ library that the files $@ define too.
redefined_symbols() {
  functions() { nm --defined-only --without-symbol-versions "$@" 2>/dev/null | awk '$2 ~ /^[TWi]$/ { print $3 }' | sort -u; }
  # Mangled names are left out: every program has its own copies of templates.
  comm -12 <(functions "$@" | grep -v '^_Z') \
    <(functions --dynamic "$(g++ -print-file-name=libc.so.6)" "$(g++ -print-file-name=libstdc++.so)")
}

# Fails unless the program $1, on the core, defines none of those functions, and
# the program $2, on the default library, does.
check_core() {
  local symbols
  symbols=$(redefined_symbols "$1")
  [[ -z $symbols ]] || fail "The core defines" $symbols
  symbols=$(redefined_symbols "$2")
  [[ $symbols == *pthread_mutex_lock* ]] || fail "The default library lacks libc's locks."
}

# Configures the CMake project $1 in $work/$2 with the options $3..., and
# builds it.
cmake_build() {
  cmake -G Ninja -S "$1" -B "$work/$2" --log-level=WARNING "${@:3}"
  cmake --build "$work/$2" --parallel "$(nproc)" -- --quiet
}

# As cmake_build for the consumer, and runs its tests.
cmake_consume() {
  cmake_build "$work/consumer" "$@"
  ctest --test-dir "$work/$1" --output-on-failure --no-tests=error --timeout 60
}

# Runs the command $@ with jemalloc in place of libc's allocator.
with_jemalloc() {
  tools/ensure debian libjemalloc-dev
  local jemalloc
  jemalloc=$(realpath -e /usr/lib/*/libjemalloc.so.2)
  LD_PRELOAD=$jemalloc timeout 60 "$@"
}

# Builds and runs the consumer's programs with the compiler command $@ and
# pkg-config's flags alone.
pkg_config_consume() {
  local compiler=("$@") program=$work/pkg_config_program
  # Builds and runs the source $1 on the packages $2....
  run() {
    local flags
    flags=$(pkg-config --cflags --libs "${@:2}")
    [[ $flags != *-std=* ]] || fail "pkg-config would override the user's standard: $flags"
    "${compiler[@]}" -std=c++20 "$work/consumer/$1" $flags -o "$program"
    timeout 60 "$program"
  }
  run program.cc gort
  with_jemalloc "$program"
  run readme.cc gort-core
  run service.cc gort-os gort-tls
  run virtual_time_test.cc gtest_main gort-testing
}
