#!/usr/bin/env bash
# Points the real pprof, libbacktrace, gdb and Valgrind at debug/specimen.cc.
#
#   debug/tools_test.sh [BAZEL_OPTION...]    such as -c opt
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)

"$root/tools/ensure" debian gdb valgrind python3
go=$("$root/tools/ensure" go)/go
(cd "$root" && ./bazelw build --strip=never "$@" //debug:specimen)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
cp "$root/bazel-bin/debug/specimen" with-lines
objcopy --strip-debug with-lines specimen
export GOMAXPROCS=2

fail() {
  echo "FAILED: $1"
  cat output
  exit 1
}

# Runs the command after $1, which names the check, into the file `output`.
run() {
  echo "--- $1"
  timeout 300 "${@:2}" >output 2>&1 || fail "exit code $?"
}

# The output must match each Perl pattern, which may span lines.
expect() {
  for pattern; do grep -Pzq "(?m)$pattern" output || fail "no match for $pattern"; done
}

refuse() {
  if grep -Pzq "(?m)$1" output; then fail "a match for $1"; fi
}

gdb=(gdb -batch -nx -x "$root/debug/gort_gdb.py")
frames='(#.*\n)*'

expect_goroutines() {
  expect '^\* 1 +running +Rally' '(^  \d+ +chan receive +Worker.*\n){2}' \
    '^  \d+ +sync.Mutex.Lock +Flusher.* name "flusher"$' \
    "^goroutine 1 \[running\]:\n#0 .*Rally.*\n$frames.*gort_start \(\)\ngoroutine" \
    "^goroutine \d+ \[sync.Mutex.Lock\]:\n$frames.*Flusher.*\n$frames.*gort_start \(\)\n#0 .*Rally"
  refuse 'Backtrace stopped|Python Exception|\?\?'
}

run "the dump" ./specimen dump
expect '^Worker\(\)\n\t/.*specimen\+0x' '^created by StartService\(\) in goroutine 1$'
refuse '^(gort::internal|std::|_Z|\?)'
run "addr2line on a frame" addr2line -Cfe specimen \
  "$(sed -n '/^Flusher/{n;s/.*+//p}' output)"
expect '^Flusher\('

# The number of the specimen's first line that has this text.
line_of() { grep -nFm1 "$1" "$root/debug/specimen.cc" | cut -d: -f1; }

run "lines, and an inlined call" ./with-lines dump
expect "^Log::Flush\(\)\n\tdebug/specimen.cc:$(line_of 'mu->Lock()')\nFlusher\(\)\n\tdebug/specimen.cc:$(line_of 'Log::Flush(mu)')$" \
  "^created by StartService\(\) in goroutine 1\n\tdebug/specimen.cc:$(line_of 'Go(Worker, jobs)')$"
refuse '^(gort::internal|std::|_Z|\?)'
run "lines from a signal handler" bash -c '! ./with-lines overflow'
expect '^Descend\(\)\n\tdebug/specimen.cc:\d+$'
run "lines in a deadlock" bash -c '! ./with-lines cycle'
expect '^lock cycle: goroutine (\d+) -> goroutine \d+ -> goroutine \1$' \
  "^Transfer\(\)\n\tdebug/specimen.cc:$(line_of 'to->Lock()')$"
run "the dumps in the manual" bash -c 'for mode in dump cycle panic deadlock overflow; do ./with-lines $mode; done; true'
grep -P '^\tdebug/specimen' "$root/docs/debugging.md" | while IFS= read -r place; do
  grep -qxF "$place" output || fail "docs/debugging.md has $place"
done
loader=$(readelf -l with-lines | sed -n 's/.*interpreter: \(.*\)]/\1/p')
run "lines in a program that the loader was asked to run" "$loader" ./with-lines dump
expect "^Flusher\(\)\n\tdebug/specimen.cc:$(line_of 'Log::Flush(mu)')$"
objcopy --only-keep-debug with-lines lines.debug
objcopy --add-gnu-debuglink=lines.debug specimen split
run "lines from a separate file" ./split dump
expect "^Flusher\(\)\n\tdebug/specimen.cc:$(line_of 'Log::Flush(mu)')$"
c++ -g -shared -fPIC -o plugin.so "$root/debug/test_plugin.cc"
run "lines in a library that is loaded after the first dump" ./specimen plugin
expect '^CallFromPlugin\n\t.*debug/test_plugin.cc:4$'
cc -shared -fPIC -xc -include stdlib.h -o no-heap.so - <<'C'
#include <signal.h>
void* __libc_malloc(size_t size);
// Fails once a report has begun, which is when SIGABRT gets a handler.
void* malloc(size_t size) {
  struct sigaction action;
  sigaction(SIGABRT, 0, &action);
  if (action.sa_handler != SIG_DFL) _Exit(9);
  return __libc_malloc(size);
}
C
run "a report calls no malloc" bash -c 'LD_PRELOAD=./no-heap.so ./with-lines deadlock; (($? == 2))'
expect "^Log::Flush\(\)\n\tdebug/specimen.cc:$(line_of 'mu->Lock()')$"

./with-lines contention
run "the block profile" env CGO_ENABLED=0 "$go" tool pprof -top -lines -sample_index=contentions block.pprof
expect " 3 .*% +Flusher\(\) debug/specimen.cc:$(line_of 'Log::Flush(mu)')$"
run "the mutex profile" env CGO_ENABLED=0 "$go" tool pprof -top mutex.pprof
expect '^Type: delay$' 'ms +100% +.*Contention\(\)$'
refuse Flusher

./specimen wide-profile
run "a profile of several gzip blocks" env CGO_ENABLED=0 "$go" tool pprof -top goroutines.pprof
expect 'of 1001 total'
(($(wc -c <goroutines.pprof) > 65536)) || fail "it fits in one block"

./specimen profile
run "gzip on a profile" gzip -t <goroutines.pprof
mv specimen elsewhere
run "pprof, without the program" env CGO_ENABLED=0 "$go" tool pprof -top goroutines.pprof
mv elsewhere specimen
expect '^File: specimen\nType: goroutine$' 'of 4 total' ' 2 50.00% +Worker\(\)$' ' 1 25.00% +Flusher\(\)$'
run "pprof's labels" env CGO_ENABLED=0 "$go" tool pprof -tags goroutines.pprof
expect ' 1 .*: flusher$' ' 2 .*: chan receive$'

./specimen trace
run "the trace, as JSON" python3 - <<'PYTHON'
import json
events = json.load(open("trace.json", encoding="utf-8"))["traceEvents"]
turns = [e for e in events if "stopped for" in e["args"]]
assert len(turns) > 200
assert any(e["name"].endswith(' a "b"\n\\ \u00e9 \ufffd') for e in turns)
wakes = {e["bind_id"]: e for e in events if e.get("flow_out")}
free_from = {}
for turn in sorted(turns, key=lambda e: e["ts"]):
    assert turn["ts"] >= free_from.get(turn["tid"], 0), turn
    free_from[turn["tid"]] = round(turn["ts"] + turn["dur"], 3)
    if turn.get("flow_in"):
        wake = wakes[turn["bind_id"]]
        assert wake["ts"] <= turn["ts"], turn
        assert wake["args"]["goroutine"] == turn["args"]["goroutine"], turn
PYTHON

look=(-ex 'info goroutines' -ex 'goroutine all bt' -ex 'bt 1')
stop=(-ex 'tbreak Rally' -ex 'run inspect')
# gdb 13 aborts if a process exits while it is starting a thread.
run "gdb on a process" "${gdb[@]}" "${stop[@]}" "${look[@]}" \
  -ex 'tbreak _exit' -ex continue specimen
expect_goroutines
expect 'hit Temporary breakpoint 2'
if [[ $(</proc/sys/kernel/core_pattern) == core ]] && ulimit -Sc unlimited; then
  run "a crash" bash -c '! ./specimen crash'
  run "gdb on the kernel's core file" "${gdb[@]}" "${look[@]}" specimen core*
  expect_goroutines
else
  echo "--- skipped: this system does not put core files in the working directory"
fi
run gcore env GODEBUG=guardregions=0 "${gdb[@]}" "${stop[@]}" -ex 'gcore core' specimen
run "gdb on gcore's file" "${gdb[@]}" "${look[@]}" specimen core
expect_goroutines
run "gdb on one goroutine" "${gdb[@]}" \
  -ex "goroutine $(sed -n 's/^  \([0-9]*\) .*Flusher.*/\1/p' output) bt" specimen core
expect "^goroutine \d+ \[sync.Mutex.Lock\]:\n$frames.*Flusher"
refuse Worker

# The fifth switch is between two goroutines, on stacks that others have used.
cat >steps.gdb <<'GDB'
tbreak Rally
run inspect
break gort_switch
ignore $bpnum 4
continue
delete
set scheduler-locking on
set $steps = 0
while $steps++ < 50
  echo STEP\n
  bt
  stepi
end
GDB
run "gdb at each instruction of a switch" env GOMAXPROCS=1 "${gdb[@]}" -x steps.gdb specimen
whole=$(grep -Pzo "STEP\n$frames#.* (gort_start|_*clone3?) \(\).*\n" output | grep -ac STEP)
((whole == 50)) || fail "only $whole of 50 backtraces reach the entry"
refuse 'Backtrace stopped|\?\?'

memcheck=(valgrind --fair-sched=yes --leak-check=full --errors-for-leak-kinds=definite)
run "Valgrind on a correct program" "${memcheck[@]}" ./specimen churn
expect 'ERROR SUMMARY: 0 errors' '^Worker\(\)$'
refuse 'switching stacks'
run "Valgrind on a use after free" "${memcheck[@]}" ./specimen use-after-free
expect 'Invalid read of size 4\n(.* (at|by) .*\n)+.* gort_start ' "size 4 free'd"

echo PASSED
