package holdfast

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/holdfast-go/holdfast/internal/store"
)

// The outcomes that [errors.Is] tells apart.
var (
	// ErrLocked says that another holds the lock; [LockedError] has the details. A wait that its context
	// ended matches the context's error too.
	ErrLocked = errors.New("holdfast: the lock is held")
	// ErrDeadlock says that the caller asked to wait for a lock that it holds itself, with a context that ends when
	// that lease does. See [Reentrant]. It matches ErrLocked too.
	ErrDeadlock = newError("the caller would wait for itself", ErrLocked)
	// ErrQueueFull says that the caller would have had to wait behind more callers than [WithMaxWaiters] allows. It
	// matches ErrLocked too.
	ErrQueueFull = newError("the lock's queue is full", ErrLocked)
	// ErrLost says that a lease expired, was deleted, was revoked or reached its maximum hold. Loss is final.
	ErrLost = errors.New("holdfast: the lock was lost")
	// ErrRevoked says that a lease was lost to [Client.Revoke]. It matches ErrLost too.
	ErrRevoked = newError("the lock was revoked", ErrLost)
	// ErrReleased says that a lease has been released.
	ErrReleased = errors.New("holdfast: the lock was released")
	// ErrUnavailable says that the server gave no usable answer. The error wraps the cause.
	ErrUnavailable = errors.New("holdfast: the server is unavailable")
	// ErrRejected says that trying again will not help: a wrong password, a missing permission, a full server,
	// a key of another type. It matches ErrUnavailable too.
	ErrRejected = newError("the server rejected the request", ErrUnavailable)
	// ErrRecovering says that the server has just started or may have lost locks, and grants nothing new until the
	// window of [WithRecovery] is over. The error says how long that is. It matches ErrUnavailable too.
	ErrRecovering = newError("the server is recovering", ErrUnavailable)
	// ErrInDoubt says that a transaction of [Lease.TxPipelined] may have run, so that repeating it could apply it
	// twice. It matches ErrUnavailable too.
	ErrInDoubt = newError("the transaction may have run", ErrUnavailable)
	// ErrInvalid says that a name, token, option or client is unusable. Nothing was sent.
	ErrInvalid = errors.New("holdfast: invalid argument")
	// ErrClosed says that the client is closed.
	ErrClosed = errors.New("holdfast: the client is closed")
)

// LockedError says who holds a lock. It matches [ErrLocked].
type LockedError struct {
	Name string
	// Owner is the holder's label, or empty if the holder is not holdfast. Of several holders it is the one
	// with the most time left.
	Owner string
	// Remaining is how long the lock is held for unless it is renewed or released. It is negative for a
	// foreign key with no TTL.
	Remaining time.Duration

	own bool // the caller's context carries a lease on the lock
	// shares is set for a read lock or a semaphore.
	shares shareCount
}

type shareCount struct {
	known            bool
	holders, waiters int
}

func (e *LockedError) Error() string {
	if e.own {
		return fmt.Sprintf("holdfast: %q is held, and the caller holds it itself", e.Name)
	}
	if e.shares.known && e.shares.holders == 0 {
		return fmt.Sprintf("holdfast: %q has no holder, but the limit is too low to let the next caller in (waiting: %d)", e.Name, e.shares.waiters)
	}
	owner := "another Redis client"
	if e.Owner != "" {
		quoted := strconv.Quote(e.Owner) // keeps control characters from the terminal
		owner = quoted[1 : len(quoted)-1]
	}
	if e.Remaining < 0 {
		return fmt.Sprintf("holdfast: %q is held by %s, with no expiry", e.Name, owner)
	}
	text := fmt.Sprintf("holdfast: %q is held by %s for up to %s more", e.Name, owner, rounded(e.Remaining))
	if e.shares.known {
		text += fmt.Sprintf(" (holding: %d, waiting: %d)", e.shares.holders, e.shares.waiters)
	}
	return text
}

// Is reports whether target is [ErrLocked].
func (e *LockedError) Is(target error) bool { return target == ErrLocked }

func rounded(d time.Duration) time.Duration {
	if d >= 10*time.Second {
		return d.Round(time.Second)
	}
	return d.Round(time.Millisecond)
}

// taggedError matches its tags without repeating their texts.
type taggedError struct {
	text string
	tags []error
}

func newError(text string, tags ...error) error { return &taggedError{text, tags} }

func (e *taggedError) Error() string   { return "holdfast: " + e.text }
func (e *taggedError) Unwrap() []error { return e.tags }

var (
	errNilFunc   = invalid("the function to run is nil")
	errNilOption = invalid("an option is nil")
)

func invalid(reason string) error { return newError(reason, ErrInvalid) }

// refused describes what the store cannot do, if anything.
func refused(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, errors.ErrUnsupported):
		return newError(err.Error(), errors.ErrUnsupported)
	}
	return invalid(err.Error())
}

func lost(name, how string) error {
	return newError(fmt.Sprintf("the lock %q was lost: %s", name, how), ErrLost)
}

func revoked(name string) error {
	return newError(fmt.Sprintf("the lock %q was revoked", name), ErrRevoked)
}

func evictionError(name string, standing store.Standing) error {
	if standing == store.Revoked {
		return revoked(name)
	}
	return goneError(name)
}

func goneError(name string) error {
	return lost(name, "its key expired, was deleted or was taken over")
}

const whyRecovering = "it has just started or may have lost locks; in tests, use WithRecovery(0) or HOLDFAST_RECOVERY=0"

func recovering(action, name string, left time.Duration) error {
	text := fmt.Sprintf("cannot %s %q: the server is recovering for %s more (%s)", action, name, rounded(left), whyRecovering)
	return newError(text, ErrRecovering, &store.Fault{Err: ErrRecovering, Fate: store.Answered, Recovering: left})
}

// failed describes an action on a lock that got no usable answer, or that its caller cancelled.
func failed(action, name string, fault *store.Fault) error {
	text := fmt.Sprintf("cannot %s %q: %v", action, name, fault)
	switch {
	case errors.Is(fault, context.Canceled):
		return newError(text, fault.Err)
	case errors.Is(fault, errors.ErrUnsupported):
		return refused(fault)
	case fault.Recovering > 0:
		return recovering(action, name, fault.Recovering)
	case fault.Permanent:
		return newError(text, ErrRejected, fault)
	}
	return newError(text, ErrUnavailable, fault)
}
