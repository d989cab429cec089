package store

import (
	"errors"
	"time"
)

// ErrMaxHold is matched by the loss of a lease that has reached its maximum hold.
var ErrMaxHold = errors.New("the lease reached its maximum hold")

// Fate is what is known of a request that failed.
type Fate int

// The fates.
const (
	// Unknown is the fate of a request that may have run, or may still run.
	Unknown Fate = iota
	// NotSent is the fate of one that never left this process.
	NotSent
	// Answered is the fate of one that Redis itself replied to. It may have run in part, and will do no more.
	Answered
)

// A Fault is why a request got no usable answer.
type Fault struct {
	Err  error
	Fate Fate
	// Permanent says that the same request would fail in the same way again.
	Permanent bool
	// TurnedAway says that Redis refused the request before any of it ran.
	TurnedAway bool
	// Admitted says that the server had taken an earlier request of the same call.
	Admitted bool
	// ClientClosed says that the Redis client has been closed, which nothing on the server can mend.
	ClientClosed bool
	// PasswordChanged says that the server refuses a client that it used to let in, which may have the new password soon.
	PasswordChanged bool
	// Migrating says that the server is well, and that the lock's keys are moving to another cluster node.
	Migrating bool
	// Recovering, if set, is how much longer the server will not vouch for a bare token.
	Recovering time.Duration
}

func (f *Fault) Error() string { return f.Err.Error() }
func (f *Fault) Unwrap() error { return f.Err }
