/* A primary, its two replicas and the voters that can replace it: three Sentinels, or a cluster's three primaries.
 *
 * The old primary may be frozen, and any message may be held up or lost, which is also what a partition or a death does.
 * A lease on the old primary stands for every grant, hand-off and renewal there. Its TTL is the window, and it has no grace.
 * A time is kept as its age, which counts up and stops at OLD. */
#include "rules.h"

/* The rules. */
#define NEEDS_WITNESS        1 /* a primary that is not trusted grants nothing */
#define EVERY_REPLICA        2 /* and not just one, answers the challenge */
#define ACK_PASSES_CHALLENGE 3 /* that an acknowledgement has just been read is not enough */
#define COUNT_FROM_QUESTION  4 /* trust counts from the challenge or the question, and not from the answer */
#define BLOCKING_SHARE       5 /* so many voters vouch that the rest are no majority */
#define WINDOW_COVERS_TRUST  6 /* a promoted primary's window is longer by the trust */
#define WINDOW_COVERS_NEWS   7 /* and under Sentinel by the time that a voter takes to hear of the promotion */
#define HELLO_KEEPS_DISTANCE 8 /* a hello counts only from when the server took the one before it */
#define HELLO_NAMES_PRIMARY  9 /* and only if it names no replica */
#define FAILED_DOES_NOT_VOUCH 10 /* a cluster's primary that has marked this one as failed does not vouch for it */

/* The cases. */
#define SENTINEL 1
#define CLUSTER  2

#define TTL    2
#define TRUST  2 /* the primary is trusted up to and including this age */
#define NEWS   1
#define OLD    (TRUST + 1)
#define WINDOW (TTL + (rule(WINDOW_COVERS_TRUST) -> TRUST : 0) + (CASE == SENTINEL && rule(WINDOW_COVERS_NEWS) -> NEWS : 0))
#define grow(age) age = (age < OLD -> age + 1 : OLD)
#define believe(age) witnessed = (age < witnessed -> age : witnessed)

#define NONE 0
/* An acknowledgement on its way, or the latest that the primary has read. */
#define BEFORE 1 /* the challenge */
#define AFTER  2
/* A voter's word on its way. */
#define FOR     1
#define AGAINST 2

bool one_holder = true;

/* The old primary. It is frozen for as long as none of its steps is taken. */
byte witnessed = OLD, asked = OLD, lease;
byte ack[2], acked[2];

/* Replica 0 is the one that is promoted, and replica 1 may stay with the old primary. */
bool promoted;
byte window, news;

/* Two voters have voted for the promotion, so any two that vouch include one of them. Only that one is modelled: the
 * third is taken to vouch at all times. A cluster's primary marks the old one as failed before it votes. A Sentinel
 * hears of the promotion within NEWS. */
bool objects;
byte word;
/* The age of the voter's latest hello that the server took, or of the latest question to it. */
byte last = OLD;

#define has_answered(r) (rule(ACK_PASSES_CHALLENGE) -> acked[r] == AFTER : acked[r] != NONE)
#define replicas_vouch (rule(EVERY_REPLICA) -> has_answered(0) && has_answered(1) : has_answered(0) || has_answered(1))
#define outdate(a) a = (a == NONE -> NONE : BEFORE)

active [2] proctype replica() {
  do
  :: d_step { ack[_pid] != AFTER && !(_pid == 0 && promoted) -> ack[_pid] = AFTER }
  :: d_step { ack[_pid] != NONE -> acked[_pid] = ack[_pid]; ack[_pid] = NONE }
  od
}

active proctype voter() {
  do
  :: d_step { !objects && (CASE == CLUSTER || promoted) -> objects = true }
  :: d_step { word == NONE -> word = (objects -> AGAINST : FOR) }
  :: d_step { CASE == SENTINEL && word != NONE ->
       when(word == FOR || !rule(HELLO_NAMES_PRIMARY)) believe((rule(HELLO_KEEPS_DISTANCE) -> last : 0)) end;
       last = 0; word = NONE }
  :: d_step { CASE == CLUSTER && word != NONE ->
       when(word == FOR || !rule(FAILED_DOES_NOT_VOUCH)) believe((rule(COUNT_FROM_QUESTION) -> last : 0)) end;
       word = NONE }
  od
}

active proctype old_primary() {
  do
  :: d_step { asked > 0 -> asked = 0; outdate(ack[0]); outdate(ack[1]); acked[0] = NONE; acked[1] = NONE }
  :: d_step { CASE == CLUSTER && last > 0 -> last = 0; word = NONE }
  :: d_step { replicas_vouch -> believe((rule(COUNT_FROM_QUESTION) -> asked : 0)) }
  :: d_step { !rule(BLOCKING_SHARE) -> believe(0) }
  :: d_step { witnessed <= TRUST || !rule(NEEDS_WITNESS) -> lease = TTL }
  od
}

active proctype new_primary() {
  do
  :: d_step { !promoted && (CASE == SENTINEL || objects) -> promoted = true; window = WINDOW; news = NEWS }
  :: d_step { promoted && window == 0 -> promise(one_holder, lease == 0) }
  od
}

active proctype clock() {
  do
  :: d_step { !(CASE == SENTINEL && promoted && news == 0 && !objects) ->
       count_down(lease); count_down(window); count_down(news);
       grow(witnessed); grow(asked); grow(last) }
  od
}
