#!/usr/bin/env bash
# Tests tools/ensure, with stand-ins for the installers.
set -euo pipefail

export XDG_CACHE_HOME=$TEST_TMPDIR/cache
bin=$TEST_TMPDIR/bin
mkdir "$bin"
for tool in bash dirname env flock head mkdir rm sed; do ln -s "$(type -P $tool)" "$bin"; done

# Puts a program named $1, with the body $2, on the PATH that ensure sees.
stand_in() {
  printf '#!/usr/bin/env bash\n%s\n' "$2" >"$bin/$1"
  chmod +x "$bin/$1"
}

# Fails unless `ensure $3...` exits with $1 and its output matches the glob $2.
expect() {
  local output status=0
  output=$(PATH=$bin tools/ensure "${@:3}" 2>&1) || status=$?
  [[ $status == "$1" && $output == $2 ]] && return
  echo "ensure ${*:3}: wanted $1 and '$2', got $status and '$output'"
  exit 1
}

expect 2 '*tools/ensure debian PACKAGE*' no-such-tool

expect 1 '*there is none*micromamba create *conda-forge go-nocgo=*' go
stand_in micromamba 'exit 1'
expect 1 '*could not install*micromamba create *conda-forge go-nocgo=*' go
stand_in micromamba 'mkdir -p "$5/conda-meta" && echo created >"$5/conda-meta/history"'
expect 0 "gort: installing conda-forge's go-nocgo=*/bin" go
stand_in micromamba 'exit 1'
expect 0 "$XDG_CACHE_HOME/gort/go-*/bin" go

expect 1 '*not a Debian system*present*' debian present
stand_in dpkg-query '[[ $3 == present ]] && echo installed'
stand_in sudo '"$@"'
stand_in apt-get 'exit 100'
expect 0 '' debian present
expect 1 '*sudo apt-get install absent' debian present absent
stand_in apt-get 'exit 0'
expect 0 "gort: installing Debian's absent" debian present absent
