/* One exclusive lock on a quorum of three servers: attempts, renewals, restores, put-backs and a release.
 *
 * Each client makes one attempt, under an id of its own. A round asks every server the same; its requests run one at a
 * time, in any order, or never. A refusal is left out: the client that never hears of it keeps its lease for longest.
 *
 * The cases:
 *   RIVALS       FIRST and RIVAL compete, with recovery, while servers restart
 *   RELEASE      FIRST holds, and somebody else releases its grant, with recovery, while servers restart
 *   NO_RECOVERY  the same without recovery, and so without restarts */
#include "rules.h"

#define RIVALS      1
#define RELEASE     2
#define NO_RECOVERY 3

/* The rules. */
#define GRANT_NEEDS_MAJORITY   1
#define RENEWAL_NEEDS_MAJORITY 2
#define COUNT_FROM_SEND        3  /* a lease counts from the start of the round */
#define WINDOW_COVERS_TTL      4
#define STORE_FENCE            5  /* the greatest fence is stored on a majority before the lease starts */
#define RELEASE_SAYS_ENDED     6  /* by token, by force, or once the token is out; the rules below need that record */
#define ENDED_IF_MISSING       7  /* a server writes it even if it has no grant and no window */
#define ENDED_WITHOUT_RECOVERY 8  /* a quorum writes it even without recovery */
#define RESTORE_CHECKS_ENDED   9
#define PUT_BACK_CHECKS_ENDED  10
#define ADOPT_CHECKS_ENDED     11 /* also where the id has a grant, under the server's own fence */

#define TTL       2
#define LATE      1 /* a release takes less than this from its first server to its second */
#define WINDOW    (rule(WINDOW_COVERS_TTL) -> TTL : TTL - 1)
#define ENDED_FOR (WINDOW + LATE)

#define FIRST 1
#define RIVAL 2

typedef Server {
  byte holder, fence, left; /* the stored grant */
  byte last_fence;          /* it grows by the clock, and so survives a loss of data */
  byte window;
  byte ended                /* what is left of FIRST's record `ended` */
};
Server server[3];

mtype = { idle, asking, storing, holding, over };
typedef Client {
  mtype state = idle;
  byte fence;               /* the greatest that a server has given it */
  byte left;                /* of the lease, on its own clock */
  byte round_left;          /* of a TTL, since the attempt or the latest renewal began */
  byte granted;             /* the set of servers that have granted the attempt */
  byte votes                /* the set of servers that have stored the fence, or renewed */
};
Client client[3];           /* FIRST and RIVAL */

mtype = { unsent, sent, confirmed, failed };
mtype release = unsent;
byte release_ran;           /* the set of servers that have run it */
bool renews_released;       /* FIRST's latest round began after the release was confirmed */

/* The promises. */
bool one_holder = true;
bool fences_grow = true;      /* from lease to lease */
bool release_is_final = true; /* no renewal that begins after it is confirmed, unless a server lost the release */

#define me               client[c]
#define other            client[FIRST + RIVAL - c]
#define here             server[s]
#define has(set, s)      ((set >> s) & 1)
#define add(set, s)      set = set | (1 << s)
#define majority(set)    (has(set, 0) + has(set, 1) + has(set, 2) >= 2)
#define enough(set, why) (majority(set) || set != 0 && !rule(why))
#define max(a, b)        (a > b -> a : b)
#define barred(by)       (here.ended > 0 && rule(by))
#define renewing         (me.state == holding && me.round_left > 0)

inline store(value) {
  here.holder = c;
  here.fence = value;
  here.left = TTL;
  when(CASE == RIVALS) here.last_fence = max(here.last_fence, value) end
}

inline free(s) {
  here.holder = 0;
  here.fence = 0;
  here.left = 0
}

inline end_round(c) {
  me.round_left = 0;
  me.granted = 0;
  me.votes = 0
}

inline count_renewal() {
  add(me.votes, s);
  when(enough(me.votes, RENEWAL_NEEDS_MAJORITY))
    promise(release_is_final, !renews_released);
    me.left = me.round_left
  end
}

