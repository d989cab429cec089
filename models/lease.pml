/* One exclusive lock on one server that loses data: grants, renewals, restores, releases and forced releases.
 *
 * FIRST and RIVAL each ask for the lock under an id of their own. FIRST hands out its token, so SECOND can resume it,
 * and anybody can release by it. Each d_step is one script on the server, or one step of a client. A script's look at
 * the marker is a step of its own, which the rest of the script waits for.
 *
 * A request runs in the instant in which it is sent, and a renewal is confirmed in that instant too, since a delay
 * would only shorten the lease. What a delay can make worse is a step of its own: the reply that starts a lease, and a
 * renewal that arrives after its lease has ended.
 *
 * The cases:
 *   RESTARTS  the server comes back with all its data or with old data, is flushed, or has the lock's key deleted
 *   EVICTS    the marker lists the lock, and the server is flushed or evicts any key */
#include "rules.h"

#define RESTARTS 1
#define EVICTS   2

/* The rules. */
#define COUNT_FROM_SEND        1  /* a lease counts from when its request was sent */
#define WINDOW_COVERS_TTL      2  /* no TTL is longer than the recovery window */
#define CHECK_INFO             3  /* a marker from before a restart, a promotion or a swap begins a window */
#define CHECK_MARKER           4  /* and so does a missing one */
#define CHECK_LIST             5  /* a lock that is listed and missing gets a window of its own */
#define RENEWAL_LISTS          6  /* a renewal lists the lock until its new expiry */
#define RESTORE_CHECKS_LIST    7  /* in a lock's own window, only the id on the list is restored */
#define LIST_OUTRANKS_WINDOW   8  /* also while the whole server recovers */
#define VOID_IN_WINDOW         9  /* a repeated acquire that finds its grant in the window is void */
#define NO_RESUME_IN_WINDOW    10 /* a bare token gets no lease in the window */
#define TOKEN_IS_PROLONGED     11 /* but its grant is made to outlast the window */
#define RESTORE_ONLY_IN_WINDOW 12
#define RESTORE_ONLY_IF_VALID  13 /* only a lease that is valid on its own clock sends a restore */
#define RESTORE_YIELDS         14 /* to a higher fence */
#define RESTORE_REPLACES       15 /* a lower fence */
#define RESTORE_CHECKS_SPENT   16 /* the bar that a release leaves for its own handle's late request */
#define RESTORE_CHECKS_ENDED   17
#define ACQUIRE_CHECKS_ENDED   18
#define NO_FORCE_IN_WINDOW     19
#define ENDED_BY_FORCE         20
#define ENDED_BY_TOKEN         21
#define ENDED_BY_RESUMED       22 /* by the release of a handle that Resume has made */
#define ENDED_AFTER_RESUME     23 /* by that of the first handle, if the record says `resumed` */
#define ENDED_IN_WINDOW        24 /* or if its token is out, in a window: that record may have been lost */
#define RENEWAL_SAYS_RESUMED   25 /* each renewal of a resumed handle writes that record anew */
#define ENDED_IF_MISSING       26 /* a release that finds no grant writes `ended` too */
#define ENDED_STAYS            27 /* a later release does not lift it */
#define ENDED_OUTLASTS_WINDOW  28 /* by as long as a request may be late */

#define TTL        2
#define LATE       1 /* a release is final only against requests that take less than this */
#define WINDOW     (rule(WINDOW_COVERS_TTL) -> TTL : TTL - 1)
#define ENDED_FOR  (rule(ENDED_OUTLASTS_WINDOW) -> WINDOW + LATE : WINDOW)
#define MAX_GRANTS (CASE == RESTARTS -> 3 : 2)

#define FIRST  0
#define RIVAL  1
#define SECOND 2

/* The server. A grant is known by its fence, which grows by the clock and so survives a loss of data. */
byte lock, lock_left;          /* the stored grant, or 0 */
byte newest;                   /* the greatest fence so far */
byte id_of[4];

mtype = { none, spent, ended, resumed };
mtype record[2] = none;        /* by id */
byte record_left[2];           /* 0 for `spent`, which never lapses here */

/* The marker. Each number is what is left of a time that it has. */
bool marker_is_doubtful;       /* it is missing, or INFO tells against it */
byte window;
byte listed, listed_id;         /* the id whose grant the list has, or had when it went missing */
byte lock_window;

