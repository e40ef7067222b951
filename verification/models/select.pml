/* A select on two channels, against a sender and a close on the first and a
 * timer's value on the second.
 *
 * Mirrors Selection::Run and Block in chan/internal/selection.cc,
 * WaitQueue::ClaimFirst and ParkedCall::Claim in wait_queue.h, and TrySend and
 * CloseIfOpen. The first channel is unbuffered and its sender does not wait;
 * the timer's has one slot.
 *
 * Checked: the select ends, and is woken at most once; each value that was sent
 * is received or still buffered; and no waker touches the select's stack after
 * it has returned.
 *
 * With -DBROKEN the claim is a load and a store, not a compare-and-swap.
 */

#define DATA 0
#define TIMER 1
#define UNDECIDED 2

bool lock[2], queued[2];
bool closed, buffered;
bool looks_ready[2]; /* As of the last unlock. */
byte winner = UNDECIDED, readies, sent, received;
bool on_stack;

inline acquire(c) { atomic { !lock[c] -> lock[c] = true } }

inline release(c) {
  looks_ready[c] = (c == DATA -> closed : buffered);
  lock[c] = false
}

inline claim_first(c) {
  if
  :: queued[c] ->
    queued[c] = false;
#ifdef BROKEN
    claimed = (winner == UNDECIDED);
    if :: claimed -> winner = c :: else fi;
#else
    d_step {
      claimed = (winner == UNDECIDED);
      if :: claimed -> winner = c :: else fi
    }
#endif
    assert(on_stack)
  :: else -> claimed = false
  fi
}

inline wake() {
  if
  :: claimed -> d_step { assert(on_stack && readies == 0); readies++ }
  :: else
  fi
}

active proctype sender() {
  bool claimed;
  acquire(DATA);
  if :: !closed -> claim_first(DATA) :: else fi;
  if :: claimed -> d_step { sent++; received++ } :: else fi;
  release(DATA);
  wake()
}

active proctype closer() {
  bool claimed;
  acquire(DATA);
  closed = true;
  claim_first(DATA);
  release(DATA);
  wake()
}

active proctype timer() {
  bool claimed;
  acquire(TIMER);
  claim_first(TIMER);
  d_step { sent++; if :: claimed -> received++ :: else -> buffered = true fi }
  release(TIMER);
  wake()
}

active proctype selector() {
  bool ready[2];
  do
  :: ready[DATA] = looks_ready[DATA];
    ready[TIMER] = looks_ready[TIMER];
    if
    :: ready[DATA] -> acquire(DATA); assert(closed); release(DATA); break
    :: ready[TIMER] ->
      acquire(TIMER);
      d_step { assert(buffered); buffered = false; received++ }
      release(TIMER);
      break
    :: else ->
      acquire(DATA);
      acquire(TIMER);
      if
      :: !looks_ready[DATA] && !looks_ready[TIMER] ->
        d_step { on_stack = true; queued[DATA] = true; queued[TIMER] = true }
      :: else
      fi;
      release(DATA);
      release(TIMER);
      if
      :: on_stack ->
        readies > 0;
        acquire(1 - winner);
        queued[1 - winner] = false;
        release(1 - winner);
        on_stack = false;
        break
      :: else
      fi
    fi
  od;
  timeout;
  assert(received <= 1 && sent == received + buffered)
}
