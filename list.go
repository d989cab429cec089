package holdfast

import (
	"cmp"
	"context"
	"iter"
	"strings"
	"sync"

	"github.com/holdfast-go/holdfast/internal/protocol"
	"github.com/holdfast-go/holdfast/internal/store"
)

// List yields the held locks whose names match a Redis glob such as "user:*", in no order. An empty pattern
// matches all. The client's prefix and suffix are taken literally. Keys that are not holdfast's are left out.
//
// It scans the whole database as it goes, and is no snapshot. An error ends it.
func (c *Client) List(ctx context.Context, pattern string) iter.Seq2[Status, error] {
	pattern = cmp.Or(pattern, "*")
	glob := protocol.QuoteGlob(c.prefix) + pattern + protocol.QuoteGlob(c.suffix)
	return func(yield func(Status, error) bool) {
		if c.isClosed() {
			yield(Status{}, ErrClosed)
			return
		}
		seen := make(map[string]bool)
		for keys, fault := range c.store.Scan(ctx, glob) {
			if ctx.Err() != nil {
				fault = &store.Fault{Err: ctx.Err()}
			}
			if fault != nil {
				yield(Status{}, failed("list", pattern, fault))
				return
			}
			var names []string
			for _, key := range keys {
				if name, ok := c.nameOf(key); ok && !seen[name] {
					seen[name], names = true, append(names, name)
				}
			}
			statuses, errs := c.statuses(ctx, names)
			for i, status := range statuses {
				if errs[i] != nil {
					yield(status, errs[i])
					return
				}
				if held := len(status.Holders) > 0 && !status.Holders[0].Foreign; held && !yield(status, nil) {
					return
				}
			}
		}
	}
}

func (c *Client) nameOf(key string) (string, bool) {
	name := strings.TrimSuffix(strings.TrimPrefix(key, c.prefix), c.suffix)
	own, err := c.keyFor(name)
	return name, err == nil && own == key
}

// statuses asks for all at once, so that the requests travel together.
func (c *Client) statuses(ctx context.Context, names []string) ([]Status, []error) {
	statuses, errs := make([]Status, len(names)), make([]error, len(names))
	var wg sync.WaitGroup
	for i, name := range names {
		wg.Go(func() { statuses[i], errs[i] = c.Status(ctx, name) })
	}
	wg.Wait()
	return statuses, errs
}
