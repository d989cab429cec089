package protocol

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/holdfast-go/holdfast/internal/retry"
	"github.com/holdfast-go/holdfast/internal/store"
	"github.com/holdfast-go/holdfast/internal/transport"
)

// The reasons why Transact ran nothing, other than a fault.
var (
	ErrNotHeld   = errors.New("a lock key does not hold its token")
	ErrScattered = errors.New("the keys are not all in one cluster slot")
)

// A Transaction is commands that may run only while some exclusive locks are held.
type Transaction struct {
	Keys   []string
	Tokens []store.Token
	Cmds   []redis.Cmder
	// DelayRenewals is called once a renewal, or anything else, has touched a lock key between the check and EXEC.
	// The renewals should make way for the tries that follow, until resume is called.
	DelayRenewals func() (resume func())
}

// CheckCommands says why one of the commands may not be in a transaction.
func CheckCommands(cmds []redis.Cmder) error {
	for _, cmd := range cmds {
		if err := transport.CheckQueued(cmd); err != nil {
			return err
		}
	}
	return nil
}

// Transact carries out a transaction at most once, and returns nil if it ran. The commands have their own errors.
// After a [*store.Fault] of unknown fate it may have run. After any other error it has not, and never will.
func (s *Server) Transact(ctx context.Context, rdb redis.UniversalClient, t Transaction) error {
	guarded := transport.Transaction{Keys: t.Keys, Slot: int(slot(t.Keys[0])), Cmds: t.Cmds}
	for i, key := range t.Keys {
		if transport.IsCluster(rdb) && int(slot(key)) != guarded.Slot {
			return ErrScattered
		}
		guarded.Values = append(guarded.Values, FormatToken(t.Tokens[i]))
	}

	var firstFailure time.Time
	for failures := 1; ; failures++ {
		outcome, fault := s.transactInTurn(ctx, guarded, t.DelayRenewals)
		switch outcome {
		case transport.Ran:
			return nil
		case transport.InDoubt:
			// The caller may be about to look at the data, so this is done even if it has been cancelled.
			if err := s.abortLateExec(context.WithoutCancel(ctx), guarded); err != nil {
				fault.Err = fmt.Errorf("%w; it may yet run, until the lock is renewed, released or expires, since it could not be called off: %s", fault.Err, err.Error())
			}
			return fault
		case transport.Changed:
			return ErrNotHeld
		case transport.Scattered:
			return ErrScattered
		default:
		}

		if failures == 1 {
			firstFailure = time.Now()
		}
		if retry.GivesUp(false, failures, fault) || time.Since(firstFailure) > retry.SilenceLimit {
			return notRun(fault)
		}
		if err := retry.Sleep(ctx, retry.Backoff(failures)); err != nil {
			return &store.Fault{Err: err, Fate: store.NotSent}
		}
	}
}

// notRun is the fault of a transaction whose check got fault. Whatever became of the check, EXEC was not sent.
func notRun(fault *store.Fault) *store.Fault {
	if fault.Fate == store.Unknown {
		fault.Fate = store.NotSent
	}
	return fault
}

// transactInTurn waits for a connection that renewals can spare, and tries a transaction until nothing disturbs it.
// It keeps its turn between those tries, so that the renewals which make way are not held up for a second wait.
func (s *Server) transactInTurn(ctx context.Context, t transport.Transaction, delayRenewals func() func()) (transport.Outcome, *store.Fault) {
	const maxTries = 100
	giveBack, err := s.TakeConnection(ctx, t.Keys[0])
	if err != nil {
		return transport.NotRun, &store.Fault{Err: err, Fate: store.NotSent, Permanent: transport.IsPermanent(err)}
	}
	defer giveBack()

	outcome, fault := s.transport.Try(ctx, t)
	if outcome == transport.Disturbed {
		resume := delayRenewals()
		for tries := 1; outcome == transport.Disturbed && tries < maxTries; tries++ {
			outcome, fault = s.transport.Try(ctx, t)
		}
		resume()
	}

	if outcome == transport.Disturbed {
		err := errors.New("the lock was renewed during every try: is the TTL too short?")
		return transport.NotRun, &store.Fault{Err: err, Fate: store.NotSent}
	}
	return outcome, fault
}

var touchScript = script("touch")

// abortLateExec makes sure that an EXEC which is still on its way does nothing. That EXEC's connection watches the
// keys, so it is enough to touch one of them. A renewal would not do: the lease may have ended, and a renewal would
// then prolong, or even restore, a lock that nobody uses.
func (s *Server) abortLateExec(ctx context.Context, t transport.Transaction) error {
	ctx, cancel := context.WithTimeout(ctx, retry.SilenceLimit)
	defer cancel()
	touch := func() error {
		request := query{key: t.Keys[0], class: transport.Class{Urgent: true}, command: func(transport.Route) transport.Command {
			return transport.Command{Script: touchScript, Keys: t.Keys[:1], Args: t.Values[:1]}
		}}
		if fault := s.transport.Do(request).Fault; fault != nil {
			return fault
		}
		return nil
	}
	return retry.RideOut(ctx, touch, func(err error) bool { return !transport.OutOfReach(err) })
}
