package simulation

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/holdfast-go/holdfast"
	"github.com/holdfast-go/holdfast/internal/testenv"
)

// Each transfer reads two accounts and writes them back, so one that runs late or twice shows in the totals.
func TestTransfersLoseAndDoubleNothing(t *testing.T) {
	const fixed = 2 * time.Second
	for seed := range uint64(8) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			simulate(t, 1, func(w *world) {
				var done, uncertain, refused atomic.Int64
				var wg sync.WaitGroup
				for host := range uint64(hostCount) {
					h, d := w.newHost(holdfast.WithTTL(fixed)), newDice(seed*hostCount+host)
					wg.Go(func() {
						for range 25 {
							switch err := transfer(w, h, d, fixed); {
							case err == nil:
								done.Add(1)
							case errors.Is(err, holdfast.ErrInDoubt):
								uncertain.Add(1)
							case errors.Is(err, holdfast.ErrLost), errors.Is(err, holdfast.ErrUnavailable):
								refused.Add(1)
							default:
								w.Error(err)
							}
						}
					})
				}
				wg.Wait()
				w.pass(time.Minute)
				total := func(key string) int64 { n, _ := w.newHost().rdb.Get(w.Context(), key).Int64(); return n }
				ran := total("transfers")
				if total("from") != -ran || total("to") != ran || ran < done.Load() || ran > done.Load()+uncertain.Load() {
					w.Errorf("%d ran, %d succeeded and %d may have, and the accounts have %d and %d", ran, done.Load(), uncertain.Load(), total("from"), total("to"))
				}
				if done.Load() == 0 || uncertain.Load() == 0 || refused.Load() == 0 {
					w.Errorf("%d succeeded, %d may have and %d were refused: want some of each", done.Load(), uncertain.Load(), refused.Load())
				}
			})
		})
	}
}

// transfer is held up for about a TTL at some step, or loses its reply.
func transfer(w *world, h *host, d dice, ttl time.Duration) error {
	ctx := w.Context()
	lease, err := h.Acquire(ctx, "bank", holdfast.WithAutoRenew(false))
	if err != nil {
		return err
	}
	defer func() { _ = lease.Release(ctx) }()
	from, _ := h.rdb.Get(ctx, "from").Int64()
	to, _ := h.rdb.Get(ctx, "to").Int64()
	switch step, pause := pick(d, "", "", "work", "watch", "mget", "exists", "incr", "reply"), ttl/2+d.upTo(ttl); step {
	case "":
	case "work":
		time.Sleep(pause)
	case "reply":
		defer h.link.DropReply(testenv.Commit()).Lift()
	default:
		time.AfterFunc(pause, h.link.HoldRequests(testenv.First(1, testenv.Command(step))).Lift)
	}
	_, err = lease.TxPipelined(ctx, func(tx redis.Pipeliner) error {
		tx.MSet(ctx, "from", from-1, "to", to+1)
		return tx.Incr(ctx, "transfers").Err()
	})
	return err
}

func TestTransactionsLeaveTimeForTheRenewalOfALeaseWithALongGrace(t *testing.T) {
	simulate(t, 1, func(w *world) {
		h := w.newHost()
		w.warmUp(h)
		lease := w.hold(h, "job", holdfast.WithTTL(time.Second), holdfast.WithGrace(450*time.Millisecond))
		h.link.Distance(50 * time.Millisecond)
		for w.now() < 20*time.Second {
			time.Sleep(7 * time.Millisecond)
			w.must(countOnce(w, lease))
		}
	})
}

func countOnce(w *world, lease *holdfast.Lease) error {
	return errOf(lease.TxPipelined(w.Context(), func(p redis.Pipeliner) error { return p.Incr(w.Context(), "n").Err() }))
}

// Calling a transaction off prolongs no lock.
// A lease that has ended sends no renewal, so nothing else would touch its key.
func TestLateExecIsCalledOffWithoutProlongingALeaseThatHasEnded(t *testing.T) {
	simulate(t, 1, func(w *world) {
		h := w.newHost()
		lease := w.hold(h, "job", holdfast.WithTTL(time.Minute), holdfast.WithMaxHold(time.Second))
		expiry := w.now() + time.Minute
		late := h.link.HoldRequests(testenv.Commit())
		w.wantError(countOnce(w, lease), holdfast.ErrInDoubt, "may have run")
		w.wantError(lease.Err(), holdfast.ErrLost, "maximum hold")

		late.Lift()
		w.pass(time.Second)
		w.wantFree("n")
		w.pass(expiry - w.now() + time.Millisecond)
		w.wantFree("job")
	})
}

