/* Sysmon takes a P while its goroutine enters and leaves the runtime.
 *
 * Mirrors Pin and Unpin in gort/internal/sched/pin.h, and SettleOwnership, RetakeProcessors,
 * TryDetach and Reattach in sysmon.cc. The goroutine's plain stores pass
 * through a first-in, first-out buffer, which drains at any time; at once for a
 * read-modify-write of its own; and at once for sysmon's HeavyFence.
 *
 * Checked: two threads never use the P together, and its next owner sees all
 * that the goroutine wrote to it.
 *
 * With -DBROKEN sysmon omits the fence.
 */

mtype = { pin, unpin, use };
chan buffer = [6] of { mtype };

bool pinned;             /* In memory. */
bool retaking, detached; /* ThreadState::attention */
bool idle;               /* The P, once its next owner is done. */
bool in_use;
byte uses, uses_in_memory;

inline drain_one() {
  if
  :: buffer?pin -> pinned = true
  :: buffer?unpin -> pinned = false
  :: buffer?use -> uses_in_memory++
  fi
}

inline drain() {
  do :: nempty(buffer) -> drain_one() :: empty(buffer) -> break od
}

active proctype memory() {
end_drained:
  do :: atomic { nempty(buffer) -> drain_one() } od
}

active proctype goroutine() {
  bool has_p = true, lost;
  byte call;
  for (call : 1 .. 3) {
    buffer!pin;
    if
    :: retaking || detached ->
      atomic {
        if :: retaking -> drain(); retaking = false :: else fi;
        lost = detached
      }
      if :: lost -> has_p = false :: else fi
    :: else
    fi;
    atomic {
      if
      :: !has_p && idle -> drain(); idle = false; detached = false; has_p = true
      :: else
      fi
    }
    if
    :: has_p ->
      d_step { assert(!in_use && !detached); in_use = true; uses++ }
      buffer!use;
      in_use = false
    :: else
    fi;
    buffer!unpin
  }
}

active proctype sysmon() {
  bool unpinned, took;
  byte tick;
  for (tick : 1 .. 2) {
    atomic { !detached || timeout; retaking = !detached }
#ifndef BROKEN
    atomic { drain() }
#endif
    unpinned = !pinned;
    d_step {
      took = retaking && unpinned;
      detached = detached || took;
      retaking = false
    }
    if
    :: took -> /* The P's next owner. */
      d_step { assert(!in_use && uses == uses_in_memory); in_use = true }
      in_use = false;
      idle = true
    :: else
    fi
  }
}