/* The clients. */
mtype = { seeking, answered, holding, over };
typedef Handle {
  mtype state = seeking;       /* answered: the reply that grants is on its way */
  byte grant;                  /* once it is over: the grant that a request of its may still name */
  byte left;                   /* of the lease, on its own clock; once it is over, of LATE */
  bool excused                 /* its grant was freed under it, so it may overlap with the next holder */
};
Handle handle[3];
byte token;                    /* the grant whose token FIRST has handed out */
byte to_force;                 /* the grant that a forced release has read, and has yet to free */

/* The promises. */
bool one_holder = true;        /* nobody else has or could get the lock beside a lease, unless that is excused */
bool release_is_final = true;  /* the server never stores a released grant again */
bool fences_grow = true;       /* an acquire is never answered with a fence that has been passed */
bool holder_is_kept = true;    /* in a window, a lease on the newest grant is restored unless it is excused */
bool token_is_kept = true;     /* a grant that Resume finds in a window is still there at its end */
bool released[4];              /* a release of the grant was confirmed, and the server has not lost it */
byte deleted;                  /* the grant whose key was last deleted, if no window has followed */
bool barred_by_mistake;        /* a forced release has barred an id that had a later grant by then */
bool resume_waits;             /* for the stored grant */
bool resume_is_forgotten;      /* the record was evicted, and `resumed` has not been written since */

#define me              handle[h]
#define holds(h)        (handle[h].state == holding && !handle[h].excused)
#define stored(fence)   (lock != 0 && lock == fence)
#define exposed(h)      (holds(h) && !stored(handle[h].grant))
#define min(a, b)       (a < b -> a : b)
#define lock_is_missing (lock == 0 && listed > lock_window && rule(CHECK_LIST))
#define has_looked      (!marker_is_doubtful && !lock_is_missing)
#define recovering      (window > 0 || lock_window > 0)
#define is_free         (has_looked && lock == 0 && !recovering)

#define outranks(fence)    (lock == 0 || (fence > lock -> rule(RESTORE_REPLACES) : !rule(RESTORE_YIELDS)))
#define is(fence, word)    (record[id_of[fence]] == word)
#define barred(fence)      (is(fence, ended) && rule(RESTORE_CHECKS_ENDED) || is(fence, spent) && rule(RESTORE_CHECKS_SPENT))
#define goes_by_list       (lock_window > 0 && rule(RESTORE_CHECKS_LIST) && (window == 0 || rule(LIST_OUTRANKS_WINDOW)))
#define is_another(fence)  (goes_by_list && listed_id != id_of[fence])
#define is_missing(fence)  (has_looked && !stored(fence) && (recovering || !rule(RESTORE_ONLY_IN_WINDOW)))
#define may_restore(fence) (is_missing(fence) && !barred(fence) && !is_another(fence) && outranks(fence))

inline free(fence) {
  when(stored(fence))
    listed = 0;
    listed_id = 0;
    lose_lock()
  end
}

inline lose_lock() {
  lock = 0;
  lock_left = 0;
  resume_waits = false
}

inline list() {
  when(CASE == EVICTS)
    listed = lock_left;
    listed_id = id_of[lock]
  end
}

inline prolong(span) {
  when(lock_left < span) lock_left = span end;
  when(rule(RENEWAL_LISTS)) list() end
}

inline store(fence) {
  promise(release_is_final, !released[fence] && fence != deleted);
  free(lock);
  lock = fence;
  lock_left = TTL;
  lock_window = 0; /* nobody else is missing once an exclusive holder is back */
  list()
}

inline write(id, word) {
  record[id] = word;
  record_left[id] = (word == ended || word == resumed -> ENDED_FOR : 0)
}

inline write_resumed() {
  write(FIRST, resumed);
  resume_is_forgotten = false
}

inline write_ended(fence) {
  when(stored(fence) || rule(ENDED_IF_MISSING)) write(id_of[fence], ended) end
}

#define excuse(h, fence) when(handle[h].grant == fence && handle[h].state != over) handle[h].excused = true end
inline excuse_handles(fence) {
  excuse(FIRST, fence);
  excuse(RIVAL, fence);
  excuse(SECOND, fence)
}

inline confirm_release(fence) {
  released[fence] = true;
  excuse_handles(fence)
}

