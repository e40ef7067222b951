/* A P's run queue: its owner against two thieves.
 *
 * Mirrors gort/internal/sched/run_queue.{h,cc}, PushNext in wake.h and SpillAndPush
 * in scheduler.cc. Each load, store and read-modify-write is one step. The ring
 * has two slots, so it wraps and spills.
 *
 * Checked: every goroutine is taken exactly once.
 *
 * With -DBROKEN a thief claims slots before it reads them, so the owner may
 * have rewritten them.
 */

#define CAPACITY 2
#define GOROUTINES 4

byte next, head, tail;
byte ring[CAPACITY];
bool taken[GOROUTINES + 1];
byte takes;

/* Clearing dead variables keeps the state space small. */
inline forget() { first = 0; size = 0; got = 0 }

inline take(which) {
  d_step {
    assert(which != 0 && !taken[which]);
    taken[which] = true;
    takes++;
    forget()
  }
}

inline claim() {
  d_step {
    won = (head == first);
    if :: won -> head++ :: else fi
  }
}

inline take_next() {
  if
  :: next != 0 ->
    d_step { got = next; next = 0 }
    if :: got != 0 -> take(got) :: else fi
  :: else
  fi
}

/* Half of at most two is one. */
inline take_half() {
  do
  :: first = head;
    size = tail - first;
    if
    :: size > CAPACITY
    :: size == 0 -> won = false; break
    :: else ->
#ifdef BROKEN
      claim();
      got = ring[first % CAPACITY];
#else
      got = ring[first % CAPACITY];
      claim();
#endif
      if :: won -> take(got); break :: else fi
    fi
  od
}

inline pop_front() {
  do
  :: first = head;
    if :: first == tail -> break :: else fi;
    got = ring[first % CAPACITY];
    claim();
    if :: won -> take(got); break :: else fi
  od
}

inline push_local(which) {
  if
  :: tail - head < CAPACITY -> ring[tail % CAPACITY] = which; tail++
  :: else -> take_half(); take(which) /* Both go to the global queue. */
  fi
}

active [2] proctype thief() {
  byte first, size, got;
  bool won;
  take_half();
  atomic { forget() }
  if :: !won && _pid == 0 -> take_next() :: else fi;
  won = false
}

active proctype owner() {
  byte first, size, got, goroutine, displaced;
  bool won;
  for (goroutine : 1 .. GOROUTINES) {
    if
    :: true -> push_local(goroutine)
    :: true ->
      if
      :: next == 0 -> next = goroutine
      :: else ->
        d_step { displaced = next; next = goroutine }
        if :: displaced != 0 -> push_local(displaced) :: else fi
      fi
    fi;
    if :: true -> take_next() :: true -> pop_front() :: true fi;
    atomic { forget(); won = false; displaced = 0 }
  }
  take_next();
  pop_front();
  pop_front();
  timeout;
  assert(takes == GOROUTINES)
}
