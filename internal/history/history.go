// Package history keeps a record of the runs under an exclusive lock, in a side key of that lock.
//
// The key is a sorted set with one entry for each run, scored by the run's fence:
//
//	FENCE STARTED WRITTEN EXPIRES OUTCOME CODE[:REASON] OWNER
//
// The three times are the server's, in milliseconds. CODE is "-" until the run has ended, and only a lost run has a
// REASON. OWNER is the rest of the entry, as it is. A holder writes only the entry with its own fence, and the first
// end that it reports stands.
package history

import (
	"context"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/holdfast-go/holdfast"
	"github.com/holdfast-go/holdfast/internal/protocol"
)

// Outcome is how a run ended.
type Outcome string

// The outcomes. Died is never stored, since a run that has died says nothing.
const (
	Running Outcome = "running"
	OK      Outcome = "ok"
	Failed  Outcome = "failed"
	Stopped Outcome = "stopped" // it exited 0, but had been told to stop
	Lost    Outcome = "lost"
	Died    Outcome = "died"
)

// Reason is why a run was Lost.
type Reason string

// The reasons. Expired also stands for a key that was deleted, as by force: its holder cannot tell which.
const (
	Revoked Reason = "revoked"
	MaxHold Reason = "max-hold"
	Expired Reason = "expired"
)

// A Run is one entry of a history.
type Run struct {
	Name    string // the lock's
	Owner   string
	Fence   int64
	Outcome Outcome
	// Reason is empty unless the run was Lost, and also if its entry does not say why.
	Reason  Reason
	Started time.Time
	// Duration is the time so far of a run that is Running, and zero for one that Died.
	Duration time.Duration
	// ExitCode is set if the run has Reported.
	ExitCode int64
}

// Reported reports whether the run recorded its own end.
func (r Run) Reported() bool { return r.Outcome != Running && r.Outcome != Died }

// Ended is the end of a run that has Reported.
func (r Run) Ended() time.Time { return r.Started.Add(r.Duration) }

const historyKind = "history"

func keyOf(lockKey string) string { return protocol.SideKey(lockKey, historyKind) }

// reasonsKeyOf names a sorted set of "FENCE REASON", which stored histories may have beside their entries. Nothing
// writes to it.
func reasonsKeyOf(lockKey string) string { return protocol.SideKey(lockKey, "reasons") }

// Clear deletes the history of the lock with that key, and reports whether there was one.
func Clear(ctx context.Context, rdb redis.Cmdable, lockKey string) (bool, error) {
	// One key at a time, since a command on two is refused while their slot migrates, unless both exist.
	deleted, err := rdb.Del(ctx, keyOf(lockKey)).Result()
	if err == nil {
		err = rdb.Del(ctx, reasonsKeyOf(lockKey)).Err()
	}
	if err != nil {
		return false, unavailable("clear", err)
	}
	return deleted > 0, nil
}

func unavailable(action string, err error) error {
	return fmt.Errorf("%w: cannot %s the history: %w", holdfast.ErrUnavailable, action, err)
}