inline answer() {
  me.state = answered;
  me.grant = lock;
  me.left = TTL
}

inline end_lease(h) {
  me.state = over;
  me.left = LATE;
  me.excused = false
}

inline renew() {
  if
  :: stored(me.grant) -> prolong(TTL)
  :: else -> store(me.grant)
  fi;
  when(h == SECOND && rule(RENEWAL_SAYS_RESUMED)) write_resumed() end
}

#define my_id id_of[me.grant]
#define knows_of_others (h == SECOND && rule(ENDED_BY_RESUMED) || is(me.grant, resumed) && rule(ENDED_AFTER_RESUME) || \
                         h == FIRST && in_window && rule(ENDED_IN_WINDOW))
/* A resumed handle whose record was lost, and which has had no chance to write it again. */
#define other_is_unknown (h == FIRST && (resume_is_forgotten || handle[SECOND].state == over && !is(me.grant, resumed)))

/* In a window a release first puts a missing grant back, for the sake of its minimum hold and run-once record. A release
 * that overtakes a request of its own leaves the word `spent`, and any other leaves none. */
inline release(word) {
  in_window = recovering;
  when(in_window && may_restore(me.grant)) store(me.grant) end;
  when(stored(me.grant) || h != RIVAL && in_window)
    excuse_handles(me.grant);
    when(!other_is_unknown) released[me.grant] = true end
  end;
  if
  :: knows_of_others -> write_ended(me.grant)
  :: else -> when(!is(me.grant, ended) || !rule(ENDED_STAYS)) write(my_id, word) end
  fi;
  free(me.grant);
  in_window = false;
  end_lease(h)
}

active [3] proctype client() {
  byte h = _pid;
  bool in_window; /* as a release found it */
  do
  /* An acquire takes the free lock, or finds the grant whose reply was lost. */
  :: d_step { me.state == seeking && h != SECOND && is_free && newest < MAX_GRANTS &&
              (record[h] != ended || !rule(ACQUIRE_CHECKS_ENDED)) ->
       newest++;
       id_of[newest] = h;
       store(newest);
       answer()
     }
  :: d_step { me.state == seeking && has_looked && lock != 0 && id_of[lock] == h && !(recovering && rule(VOID_IN_WINDOW)) ->
       promise(fences_grow, lock == newest);
       prolong(TTL);
       answer()
     }
  /* Resume. */
  :: d_step { me.state == seeking && h == SECOND && has_looked && stored(token) ->
       if
       :: recovering && rule(NO_RESUME_IN_WINDOW) ->
          when(rule(TOKEN_IS_PROLONGED)) prolong(window + TTL) end;
          resume_waits = true
       :: else ->
          prolong(TTL);
          write_resumed();
          me.excused = lock != newest && !recovering; /* the grant had ended, and is back only after a loss */
          answer()
       fi
     }

  /* The reply is lost, or starts the lease. */
  :: d_step { me.state == answered ->
       me.state = seeking;
       me.grant = 0;
       me.left = 0;
       me.excused = false
     }
  :: d_step { me.state == answered && (me.left > 0 || !rule(COUNT_FROM_SEND)) ->
       me.state = holding;
       when(!rule(COUNT_FROM_SEND)) me.left = TTL end;
       when(h == FIRST) token = me.grant end;
       promise(one_holder, !(holds(RIVAL) && (holds(FIRST) || holds(SECOND))))
     }

  /* A renewal, which puts a missing grant back if it may. It is confirmed, or its reply is lost, or it is late. */
  :: d_step { me.state == holding && (has_looked && stored(me.grant) || may_restore(me.grant)) ->
       renew();
       me.left = TTL
     }
  :: d_step { (me.state == holding || me.state == over && me.grant != 0) &&
              (has_looked && stored(me.grant) || may_restore(me.grant)) ->
       when(me.left == 0 && rule(RESTORE_ONLY_IF_VALID)) released[me.grant] = false end; /* it is later than LATE */
       renew()
     }
  /* A refusal ends no lease here: the handle that never hears of it keeps its lease for longest. */
  :: d_step { holds(h) && me.grant == newest && is_missing(me.grant) && !is_another(me.grant) && !barred_by_mistake ->
       promise(holder_is_kept, may_restore(me.grant))
     }

  :: d_step { me.state == holding && has_looked -> release(spent) }
  :: d_step { me.state == holding && has_looked ->
       release(none);
       me.grant = 0;
       me.left = 0
     }
  od
}

