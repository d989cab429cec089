package quorum

import (
	"context"
	"iter"
	"slices"

	"github.com/holdfast-go/holdfast/internal/protocol"
)

// Status reports a holder that has, or with the silent servers may have, a majority. The snapshot's grants are
// all that any server showed.
func (q *Quorum) Status(key string, done func(protocol.Snapshot, error)) {
	votes := make(chan vote[protocol.Snapshot], len(q.servers))
	for i, server := range q.servers {
		server.Status(key, func(snapshot protocol.Snapshot, err error) { votes <- vote[protocol.Snapshot]{i, snapshot, err} })
	}
	go func() {
		t := count(q, votes, func(snapshot protocol.Snapshot) bool { return len(snapshot.Holders) > 0 })
		if !t.quorate() && !t.defeated() {
			done(protocol.Snapshot{}, t.err())
			return
		}
		var merged protocol.Snapshot
		seen, most := make(map[string]int), 0
		for _, v := range t.yes {
			identity := v.value.Grants[0]
			if seen[identity]++; seen[identity] > most && !t.defeated() {
				merged.Holders, most = v.value.Holders, seen[identity]
			}
			merged.Grants = append(merged.Grants, v.value.Grants...)
		}
		merged.Grants = slices.Compact(slices.Sorted(slices.Values(merged.Grants)))
		done(merged, nil)
	}()
}

// Evict acts on every server, and needs a majority.
func (q *Quorum) Evict(eviction protocol.Eviction, done func(struct{}, error)) {
	votes := make(chan vote[struct{}], len(q.servers))
	for i, server := range q.servers {
		q.tasks.Begin()
		server.Evict(eviction, func(_ struct{}, err error) {
			defer q.tasks.End()
			votes <- vote[struct{}]{server: i, err: err}
		})
	}
	go func() {
		if t := count(q, votes, func(struct{}) bool { return true }); !t.carried() {
			done(struct{}{}, t.err())
		} else {
			done(struct{}{}, nil)
		}
	}()
}

// Scan goes through servers until it has read a majority, since every held lock is on one of those.
func (q *Quorum) Scan(ctx context.Context, glob string) iter.Seq2[[]string, error] {
	return func(yield func([]string, error) bool) {
		t := &tally[struct{}]{quorum: q}
	servers:
		for i, server := range q.servers {
			for keys, err := range server.Scan(ctx, glob) {
				if err != nil {
					t.faults = append(t.faults, err)
					continue servers
				}
				if !yield(keys, nil) {
					return
				}
			}
			if t.yes = append(t.yes, vote[struct{}]{server: i}); t.carried() {
				return
			}
		}
		yield(nil, t.err())
	}
}