func TestTransactionInDoubtKeepsTryingToCallOffItsExec(t *testing.T) {
	for outage, calledOff := range map[time.Duration]bool{15 * time.Second: true, time.Minute: false} {
		t.Run(fmt.Sprint("an outage of ", outage), func(t *testing.T) {
			simulate(t, 1, func(w *world) {
				h := w.newHost()
				lease := w.hold(h, "job", holdfast.WithTTL(time.Hour))
				late := h.link.HoldRequests(testenv.Commit())
				time.AfterFunc(outage, h.link.Reject(testenv.Script, "ERR Connection timed out").Lift)

				err := countOnce(w, lease)
				w.wantError(err, holdfast.ErrInDoubt, "may have run")
				if warns := strings.Contains(err.Error(), "may yet run"); warns == calledOff || w.now() > 30*time.Second {
					w.Errorf("after %s got %v", w.now(), err)
				}

				// Where it could not be called off, the release does that.
				if !calledOff {
					w.pass(outage)
					w.must(lease.Release(w.Context()))
				}
				late.Lift()
				w.pass(time.Second)
				w.wantFree("n")
			})
		})
	}
}

func TestTransactionIsNotSentOnceItsCallerHasLeft(t *testing.T) {
	simulate(t, 1, func(w *world) {
		h := w.newHost()
		lease := w.hold(h, "job")
		ctx, cancel := context.WithCancel(w.Context())
		time.AfterFunc(time.Second, cancel)
		time.AfterFunc(2*time.Second, h.link.HoldReplies(testenv.Command("mget")).Lift)
		_, err := lease.TxPipelined(ctx, func(p redis.Pipeliner) error { return p.Incr(ctx, "n").Err() })
		w.wantError(err, context.Canceled, "cannot run a transaction")
		w.wantFree("n")
	})
}

// Transactions wait their turn for a connection.
// Each transaction keeps a connection for three round trips, so together they want far more than the pool has.
func TestTransactionsOfManyHoldersCostNoLease(t *testing.T) {
	const holders, ttl = 1000, 20 * time.Second
	simulate(t, 1, func(w *world) {
		h := w.newHost()
		options := h.link.Options()
		options.PoolSize = 20
		rdb := redis.NewClient(options)
		defer rdb.Close()
		locks, err := holdfast.New(rdb, holdfast.WithTTL(ttl))
		w.must(err)
		defer locks.Close()
		h.link.Distance(50 * time.Millisecond)

		var committed atomic.Int64
		results := make([]error, holders)
		end := w.now() + 2*ttl
		var wg sync.WaitGroup
		for i := range holders {
			wg.Go(func() {
				results[i] = locks.Do(w.Context(), fmt.Sprint("job", i), func(_ context.Context, lease *holdfast.Lease) error {
					for w.now() < end {
						if err := countOnce(w, lease); err != nil {
							return err
						}
						committed.Add(1)
					}
					return nil
				})
			})
		}

		// Other locks do not wait behind the transactions.
		w.pass(ttl / 2)
		began := w.now()
		if err := locks.Do(w.Context(), "other", nothing); err != nil || w.now()-began > time.Second {
			w.Errorf("another lock took %s, and gave %v", w.now()-began, err)
		}

		wg.Wait()
		if failed := slices.DeleteFunc(results, func(err error) bool { return err == nil }); len(failed) > 0 {
			w.Errorf("%d holders failed, the first with: %v", len(failed), failed[0])
		}
		ran, err := rdb.Get(w.Context(), "n").Int64()
		w.must(err)
		if ran != committed.Load() || ran < holders {
			w.Errorf("%d transactions ran, and %d succeeded", ran, committed.Load())
		}
		w.Logf("%d transactions in %s", ran, w.now())
	})
}

func TestTransactionLeavesItsTurnWhenItsLeaseOrContextEnds(t *testing.T) {
	simulate(t, 1, func(w *world) {
		h := w.newHost()
		options := h.link.Options()
		options.PoolSize, options.ReadTimeout = 2, time.Hour
		rdb := redis.NewClient(options)
		defer rdb.Close()
		locks, err := holdfast.New(rdb)
		w.must(err)
		defer locks.Close()
		slow, err := locks.Acquire(w.Context(), "slow")
		w.must(err)
		brief, err := locks.Acquire(w.Context(), "brief", holdfast.WithMaxHold(2*time.Second))
		w.must(err)

		stuck := h.link.HoldRequests(testenv.First(1, testenv.Command("exists")))
		first := start(w, func() (struct{}, error) { return struct{}{}, countOnce(w, slow) })
		ctx, cancel := context.WithTimeout(w.Context(), time.Second)
		defer cancel()
		_, err = slow.TxPipelined(ctx, func(p redis.Pipeliner) error { return p.Incr(ctx, "n").Err() })
		w.wantError(err, context.DeadlineExceeded, "cannot run a transaction")
		w.wantNow(time.Second)
		w.wantError(countOnce(w, brief), holdfast.ErrLost, "maximum hold")
		w.wantNow(2 * time.Second)
		w.wantFree("n")

		stuck.Lift()
		first.succeeded(w)
		w.must(countOnce(w, slow))
	})
}

func TestTransactionNeedsTwoRoundTrips(t *testing.T) {
	simulate(t, 1, func(w *world) {
		h := w.newHost()
		lease := w.hold(h, "job")
		h.link.Distance(10 * time.Millisecond)
		began := w.now()
		w.must(countOnce(w, lease))
		w.wantNow(began + 40*time.Millisecond)
	})
}