active proctype operator() {
  do
  /* The look at the marker with which any script begins. */
  :: d_step { marker_is_doubtful ->
       marker_is_doubtful = false;
       window = WINDOW
     }
  :: d_step { lock_is_missing ->
       lock_window = min(listed, WINDOW);
       listed = lock_window
     }

  /* Outside a window, nothing but its stored grant keeps others from a holder's lock. */
  :: d_step { has_looked && !recovering -> promise(one_holder, !exposed(FIRST) && !exposed(RIVAL) && !exposed(SECOND)) }

  /* A release by token. */
  :: d_step { token != 0 && has_looked && (stored(token) || recovering) ->
       when(rule(ENDED_BY_TOKEN)) write_ended(token) end;
       free(token);
       confirm_release(token)
     }

  /* A forced release reads the holder, and then frees exactly that grant. If it reads none, it is done. */
  :: d_step { to_force == 0 && has_looked && (!recovering || !rule(NO_FORCE_IN_WINDOW)) ->
       to_force = lock;
       when(lock == 0 && holds(FIRST)) confirm_release(token) end
     }
  :: d_step { to_force != 0 && has_looked ->
       when(rule(ENDED_BY_FORCE)) write_ended(to_force) end;
       when(to_force != newest && id_of[to_force] == id_of[newest]) barred_by_mistake = true end;
       free(to_force);
       confirm_release(to_force);
       to_force = 0
     }

  /* The key is deleted by hand. That is final until the next window. Where there is a list, it is an eviction. */
  :: d_step { CASE == RESTARTS && lock != 0 && has_looked && !recovering ->
       deleted = lock;
       excuse_handles(lock);
       free(lock)
     }
  od
}

inline doubt_marker(why) {
  marker_is_doubtful = marker_is_doubtful || rule(why);
  resume_waits = false;
  deleted = 0
}

inline lose_marker() {
  doubt_marker(CHECK_MARKER);
  window = 0;
  lock_window = 0;
  listed = 0;
  listed_id = 0
}

/* All releases count as lost. */
inline lose_records() {
  write(FIRST, none);
  write(RIVAL, none);
  barred_by_mistake = false;
  released[1] = false;
  released[2] = false;
  released[3] = false
}

/* The lock is again the grant with that fence, or free for 0. It has a whole TTL, as it may on a replica whose clock
 * is behind. */
inline restart_with_old_data(fence) {
  doubt_marker(CHECK_INFO);
  lose_records();
  window = 0;
  lock = fence;
  lock_left = (fence == 0 -> 0 : TTL)
}

inline age_id(id) {
  when(record_left[id] == 1) record[id] = none end;
  count_down(record_left[id])
}

inline age(h) {
  count_down(me.left);
  when(me.state == holding && me.left == 0) end_lease(h) end
}

active proctype world() {
  do
  :: d_step { CASE == RESTARTS -> doubt_marker(CHECK_INFO) } /* a restart with all the data */
  :: d_step { CASE == RESTARTS -> restart_with_old_data(0) }
  :: d_step { CASE == RESTARTS && newest >= 1 -> restart_with_old_data(1) }
  :: d_step { CASE == RESTARTS && newest >= 2 -> restart_with_old_data(2) }
  :: d_step { CASE == RESTARTS && newest >= 3 -> restart_with_old_data(3) }
  :: d_step { /* a flush, or a restart with no data */
       lose_marker();
       lose_records();
       lose_lock()
     }
  :: d_step { CASE == EVICTS -> lose_lock() }
  :: d_step { CASE == EVICTS -> lose_marker() }
  :: d_step { CASE == EVICTS ->
       when(record[FIRST] != none) resume_is_forgotten = true end;
       lose_records()
     }
  :: d_step { /* one tick passes on every clock */
       count_down(lock_left);
       when(lock_left == 0)
         promise(token_is_kept, !resume_waits);
         lose_lock()
       end;
       count_down(window);
       resume_waits = resume_waits && window > 0;
       count_down(listed);
       when(listed == 0) listed_id = 0 end;
       count_down(lock_window);
       age_id(FIRST);
       age_id(RIVAL);
       age(FIRST);
       age(RIVAL);
       age(SECOND)
     }
  od
}
