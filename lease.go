package holdfast

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/holdfast-go/holdfast/internal/leftover"
	"github.com/holdfast-go/holdfast/internal/protocol"
	"github.com/holdfast-go/holdfast/internal/store"
	"github.com/holdfast-go/holdfast/internal/tasks"
	"github.com/holdfast-go/holdfast/internal/validity"
)

// A Lease is one grant of a lock. It is held until it is released or lost, and never held again after that.
// It is safe for concurrent use.
type Lease struct {
	owner     owner
	config    *config
	name, key string
	claim     store.Claim
	token     store.Token
	settings  *settings
	granted   time.Time
	eventID   uint64
	outOfTurn bool // see isNested
	limit     int  // of a semaphore, as it was granted
	resumed   bool // it was made from a token
	// tokenOut says that its token has been handed out, and sibling that this client has made another handle of it.
	tokenOut, sibling atomic.Bool
	parent            context.Context // for its values
	alone             [1]*Lease       // itself, for what takes a list of leases
	ctxOnce           sync.Once
	ctx               context.Context // made when it is first asked for

	// youngAt is its place, counted from 1, among its owner's young leases. The owner's mutex guards it.
	youngAt int

	// mu guards the fields below. It is never held during I/O or an event, so nothing can delay the end.
	mu    sync.Mutex
	state leaseState
	cause error // why it is no longer held
	clock validity.Clock
	// started says that the observers know of its grant, and that its owner tracks it.
	started bool
	timer   *time.Timer // calls tick; nil while it is young
	// followers are the contexts that end with it. Most leases have one.
	followers     []*leaseContext
	firstFollower [1]*leaseContext
	renewals      renewals
	release       releaseRecord
	// functions counts those that run under it. unstopped is a loss whose EventStopped waits for them.
	functions int
	unstopped error

	// transactions are those that a renewal has disturbed, and that further renewals make way for.
	transactions tasks.Group
}

// clockCheckGap is how often an owner looks at its leases: to set the timers of the young ones, and in case the machine
// has woken from a suspend, through which their timers stood still.
const clockCheckGap = 250 * time.Millisecond

// An owner keeps a client's leases, from the start of each until nothing is left of it.
type owner interface {
	// track reports false if the client is closed. A young lease has its timer set by the owner, within clockCheckGap.
	track(l *Lease, isYoung bool) bool
	// untrack is for a lease that has ended. mayBeLeft says that its lock may be there still, for its holder to release.
	untrack(l *Lease, mayBeLeft bool)
	// disown is for a lease whose lock is somebody else's concern from now on.
	disown(*Lease)
	endGrant(store.Claim, leftover.Grant, store.Ending) (store.Standing, *store.Fault)
}

// A lease's states. Only Release and its helpers in release.go go further than stopped.
//
//	          Release                the server answers
//	held ───────────────▶ releasing ────────────────────▶ released
//	  │                    ▲     │
//	  │ loss, Close        │     │ the server cannot be told
//	  │            Release │     ▼
//	  └──────────────────▶ stopped
//
// A revocation under a function goes from held to leaving. That is left in the same ways as held, and also for stopped
// when the last function returns. Detach goes from any of these three straight to released.
type leaseState uint8

const (
	held leaseState = iota
	// leaving says that the holder has been told to stop, and that its revoked grant is renewed until it has.
	leaving
	// stopped says that the holder has been told to stop, and that the server may still have the grant.
	stopped
	releasing
	released
)

func (s leaseState) isRenewed() bool { return s == held || s == leaving }

// start reports false if the client has been closed. An observer may have ended the lease already.
func (l *Lease) start(now time.Time) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.state != held {
		return true
	}
	// Most leases end long before their first tick, and then need no timer.
	untilTick := l.nextTick().Sub(now)
	isYoung := !l.resumed && untilTick > 2*clockCheckGap
	l.started = l.owner.track(l, isYoung)
	if l.started && !isYoung {
		l.timer = time.AfterFunc(untilTick, l.tick)
	}
	return l.started
}

func (l *Lease) grant() leftover.Grant { return grantOf(l.name, l.token) }

func grantOf(name string, token store.Token) leftover.Grant {
	return leftover.Grant{Name: name, ID: token.ID, Fence: token.Fence}
}

// Name returns the lock's name, without the client's prefix and suffix.
func (l *Lease) Name() string { return l.name }

// Key returns the lock's Redis key: the client's prefix, the name and the suffix.
func (l *Lease) Key() string { return l.key }

// Mode returns the way in which the lock is held.
func (l *Lease) Mode() Mode { return l.settings.mode() }

// Token returns shell-safe text that identifies this grant to [Client.Resume] and [Client.Release].
// While an exclusive lock is held it is the key's exact value.
func (l *Lease) Token() string {
	l.tokenOut.Store(true)
	return protocol.FormatToken(l.token)
}

// Fence returns a number that is greater than that of every earlier grant of this name. It has 16 digits, and Lua's
// tostring and cjson keep only 14, so a Redis script must store it as the text that it was given.
func (l *Lease) Fence() int64 { return l.token.Fence }

// Context returns a context that ends with the lease; [context.Cause] says why. It has the values of the
// context that the lease was acquired with, but not its deadline or cancellation.
func (l *Lease) Context() context.Context {
	l.ctxOnce.Do(func() { l.ctx = newLeaseContext(context.WithoutCancel(l.parent), l.alone[:], false) })
	return l.ctx
}

// Expiry returns the earliest moment at which another could be granted the lock. Renewals move it on.
func (l *Lease) Expiry() time.Time {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.clock.Expiry
}

// Err returns nil while the lock is held, and then why it no longer is. It reads the clocks, so it is right
// even just after a pause or a suspend, when the context may have yet to end.
func (l *Lease) Err() error { return l.errAt(time.Now()) }

