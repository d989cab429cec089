package protocol

import (
	"hash/maphash"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/holdfast-go/holdfast/internal/store"
	"github.com/holdfast-go/holdfast/internal/transport"
)

// Nearly every request takes or frees a lock for which nobody waits. Such a step has lean scripts, which do
// the usual thing or touch nothing and say so. The request then goes again, with its general script.

// The replies of a lean script, and those that a member of a merged call would have had alone.
var (
	replyUndone   = []string{"undone"}
	replyHeld     = []string{string(store.Held)}
	replyRestored = []string{string(store.Restored)}
)

// inWords is for the reply that a lean script gives to one request in one word: a new fence, or a letter.
func inWords(word string) []string {
	switch word {
	case "h":
		return replyHeld
	case "r":
		return replyRestored
	case "-":
		return replyUndone
	}
	return []string{"granted", word}
}

// spelledOut is inWords for a request that went alone. Any other reply of one word has several small letters.
func spelledOut(result transport.Result) transport.Result {
	if reply := result.Reply; len(reply) == 1 && (len(reply[0]) == 1 || reply[0] < "a") {
		result.Reply = inWords(reply[0])
	}
	return result
}

func isUndone(result transport.Result) bool {
	return result.Fault == nil && slices.Equal(result.Reply, replyUndone)
}

// A leanFirstCall may try a lean script before its general one.
type leanFirstCall interface {
	transport.Call
	turnGeneral()
	// report takes the final result. finishSlowly takes one that needs more requests first, and may block.
	report(transport.Result)
	finishSlowly(transport.Result)
}

// finish does not block, since it runs on the goroutine that carries requests.
func (s *Server) finish(call leanFirstCall, result transport.Result) {
	result = spelledOut(result)
	switch {
	case isUndone(result):
		call.turnGeneral()
		s.transport.SendAfter(call, result)
	case isUsual(result):
		call.report(result)
	default:
		go call.finishSlowly(result)
	}
}

// A step takes one lock, or frees it.
type step struct {
	key, places, id string
	terms           *termsText
	share           share // zero for an exclusive lock
	// fence is that of the grant to free, or zero to take the lock.
	fence int64
	// onlyTries says that the taker would not queue, and so can be refused at once.
	onlyTries bool
	// The rest is for freeing. passes says that a waiter is expected, and unlisted that the marker has no list.
	passes, unlisted bool
	granted          time.Time // zero if that is long ago
}

// A share is what a request for a read lock or a semaphore asks for.
type share struct {
	mode           store.Mode
	permits, limit int
}

func (s share) isSet() bool { return s.mode != "" }

// takeStep is for a request that is plain.
func (s *Server) takeStep(id, places string, r *store.Request) step {
	take := step{key: r.Key, places: places, id: id, terms: s.textOf(r.Terms), onlyTries: !r.Queue}
	if r.Mode != store.Exclusive {
		take.share = share{r.Mode, r.Permits, r.Limit}
	}
	return take
}

// A stepper is a request that may be a step.
type stepper interface {
	// step is nil if the request needs its general script.
	step() *step
}

// isPlain reports whether, with nobody in the way, storing the grant is all there is to do.
func isPlain(r *store.Request) bool {
	return !r.Job && r.Replicas == 0 && !r.Nested
}

// commandOf is for a step that travels alone.
func (s *Server) commandOf(step *step, route transport.Route) transport.Command {
	if step.share.isSet() {
		call := sharesCall{server: s, route: route}
		call.addStep(step)
		return call.command()
	}
	// The keys and the one argument share an allocation.
	keys := append(make([]string, 0, 7), step.key, step.places)
	if step.fence == 0 {
		patience := " q "
		// Its refusal does not look at the marker, which a client has to have seen to miss it later.
		if step.onlyTries && (s.Recovery == 0 || s.viewOf(route).witness != "") {
			patience = " t "
		}
		keys = append(keys, s.markerKey(step.key, route.Slotted), s.fenceKey(step.key, route.Slotted))
		arg := step.id + " " + step.terms.text + patience + s.recoveryArg(route, false)
		return transport.Command{Script: takeScript, Keys: keys, Args: append(keys[len(keys):], arg), Stamp: step.id}
	}

	// A hold that is longer than this is likely enough to have a waiter, and a few more keys cost it little.
	const briefHold = 5 * time.Millisecond
	mayPass := !s.InQuorum && (step.passes || route.Now.Sub(step.granted) > briefHold)
	var recovery string
	if mayPass || !step.unlisted {
		keys = append(keys, s.markerKey(step.key, route.Slotted))
		recovery = s.recoveryArg(route, true)
	}
	if mayPass {
		side := newSideKeys(step.key)
		keys = append(keys, s.fenceKey(step.key, route.Slotted), side.of("queue"), side.of("requests"))
	}
	var arg strings.Builder
	arg.Grow(len(step.terms.text) + len(recovery) + 56)
	writeToken(&arg, store.Token{ID: step.id, Fence: step.fence}, step.terms.text)
	arg.WriteByte(' ')
	arg.WriteString(recovery)
	return transport.Command{Script: freeScript, Keys: keys, Args: append(keys[len(keys):], arg.String()), Stamp: step.id}
}

// contendedNames remembers some of the keys that others have wanted of late, so that their requests go straight to the
// queue. A wrong guess costs only time.
type contendedNames [256]atomic.Uint32

var contendedSeed = maphash.MakeSeed()

func (c *contendedNames) entry(key string) (_ *atomic.Uint32, mark uint32) {
	sum := maphash.String(contendedSeed, key)
	return &c[sum%uint64(len(c))], uint32(sum>>32) | 1
}

func (c *contendedNames) has(key string) bool {
	entry, mark := c.entry(key)
	return entry.Load() == mark
}

func (c *contendedNames) note(key string, isContended bool) {
	if entry, mark := c.entry(key); isContended {
		entry.Store(mark)
	} else {
		entry.CompareAndSwap(mark, 0)
	}
}
