package store

import (
	"context"
	"time"
)

// Mode is the way in which a lock is held.
type Mode string

// The modes, as they are stored.
const (
	Exclusive Mode = "exclusive"
	Shared    Mode = "shared"
	Semaphore Mode = "semaphore"
)

// Limits of the stored format.
const (
	MinTTL = 100 * time.Millisecond
	// MaxSpan bounds a TTL, a minimum hold and a run-once window.
	MaxSpan = 30 * 24 * time.Hour
	// MaxNames bounds the names of one call.
	MaxNames = 1000
	// MaxPlace is the longest that a place in the queue lasts without a request.
	MaxPlace = 20 * time.Second
	// MaxOwnerBytes bounds an owner's label.
	MaxOwnerBytes = 256
)

const (
	// DefaultTTL is that of the library and of the command.
	DefaultTTL = 20 * time.Second
	// DefaultRecovery is the recovery window. It is as long, so that a lease with the default TTL never outlasts it.
	DefaultRecovery = DefaultTTL
)

// MaxReplicaWait is the longest that one request waits for replicas.
const MaxReplicaWait = time.Second

// Terms are what is stored with a grant. Durations are whole milliseconds.
type Terms struct {
	TTL, MinHold time.Duration
	Owner        string
}

// A Token names one grant.
type Token struct {
	ID    string
	Fence int64
	// Share says that the grant is of a read lock or a semaphore.
	Share bool
	Terms Terms
}

// A Request asks for a lock.
type Request struct {
	Key            string
	Terms          Terms
	Mode           Mode
	Permits, Limit int
	Replicas       int
	// Queue takes a place if the lock is held.
	Queue bool
	// EndsIfRefused says that the caller will not ask again.
	EndsIfRefused bool
	// MaxWaiters, if set, turns away a newcomer that would wait behind so many.
	MaxWaiters int
	// HeadStart places the caller as if it had come so much earlier.
	HeadStart time.Duration
	// Nested says that the caller holds the lock already, and so goes ahead of all who do not.
	Nested bool
	// Job says that the lock is for a run-once job, which needs no run within Window of a success.
	Job    bool
	Window time.Duration
	// Deadline, if set, is when the caller will leave.
	Deadline time.Time
	// Caller, if set, has the values that the Redis client's hooks are shown. Its end means nothing.
	Caller context.Context
}

// An Ask is what changes from one of a claim's requests to the next.
type Ask struct {
	Number int
	// Limit takes the place of the Request's.
	Limit int
	// Admitted says that the caller has been in the queue, and is no newcomer even if its place has been lost.
	Admitted bool
	// Beside is the id of the caller's own valid share, if this is a nested request for a read lock.
	Beside string
}

// Verdict is the kind of an Answer.
type Verdict int

// The verdicts.
const (
	// Failed says that there is no verdict, and Fault says why.
	Failed Verdict = iota
	Granted
	// Locked says that another holds the lock, and Refusal says more.
	Locked
	// Done says that the run-once job needs no run.
	Done
	// Void says that this claim will never be granted, as when its grant was revoked before its caller heard.
	Void
	// HandedOff is a notice: the lock has been granted for the rest of the place that the request took.
	HandedOff
	// Nudged is a notice: something may have changed, so it is worth asking again.
	Nudged
	// Evicted is a notice: the grant with that fence has been revoked or freed, as Standing says.
	Evicted
)

// An Answer is the reply to a request, or a notice.
type Answer struct {
	Verdict Verdict
	// Number is the request's.
	Number int
	ID     string
	Fence  int64
	// OutOfTurn says that a nested request may have been granted ahead of somebody.
	OutOfTurn bool
	// Beside says that it was granted in a recovery window, on the strength of [Ask.Beside].
	Beside   bool
	Refusal  *Refusal
	Fault    *Fault
	Standing Standing
}

// A Refusal says who is in the way, and what the caller can expect.
type Refusal struct {
	// Recovering says that nobody need be in the way: the server grants nothing before Remaining has passed.
	Recovering bool
	// Owner is empty for a foreign holder.
	Owner string
	// Remaining is how long the lock is held for, and Change how long until one of its holders runs out.
	// Both are negative for a key with no TTL.
	Remaining, Change time.Duration
	// Position is how many waiters are ahead.
	Position int
	// Full says that those are too many, and that the caller has no place.
	Full bool
	// Holders is how many hold a read lock or a semaphore. It is -1 for any other lock.
	Holders int
	// Waiters is how many others wait. For a caller that queues behind an exclusive holder it counts only those ahead.
	Waiters int
	// Notified says that a notice will announce the waiter's turn.
	Notified bool
	// Silent says that the holder is foreign, and will leave without a word.
	Silent bool
	// Pause, if set, is how long to stay away in place of polling, because contenders have collided.
	Pause time.Duration
}

// A Renewal makes a grant last for at least TTL from now.
type Renewal struct {
	Token    Token
	TTL      time.Duration
	Replicas int
	// ValidUntil is the end of the lease, until which a recovering server may restore its grant. It is zero for
	// a bare token, which may be long dead.
	ValidUntil time.Time
	// Resumed says that the handle was made from a token.
	Resumed bool
	// Revoked says that the holder knows of its revocation and has yet to stop. The grant then counts as held, and stays
	// revoked.
	Revoked bool
	// Wanted, if set, is asked when the renewal's turn to be sent has come, and may call it off. A quorum asks
	// for each server.
	Wanted func() bool
	// Caller is as in a [Request].
	Caller context.Context
}

// An Ending says how a claim ends. The zero value is for a caller that did no work under the lock: it gives up
// whatever the id has, and keeps no minimum hold.
type Ending struct {
	// Token is the grant that the caller has held. With AnyFence its id alone must match.
	Token    Token
	AnyFence bool
	// Valid says that the lease had not run out, so that on a recovering server it is not lost if it is missing.
	Valid   bool
	Handles Handles
	// Succeeded records a successful run of the claim's run-once job.
	Succeeded bool
	// Caller is as in a [Request].
	Caller context.Context
}

// Handles says whether a grant has others than the one that ends it. They must not put it back.
type Handles uint8

// What is known of them.
const (
	OneHandle Handles = iota
	// TokenHandedOut says that the server knows: a handle that is made from a token leaves word there.
	TokenHandedOut
	SeveralHandles
)

// Worked reports whether the caller has held the lock, and is not just leaving.
func (e *Ending) Worked() bool { return e.Token.ID != "" }

// Standing is what the server found of a grant.
type Standing string

// The standings.
const (
	Held    Standing = "held"
	Revoked Standing = "revoked"
	Gone    Standing = "gone"
	// Restored says that the grant was missing from a recovering server, and is held again.
	Restored Standing = "restored"
	// GoneOnResend says that the grant is gone, which an earlier try of the same release may have caused.
	GoneOnResend Standing = "gone on resend"
)