func (l *Lease) errAt(now time.Time) error {
	l.mu.Lock()
	cause := l.cause
	overdue := l.overdue(now)
	l.mu.Unlock()
	if overdue == nil {
		return cause
	}
	l.lose(overdue)
	return l.errAt(now) // another cause may have come first
}

// lostErr is Err as an error that matches ErrLost, in whatever way the lease has ended.
func (l *Lease) lostErr() error {
	cause := l.Err()
	if cause == nil || errors.Is(cause, ErrLost) {
		return cause
	}
	return newError(fmt.Sprintf("the lease on %q has ended", l.name), ErrLost, cause)
}

// overdue returns the loss that the clocks call for, if any. l.mu is held.
func (l *Lease) overdue(now time.Time) error {
	maxHold := l.settings.maxHold
	switch {
	case !l.state.isRenewed():
		return nil
	case maxHold > 0 && validity.Reached(now, l.granted.Add(maxHold)):
		return newError(fmt.Sprintf("the lock %q was lost: it reached its maximum hold of %s", l.name, maxHold), ErrLost, store.ErrMaxHold)
	case !validity.Reached(now, l.clock.End()):
		return nil
	case !l.settings.autoRenew:
		return lost(l.name, fmt.Sprintf("its fixed lease of %s expired", l.clock.TTL))
	case l.renewals.fault != nil:
		return lost(l.name, fmt.Sprintf("it expired, since renewal failed: %v", l.renewals.fault))
	case l.renewals.latest.awaitsAnswer():
		return lost(l.name, "it expired, since no renewal was answered")
	}
	return lost(l.name, "it expired before a renewal was confirmed")
}

// tick ends a lease whose time has come, or does what is due to keep it.
func (l *Lease) tick() {
	if l.isRenewed() {
		l.listenIfDue()
		l.renewIfDue()
	}
}

// schedule sets the lease's one timer. l.mu is held.
func (l *Lease) schedule() {
	if l.state.isRenewed() && l.started {
		// Reset to a near moment would make the runtime go through all its timers: 40% of the time with 20,000 leases.
		if l.timer != nil {
			l.timer.Stop()
		}
		l.timer = time.AfterFunc(validity.Until(l.nextTick()), l.tick)
	}
}

func (l *Lease) nextTick() time.Time {
	next := l.clock.End()
	orSooner := func(applies bool, moment time.Time) {
		if applies && moment.Before(next) {
			next = moment
		}
	}
	maxHold := l.settings.maxHold
	orSooner(maxHold > 0 && maxHold < next.Sub(l.granted), l.granted.Add(maxHold))
	renewal := l.nextRenewal()
	orSooner(!renewal.IsZero(), renewal)
	orSooner(!l.renewals.listens, l.granted.Add(listenAfter))
	return next
}

// lose ends the lease other than by its release, unless it has ended already.
func (l *Lease) lose(cause error) { loseAll(l.alone[:], cause, store.Held) }

// loseAll is lose for leases of whose grants the server has said something. It tells no observer before all have ended.
func loseAll(leases []*Lease, cause error, standing store.Standing) {
	var ended []*Lease
	for _, l := range leases {
		if l.endAsLost(cause, standing) {
			ended = append(ended, l)
		}
	}
	for _, l := range ended {
		l.reportLoss(cause)
	}
}

// endAsLost reports whether the loss is news to the holder.
func (l *Lease) endAsLost(cause error, standing store.Standing) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	was := l.state
	switch {
	case was == held && standing == store.Revoked && l.functions > 0:
		l.tellHolder(cause)
		l.renewAsRevoked()
	case was == held, was == leaving && standing != store.Revoked:
		if standing == store.Gone {
			l.clock = l.clock.Freed(time.Now())
		}
		l.end(cause)
		l.owner.untrack(l, l.started && standing != store.Gone)
	}
	return was == held
}

// end stops the renewals of a lease that has them, and its holder unless that has been told. l.mu is held.
func (l *Lease) end(cause error) {
	if l.state == held {
		l.tellHolder(cause)
	}
	l.state = stopped
	if l.timer != nil {
		l.timer.Stop()
	}
	if l.renewals.listens {
		l.claim.Listen(nil)
	}
}

// tellHolder is called with l.mu held, so that whoever learns of the end finds the contexts ended.
func (l *Lease) tellHolder(cause error) {
	l.cause = cause
	for _, follower := range l.followers {
		follower.cancel(cause)
	}
	l.followers = nil
}

func (l *Lease) reportLoss(cause error) {
	l.emit(EventLost, cause)
	l.mu.Lock()
	working := l.functions > 0
	if working {
		l.unstopped = cause
	}
	l.mu.Unlock()
	if !working {
		l.emit(EventStopped, cause)
	}
}

// beginWork is for a function that is about to run under the lease. endWork must follow.
func (l *Lease) beginWork() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.functions++
}

func (l *Lease) endWork() {
	l.mu.Lock()
	l.functions--
	if l.functions > 0 {
		l.mu.Unlock()
		return
	}
	if l.state == leaving { // its own holder may have forgotten it, so from now on it runs out
		l.end(l.cause)
		l.owner.untrack(l, true)
	}
	cause := l.unstopped
	l.unstopped = nil
	l.mu.Unlock()
	if cause != nil {
		l.emit(EventStopped, cause)
	}
}

func (l *Lease) emit(kind EventKind, err error) {
	l.config.observers.emit(func() Event {
		return Event{
			Kind: kind, ID: l.eventID, Context: l.Context(), Name: l.name, Mode: l.Mode(),
			Fence: l.token.Fence, Elapsed: time.Since(l.granted), Expiry: l.Expiry(), Err: err,
		}
	})
}
