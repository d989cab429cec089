//go:build unix

package chaos

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"
)

// A misbooking is a transfer that did not find the accounts as it had read them, or that moved its coin twice.
type misbooking struct {
	Hold   hold
	Detail string
	At     moment
}

// transfer moves a coin between two accounts that are in the same Redis as their lock, with no fence. It never
// consults its lease between reading and writing, however long it has been paused.
func (r *runner) transfer(ctx context.Context, h hold) error {
	const accounts = "{bank}:accounts"
	l, err := r.locks.Acquire(ctx, "{bank}:lock")
	if err != nil {
		return err
	}
	defer func() { r.expect(h.Job, l.Release(ctx), faultErrors...) }()
	h = r.use(h, l, workFor(0))

	var read struct {
		From int64 `redis:"from"`
		To   int64 `redis:"to"`
	}
	if r.rdb.HGetAll(ctx, accounts).Scan(&read) != nil {
		return nil
	}
	time.Sleep(10 * r.briefly()) // so that a pause often falls here
	var from, to *redis.IntCmd
	if _, err := l.TxPipelined(ctx, func(tx redis.Pipeliner) error {
		from, to = tx.HIncrBy(ctx, accounts, "from", -1), tx.HIncrBy(ctx, accounts, "to", 1)
		return tx.Expire(ctx, accounts, time.Hour).Err()
	}); err != nil {
		return err
	}
	if from.Val() != read.From-1 || to.Val() != read.To+1 {
		r.report(report{Misbooking: &misbooking{h, fmt.Sprintf("read %+v, and left %d and %d", read, from.Val(), to.Val()), now()}})
	}
	return nil
}

// checkTransfers excuses those under which the server itself lost data.
func (h *history) checkTransfers() (found []violation) {
	for _, m := range h.misbookings {
		if !slices.ContainsFunc(h.faults, func(e episode) bool { return e.damage >= losesReleases && e.touches(m.Hold.Asked, m.At) }) {
			found = append(found, violation{misbooked, fmt.Sprintf("%v\n%s", m.Hold, m.Detail), m.At})
		}
	}
	return found
}
