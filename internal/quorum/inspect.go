package quorum

import (
	"cmp"
	"context"
	"iter"
	"slices"
	"strings"
	"time"

	"github.com/holdfast-go/holdfast/internal/store"
)

// Status reports a holder that has, or with the silent servers may have, a majority.
func (q *Quorum) Status(ctx context.Context, key string, detail store.Detail) (store.Snapshot, *store.Fault) {
	asking, cancel := context.WithCancel(ctx)
	defer cancel()
	p := poll[store.Snapshot]{
		isYes: func(snapshot store.Snapshot) bool { return len(snapshot.Holders) > 0 },
		enough: func(t *tally[store.Snapshot]) bool {
			_, support := commonest(t.yes)
			return (support >= q.majority || t.defeated()) && q.recovering(slices.Concat(t.yes, t.no)) == 0
		},
	}
	t := p.await(q, func(server int) (store.Snapshot, *store.Fault) { return q.servers[server].Status(asking, key, detail) })
	if !t.quorate() && !t.defeated() {
		return store.Snapshot{}, t.fault()
	}
	merged := store.Snapshot{Recovering: q.recovering(slices.Concat(t.yes, t.no))}
	if holders, support := commonest(t.yes); len(t.no)+len(t.yes)-support <= q.spare() {
		merged.Holders = holders
	}
	for _, v := range t.yes {
		holder := v.value.Holders[0]
		if !slices.ContainsFunc(slices.Concat(merged.Holders, merged.Strays), func(h store.Holder) bool { return h.Grant == holder.Grant }) {
			merged.Strays = append(merged.Strays, holder)
		}
	}
	return merged, nil
}

// recovering is how long it will be until a majority of the servers that have answered grants again.
func (q *Quorum) recovering(votes []vote[store.Snapshot]) time.Duration {
	slices.SortFunc(votes, func(a, b vote[store.Snapshot]) int { return cmp.Compare(a.value.Recovering, b.value.Recovering) })
	return votes[min(q.majority, len(votes))-1].value.Recovering
}

// commonest returns the holder that most servers show, and how many do.
func commonest(votes []vote[store.Snapshot]) (holders []store.Holder, support int) {
	seen := make(map[string]int)
	for _, v := range votes {
		// A slow server may still have its own fence in place of the agreed one.
		id, _, _ := strings.Cut(v.value.Holders[0].Grant, ":")
		if seen[id]++; seen[id] > support {
			holders, support = v.value.Holders, seen[id]
		}
	}
	return holders, support
}

// Evict acts on every server, and needs a majority.
func (q *Quorum) Evict(ctx context.Context, eviction store.Eviction) *store.Fault {
	// Once there is a majority, the slower servers get the request whatever becomes of ctx.
	asking, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer context.AfterFunc(ctx, cancel)()
	p := poll[struct{}]{isYes: always[struct{}], patient: true}
	t := p.await(q, func(server int) (struct{}, *store.Fault) {
		return struct{}{}, q.servers[server].Evict(asking, eviction)
	})
	switch {
	case t.carried():
		return nil
	case ctx.Err() != nil:
		return &store.Fault{Err: ctx.Err()}
	}
	return t.fault()
}

// Scan reads all servers at once until a majority is through, since every held lock is on one of those.
func (q *Quorum) Scan(ctx context.Context, glob string) iter.Seq2[[]string, *store.Fault] {
	return func(yield func([]string, *store.Fault) bool) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		pages, over := make(chan []string), make(chan *tally[struct{}], 1)
		go func() {
			p := poll[struct{}]{isYes: always[struct{}], patient: true}
			over <- p.await(q, func(server int) (struct{}, *store.Fault) {
				return struct{}{}, forward(ctx, q.servers[server].Scan(ctx, glob), pages)
			})
		}()
		for {
			select {
			case t := <-over:
				if !t.carried() {
					yield(nil, t.fault())
				}
				return
			case keys := <-pages:
				if !yield(keys, nil) {
					return
				}
			}
		}
	}
}

func forward(ctx context.Context, scan iter.Seq2[[]string, *store.Fault], pages chan<- []string) *store.Fault {
	for keys, fault := range scan {
		if fault != nil {
			return fault
		}
		select {
		case pages <- keys:
		case <-ctx.Done():
			return &store.Fault{Err: ctx.Err()}
		}
	}
	return nil
}
