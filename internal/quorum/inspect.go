package quorum

import (
	"cmp"
	"context"
	"iter"
	"slices"
	"time"

	"github.com/holdfast-go/holdfast/internal/protocol"
	"github.com/holdfast-go/holdfast/internal/store"
)

// Status reports a holder that has, or with the silent servers may have, a majority.
func (q *Quorum) Status(ctx context.Context, key string, detail store.Detail) (store.Snapshot, *store.Fault) {
	asking, cancel := context.WithCancel(ctx)
	defer cancel()
	v := newVote(q, func(snapshot store.Snapshot) bool { return len(snapshot.Holders) > 0 })
	v.askEach(func(server int) (store.Snapshot, *store.Fault) { return q.servers[server].Status(asking, key, detail) })
	v.count(func() bool {
		_, _, agreeing := commonest(v.yes)
		isClear := agreeing >= v.majority() || v.defeated()
		return isClear && recovering(&v.tally) == 0
	})
	if !v.quorate() && !v.defeated() {
		return store.Snapshot{}, v.fault()
	}

	merged := store.Snapshot{Recovering: recovering(&v.tally)}
	holders, support, _ := commonest(v.yes)
	if dissent := len(v.no) + len(v.yes) - support; dissent <= v.spare() {
		merged.Holders = holders
	}
	for _, b := range v.yes {
		holder := b.value.Holders[0]
		isSame := func(h store.Holder) bool { return h.Grant == holder.Grant }
		if !slices.ContainsFunc(slices.Concat(merged.Holders, merged.Minority), isSame) {
			merged.Minority = append(merged.Minority, holder)
		}
	}
	return merged, nil
}

// StatusIfChanged always reads the status, which has one holder at most.
func (q *Quorum) StatusIfChanged(ctx context.Context, key, _ string) (store.Snapshot, *store.Fault) {
	return q.Status(ctx, key, store.Everything)
}

// StatusOfShare is part of [store.Store].
func (*Quorum) StatusOfShare(context.Context, string, string) (store.Snapshot, *store.Fault) {
	return store.Snapshot{}, &store.Fault{Err: unsupported("shares"), Fate: store.NotSent}
}

// Glance tells nothing, since each lock needs a vote.
func (*Quorum) Glance(context.Context, []string) map[string]store.Snapshot { return nil }

// recovering is how long it will be until a majority of the servers that have answered grants again.
func recovering(t *tally[store.Snapshot]) time.Duration {
	answers := slices.Concat(t.yes, t.no)
	slices.SortFunc(answers, func(a, b ballot[store.Snapshot]) int { return cmp.Compare(a.value.Recovering, b.value.Recovering) })
	return answers[min(t.majority(), len(answers))-1].value.Recovering
}

// commonest returns the holder that most servers show, how many do, and how many of those agree on its fence. A slow
// server may still have its own fence in place of the agreed one.
func commonest(ballots []ballot[store.Snapshot]) (holders []store.Holder, support, agreeing int) {
	byID, byGrant := map[string]int{}, map[string]int{}
	for _, b := range ballots {
		grant := b.value.Holders[0].Grant
		id, _ := protocol.SplitGrant(grant)
		byID[id]++
		byGrant[grant]++
	}
	for _, b := range ballots {
		grant := b.value.Holders[0].Grant
		id, _ := protocol.SplitGrant(grant)
		if byID[id] > support || byID[id] == support && byGrant[grant] > agreeing {
			holders, support, agreeing = b.value.Holders, byID[id], byGrant[grant]
		}
	}
	return holders, support, agreeing
}

// Evict acts on every server, and needs a majority.
func (q *Quorum) Evict(ctx context.Context, eviction store.Eviction) *store.Fault {
	// Once there is a majority, the slower servers get the request whatever becomes of ctx.
	asking, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer context.AfterFunc(ctx, cancel)()
	v := newVote(q, always[struct{}])
	v.askEach(func(server int) (struct{}, *store.Fault) {
		return struct{}{}, q.servers[server].Evict(asking, eviction)
	})
	v.countPatiently()
	switch {
	case v.carried():
		return nil
	case ctx.Err() != nil:
		return &store.Fault{Err: ctx.Err()}
	}
	return v.fault()
}

// Scan reads all servers at once until a majority is through, since every held lock is on one of those.
func (q *Quorum) Scan(ctx context.Context, glob string) iter.Seq2[[]string, *store.Fault] {
	return func(yield func([]string, *store.Fault) bool) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		pages := make(chan []string)
		v := newVote(q, always[struct{}])
		v.askEach(func(server int) (struct{}, *store.Fault) {
			return struct{}{}, forward(ctx, q.servers[server].Scan(ctx, glob), pages)
		})
		counted := make(chan struct{})
		go func() {
			defer close(counted)
			v.countPatiently()
		}()
		for {
			select {
			case <-counted:
				if !v.carried() {
					yield(nil, v.fault())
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
