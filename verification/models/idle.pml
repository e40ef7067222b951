/* Ms that sleep and are woken.
 *
 * Mirrors gort/internal/sched/search.cc (IdleMachine, StartSpinner, BeginSpinning and
 * EndSpinning), PushShared in scheduler.cc, Search in search.cc, GiveToPaused in policy.cc and the
 * backstop in sysmon.cc. Whatever happens under one hold of the scheduler's
 * lock is one step. A hint read without the lock may miss anything.
 *
 * A plain thread starts two goroutines, and one of them may start the other
 * instead. Neither ends until both run, and there is no preemption here, so a
 * goroutine that stays runnable beside an idle P is an invalid end state.
 *
 * The second may also be a paused thread, which the M that picks it passes its
 * P to, and goes to sleep without one.
 *
 * With -DBROKEN a spinner that finds work does not pass the search on.
 */

#define MS 3
#define PS 2
#define NOBODY 255

byte idle_ps = PS, spinners, global, own, started;
byte watcher = NOBODY;
bool asleep[MS], spinning[MS], given[MS];
bool by_goroutine, one_is_paused;

inline wake(m) {
  asleep[m] = false;
  if :: watcher == m -> watcher = NOBODY :: else fi;
  spinning[m] = true;
  spinners++;
  idle_ps--;
  given[m] = true
}

inline start_spinner() {
  if
  :: idle_ps > 0 && spinners == 0 && asleep[0] -> wake(0)
  :: idle_ps > 0 && spinners == 0 && asleep[1] -> wake(1)
  :: idle_ps > 0 && spinners == 0 && asleep[2] -> wake(2)
  :: else
  fi
}

inline wake_thief() {
  if :: watcher == NOBODY -> start_spinner() :: else fi
}

inline set_spinning(on) {
  spinners = spinners + on - spinning[_pid];
  spinning[_pid] = on
}

active [MS] proctype machine() {
  bool has_p, nap, leave_global;
lie_down:
  atomic {
    if :: has_p -> idle_ps++; has_p = false :: else fi;
    set_spinning(0);
    if
    :: global > 0 && idle_ps > 0 && !(leave_global && idle_ps < PS) ->
      idle_ps--;
      has_p = true;
      set_spinning(1)
    :: else ->
      asleep[_pid] = true;
      if
      :: nap && idle_ps > 0 && idle_ps < PS && watcher == NOBODY ->
        watcher = _pid
      :: else
      fi
    fi;
    nap = false;
    leave_global = false
  }
  if :: has_p -> goto search :: else fi;
end_asleep:
  atomic {
    if
    :: given[_pid] -> given[_pid] = false; has_p = true
    :: watcher == _pid -> /* The nap is over. */
      watcher = NOBODY;
      asleep[_pid] = false;
      if
      :: idle_ps > 0 -> idle_ps--; has_p = true; set_spinning(1)
      :: else
      fi
    fi
  }
  if :: !has_p -> goto lie_down :: else fi;
search:
  if
  :: atomic { global > 0 -> global-- }
  :: atomic { own > 0 -> set_spinning(1); own-- }
  :: nap = true; goto lie_down
  :: goto lie_down
  fi;
  atomic {
    if
    :: spinning[_pid] ->
      set_spinning(0);
#ifndef BROKEN
      if :: global + own > 0 -> start_spinner() :: else fi
#endif
    :: else
    fi
  }
  if
  :: atomic { one_is_paused && !by_goroutine ->
      one_is_paused = false;
      has_p = false;
      started++
    }
    goto lie_down
  :: skip
  fi;
  /* The goroutine. */
  if
  :: atomic { by_goroutine -> by_goroutine = false; own++ }
    if :: atomic { wake_thief() } :: skip fi
  /* What a running P puts on the global queue is left to the watcher. */
  :: atomic { by_goroutine -> by_goroutine = false; global++; wake_thief() }
  :: else
  fi;
  started++;
  started == 2;
  /* A migration that ends at a loss. */
  if :: nap = true; leave_global = true; goto lie_down :: goto search fi
}

active proctype plain_thread() {
  if :: one_is_paused = true :: skip fi;
  if
  :: by_goroutine = true
  :: atomic { global++; start_spinner() }
  fi;
  atomic { global++; start_spinner() }
}

/* Only for local work, so that it hides no fault in the rest. */
active proctype sysmon() {
end_watch:
  do
  :: atomic { timeout && own > 0 && idle_ps > 0 -> wake_thief() }
  od
}
