/* What the models share. */

/* Each model numbers its rules from 1. `spin -DWITHOUT=NAME` takes one out. */
#ifndef WITHOUT
#define WITHOUT 0
#endif
#define rule(name) (WITHOUT != name)

/* A promise is a variable that stays true, so that a violation is reported under its name. With `spin -DONLY=name`
 * the search passes over violations of the others. */
#ifdef ONLY
#define promise(name, holds) name = (holds); assert(ONLY); name = true
#else
#define promise(name, holds) name = (holds); assert(name)
#endif

/* Timers count down and stop at 0. No state has the time of day, so a run may be of any length. */
#define count_down(timer) timer = (timer > 0 -> timer - 1 : 0)

/* The statements run only if the condition holds. */
#define when(condition) if :: else :: (condition) ->
#define end fi
