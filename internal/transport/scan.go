package transport

import (
	"context"
	"iter"

	"github.com/redis/go-redis/v9"

	"github.com/holdfast-go/holdfast/internal/retry"
	"github.com/holdfast-go/holdfast/internal/store"
)

// Scan yields, in pages, the string keys on every primary that match the glob and whose values start with
// valuePrefix. A page may be empty, and a key may come twice. Only that much of each value is read.
func (t *Transport) Scan(ctx context.Context, glob, valuePrefix string) iter.Seq2[[]string, *store.Fault] {
	return func(yield func([]string, *store.Fault) bool) {
		primaries, err := retry.Interruptibly(ctx, func() ([]redis.UniversalClient, error) { return t.owners(ctx) })
		if err != nil {
			yield(nil, classify(err))
			return
		}
		for _, primary := range primaries {
			for cursor, more := uint64(0), true; more; {
				p, err := retry.Interruptibly(ctx, func() (page, error) { return readPage(ctx, primary, cursor, glob, valuePrefix) })
				if err != nil {
					yield(nil, classify(err))
				}
				if err != nil || !yield(p.keys, nil) {
					return
				}
				cursor, more = p.next, p.next != 0
			}
		}
	}
}

type page struct {
	keys []string
	next uint64
}

func readPage(ctx context.Context, rdb redis.UniversalClient, cursor uint64, glob, valuePrefix string) (page, error) {
	const pageSize = 1000
	keys, next, err := rdb.ScanType(ctx, cursor, glob, pageSize, "string").Result()
	if err == nil {
		keys, err = withValuePrefix(ctx, rdb, keys, valuePrefix)
	}
	return page{keys, next}, err
}

func withValuePrefix(ctx context.Context, rdb redis.UniversalClient, keys []string, prefix string) ([]string, error) {
	pipe := rdb.Pipeline()
	starts := make([]*redis.StringCmd, len(keys))
	for i, key := range keys {
		starts[i] = pipe.GetRange(ctx, key, 0, int64(len(prefix)-1))
	}
	if _, err := pipe.Exec(ctx); err != nil && !fromServer(err) {
		return nil, err
	}
	var matches []string
	for i, start := range starts {
		_, _, moved := redirect(start.Err())
		switch err := start.Err(); {
		case start.Val() == prefix || moved:
			matches = append(matches, keys[i])
		case err != nil && !HasCode(err, "WRONGTYPE") && !deniedKey(err):
			return nil, err
		}
	}
	return matches, nil
}
