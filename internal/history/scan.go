package history

import (
	"context"
	"iter"
	"slices"
	"strings"

	"github.com/holdfast-go/holdfast/internal/protocol"
	"github.com/holdfast-go/holdfast/internal/transport"
)

// readBatch is how many histories are read together. A full one has about 10 KB.
const readBatch = 100

// ReadAll yields the histories of the locks whose names match a Redis glob, in no order. One may come twice. It scans
// the whole database, on every primary, and calls found with the number of names so far. An error is the last that
// it yields.
func (r Reader) ReadAll(ctx context.Context, pattern string, found func(count int)) iter.Seq2[History, error] {
	glob := protocol.QuoteGlob(r.Prefix) + pattern + protocol.QuoteGlob(r.Suffix) + protocol.Reserved + historyKind + "*"
	return func(yield func(History, error) bool) {
		count := 0
		for page, err := range transport.ScanKeys(ctx, r.Redis, "zset", glob) {
			if err != nil {
				yield(History{}, unavailable("find", err))
				return
			}
			names := r.namesOf(page.Keys)
			count += len(names)
			found(count)
			for batch := range slices.Chunk(names, readBatch) {
				histories, err := r.Read(ctx, batch...)
				if err != nil {
					yield(History{}, err)
					return
				}
				for _, h := range histories {
					if expired := len(h.Runs) == 0; !expired && !yield(h, nil) {
						return
					}
				}
			}
		}
	}
}

// namesOf returns the names of the locks whose histories are among keys.
func (r Reader) namesOf(keys []string) (names []string) {
	for _, key := range keys {
		// A lock's key may end with the start of what is reserved.
		lockKey, _, _ := strings.Cut(key, protocol.Reserved+historyKind)
		name := strings.TrimSuffix(strings.TrimPrefix(lockKey, r.Prefix), r.Suffix)
		if name != "" && keyOf(r.lockKey(name)) == key {
			names = append(names, name)
		}
	}
	return names
}
