package quorum

import (
	"context"
	"iter"
	"slices"
	"strings"

	"github.com/holdfast-go/holdfast/internal/protocol"
)

// Status reports a holder that has, or with the silent servers may have, a majority. The snapshot's grants are
// all that any server showed.
func (q *Quorum) Status(key string, done func(protocol.Snapshot, error)) {
	p := newPoll(q, func(snapshot protocol.Snapshot) bool { return len(snapshot.Holders) > 0 })
	for i, server := range q.servers {
		server.Status(key, func(snapshot protocol.Snapshot, err error) { p.cast(i, snapshot, err) })
	}
	go func() {
		p.count(func() bool {
			_, support := commonest(p.yes)
			return support >= q.majority || p.defeated()
		})
		if !p.quorate() && !p.defeated() {
			done(protocol.Snapshot{}, p.err())
			return
		}
		var merged protocol.Snapshot
		if holders, support := commonest(p.yes); len(p.no)+len(p.yes)-support <= q.spare() {
			merged.Holders = holders
		}
		for _, v := range p.yes {
			merged.Grants = append(merged.Grants, v.value.Grants...)
		}
		merged.Grants = slices.Compact(slices.Sorted(slices.Values(merged.Grants)))
		done(merged, nil)
	}()
}

// commonest returns the holder that most servers show, and how many do.
func commonest(votes []vote[protocol.Snapshot]) (holders []protocol.Holder, support int) {
	seen := make(map[string]int)
	for _, v := range votes {
		// A slow server may still have its own fence in place of the agreed one.
		id, _, _ := strings.Cut(v.value.Grants[0], ":")
		if seen[id]++; seen[id] > support {
			holders, support = v.value.Holders, seen[id]
		}
	}
	return holders, support
}

// Evict acts on every server, and needs a majority.
func (q *Quorum) Evict(eviction protocol.Eviction, done func(struct{}, error)) {
	p := newPoll(q, always[struct{}])
	for i, server := range q.servers {
		q.tasks.Begin()
		server.Evict(eviction, func(_ struct{}, err error) {
			defer q.tasks.End()
			p.cast(i, struct{}{}, err)
		})
	}
	go func() {
		if p.countPatiently(); !p.carried() {
			done(struct{}{}, p.err())
		} else {
			done(struct{}{}, nil)
		}
	}()
}

// Scan reads all servers at once until a majority is through, since every held lock is on one of those.
func (q *Quorum) Scan(ctx context.Context, glob string) iter.Seq2[[]string, error] {
	return func(yield func([]string, error) bool) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		p, pages := newPoll(q, always[struct{}]), make(chan []string)
		for i, server := range q.servers {
			go func() { p.votes <- vote[struct{}]{server: i, err: forward(ctx, server.Scan(ctx, glob), pages)} }()
		}
		for p.open() && !p.carried() {
			select {
			case v := <-p.votes:
				p.add(v)
			case keys := <-pages:
				if !yield(keys, nil) {
					return
				}
			}
		}
		if !p.carried() {
			yield(nil, p.err())
		}
	}
}

func forward(ctx context.Context, scan iter.Seq2[[]string, error], pages chan<- []string) error {
	for keys, err := range scan {
		if err != nil {
			return err
		}
		select {
		case pages <- keys:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}
