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

# Commits the working tree to a new repository, and sets $gort_url and
# $gort_commit. Copies the consumer project to $work/consumer.
set_up_consumer() {
  git init --quiet --initial-branch=main "$work/gort"
  local git=(git --git-dir="$work/gort/.git" --work-tree="$root")
  "${git[@]}" add --all
  "${git[@]}" -c user.name=CI -c user.email=ci@localhost commit --quiet --message=Snapshot
  gort_url=file://$work/gort
  gort_commit=$("${git[@]}" rev-parse HEAD)
  cp -r .ci/consumer "$work/consumer"
}

consumer_bazel() {
  (cd "$work/consumer" && "$root/bazelw" "$@")
}

# Makes the consumer a Bazel workspace that fetches gort with git_repository.
use_workspace() {
  tools/ensure debian pkg-config libabsl-dev
  cat >"$work/consumer/WORKSPACE" <<END
load("@bazel_tools//tools/build_defs/repo:git.bzl", "git_repository")

git_repository(name = "gort", remote = "$gort_url", commit = "$gort_commit")

load("@gort//bazel:deps.bzl", "gort_deps")

gort_deps()
END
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
  local program=$work/pkg_config_program flags
  flags=$(pkg-config --cflags --libs gort)
  "$@" "$work/consumer/program.cc" $flags -o "$program"
  timeout 60 "$program"
  with_jemalloc "$program"
  flags=$(pkg-config --cflags --libs gtest_main gort-testing)
  "$@" -O0 "$work/consumer/virtual_time_test.cc" $flags -o "$program"
  timeout 60 "$program"
}