/* What server s does for client c. */
proctype link(byte c, s) {
  do
  :: d_step { me.state == asking && !has(me.granted, s) && here.holder == 0 && here.window == 0 ->
       here.last_fence++;
       store(here.last_fence);
       add(me.granted, s);
       me.fence = max(me.fence, here.fence);
       when(enough(me.granted, GRANT_NEEDS_MAJORITY)) me.state = storing end
     }
  :: d_step { me.state == storing && here.holder == c ->
       here.fence = me.fence;
       when(rule(STORE_FENCE)) here.last_fence = max(here.last_fence, me.fence) end;
       add(me.votes, s)
     }
  /* The attempt reaches a slow server after the lease has started, and then the agreed fence does. */
  :: d_step { CASE != RIVALS && me.state == holding && here.holder == 0 && here.window == 0 -> store(me.fence + 1) }
  :: d_step { me.state == holding && here.holder == c && !barred(ADOPT_CHECKS_ENDED) -> here.fence = me.fence }
  /* A renewal. */
  :: d_step { renewing && here.holder == c && here.fence == me.fence ->
       here.left = TTL;
       count_renewal()
     }
  /* A restore. */
  :: d_step { renewing && here.window > 0 && here.fence < me.fence && !barred(RESTORE_CHECKS_ENDED) ->
       store(me.fence);
       count_renewal()
     }
  /* A renewal that a majority has confirmed puts the grant back on a server that lacks it. */
  :: d_step { renewing && majority(me.votes) && !has(me.votes, s) && here.holder == 0 && !barred(PUT_BACK_CHECKS_ENDED) ->
       store(me.fence)
     }
  od
}

proctype caller(byte c) {
  do
  :: d_step { me.state == idle ->
       me.state = asking;
       me.round_left = TTL
     }
  :: d_step { me.state == storing && enough(me.votes, GRANT_NEEDS_MAJORITY) ->
       me.state = holding;
       me.left = (rule(COUNT_FROM_SEND) -> me.round_left : TTL);
       end_round(c);
       promise(one_holder, other.state != holding);
       promise(fences_grow, other.state != over || me.fence > other.fence)
     }
  :: d_step { me.state == holding ->
       me.round_left = TTL;
       me.votes = 0;
       renews_released = release == confirmed
     }
  od
}

/* What server s does for a release by token, by another handle or by force. Unlike a lone server it does not go by the
 * record `resumed`, which may be on other servers only. */
proctype releaser(byte s) {
  do
  :: d_step { client[FIRST].state == holding && release != failed && !has(release_ran, s) ->
       when(rule(RELEASE_SAYS_ENDED) && (CASE != NO_RECOVERY || rule(ENDED_WITHOUT_RECOVERY)))
         when(here.holder == FIRST || here.window > 0 || rule(ENDED_IF_MISSING)) here.ended = ENDED_FOR end
       end;
       free(s);
       add(release_ran, s);
       release = (majority(release_ran) -> confirmed : sent)
     }
  od
}

proctype restarter(byte s) {
  do
  :: d_step { here.window = WINDOW } /* with all its data */
  :: d_step { /* empty */
       here.window = WINDOW;
       here.ended = 0;
       free(s);
       when(has(release_ran, s))
         release = failed;
         renews_released = false
       end
     }
  od
}

inline age_server(s) {
  count_down(here.window);
  count_down(here.ended);
  count_down(here.left);
  when(here.left == 0) free(s) end
}

inline age_client(c) {
  count_down(me.left);
  count_down(me.round_left);
  when(me.state == holding && me.left == 0) me.state = over end;
  when((me.state == asking || me.state == storing) && me.round_left == 0) /* the attempt has taken too long */
    me.state = over;
    me.fence = 0
  end;
  when(me.round_left == 0 || me.state == over) end_round(c) end
}

#define on_each_server(process) run process(0); run process(1); run process(2)
#define start(c) run caller(c); run link(c, 0); run link(c, 1); run link(c, 2)

inline start_holding(c) {
  me.state = holding;
  me.fence = 1;
  me.left = TTL;
  server[0].holder = c;
  server[0].fence = 1;
  server[0].left = TTL;
  server[1].holder = c;
  server[1].fence = 1;
  server[1].left = TTL
}

init {
  atomic {
    start(FIRST);
    when(CASE != NO_RECOVERY) on_each_server(restarter) end;
    if
    :: CASE == RIVALS ->
       server[0].last_fence = 2; /* its clock is ahead */
       start(RIVAL)
    :: else ->
       start_holding(FIRST);
       on_each_server(releaser)
    fi
  }
  do
  :: d_step { /* one tick passes on every clock */
       age_server(0);
       age_server(1);
       age_server(2);
       age_client(FIRST);
       age_client(RIVAL);
       when(release == sent) release = failed end
     }
  od
}
