/* The Mutex's wake-up and hand-over, against waits that time out.
 *
 * Mirrors sync/internal/lock_word.cc (Contender, LockWord::Release) and
 * SemaPark in gort/internal/sched/wait/sema.cc. A compare-and-swap loop is one atomic
 * step, and so is whatever happens under one hold of the queue's lock, which
 * has one such loop at most. Clocks are free choices: any waiter may count as
 * starved, and any deadline may pass.
 *
 * Checked: the lock is exclusive, nobody sleeps for ever (end states), and the
 * bits keep the invariants in lock_word.h and end clear.
 *
 * With -DBROKEN a waiter whose deadline passes leaves even though a waker has
 * taken it off the queue, and so walks away from a wake-up or from the lock.
 */

#define USERS 3
#define ROUNDS 2
#define TIMED (me != 0) /* User 0 calls Lock, the others TryLockFor. */

bool locked, waiters, woken, starving; /* LockWord::bits */

byte queue[USERS];
byte length;

/* Each user's SemaWaiter. */
bool queued[USERS];
bool heir[USERS];
bool ready[USERS];

byte holders;
byte finished;
hidden byte i;

inline PushBack(user) {
  queue[length] = user;
  length++;
  queued[user] = true
}

inline PushFront(user) {
  for (i : 1 .. length) { queue[length - i + 1] = queue[length - i] }
  queue[0] = user;
  length++;
  queued[user] = true
}

inline Remove(user) {
  i = 0;
  do
  :: queue[i] != user -> i++
  :: else -> break
  od;
  length--;
  do
  :: i < length -> queue[i] = queue[i + 1]; i++
  :: else -> break
  od;
  queue[length] = 0;
  queued[user] = false
}

inline GiveUpWoken() {
  woken = woken && !awake;
  awake = false
}

inline SemaPark() {
  if
  :: atomic { ready[me] -> ready[me] = false }
  :: atomic { TIMED && queued[me] -> Remove(me); left = true }
#ifdef BROKEN
  :: atomic { TIMED && !queued[me] -> left = true }
#endif
  fi
}

inline Acquire() {
  do
  :: atomic { !locked -> locked = true; GiveUpWoken() } /* TryTake */
     break
  :: atomic { waiters && !woken && !starving -> woken = true; awake = true }
  :: atomic { TIMED && locked -> GiveUpWoken(); left = true } /* Deadline. */
     break
  :: atomic { /* Enqueue */
       locked -> GiveUpWoken();
       assert(waiters || length == 0); /* DropStaleWaiters finds none of ours. */
       waiters = true;
       if
       :: waited -> PushFront(me); starving = true
       :: waited -> PushFront(me)
       :: else -> PushBack(me)
       fi;
       waited = true
     }
     SemaPark();
     if
     :: left -> break
     :: !left && heir[me] ->
        heir[me] = false;
        if
        :: starving = false
        :: skip
        fi;
        break
     :: else -> awake = true
     fi
  od
}

#define NOBODY_TO_WAKE (!waiters || woken)

inline Release() {
  atomic {
    assert(locked);
    first = USERS;
    if
    :: NOBODY_TO_WAKE -> locked = false
    :: else -> /* AfterWaking */
       if
       :: length == 0 -> locked = false
       :: else ->
          first = queue[0];
          Remove(first);
          heir[first] = starving;
          locked = starving;
          woken = !starving
       fi;
       waiters = length > 0;
       starving = starving && length > 0
    fi
  }
  if /* ~WakeList, with the queue unlocked. */
  :: first < USERS -> ready[first] = true
  :: else
  fi;
  first = 0
}

active [USERS] proctype User() {
  byte me = _pid;
  byte round, first;
  bool awake; /* Contender::woken_ */
  bool waited, left;

  for (round : 1 .. ROUNDS) {
    Acquire();
    if
    :: left
    :: else ->
       holders++;
       holders--;
       Release()
    fi;
    atomic { waited = false; left = false }
  }
  finished++
}

active proctype Monitor() {
end:
  if
  :: holders > 1 -> assert(false)
  :: starving && (!locked || !waiters || woken) -> assert(false)
  :: finished == USERS -> assert(!locked && !woken && length == 0)
  fi
}
