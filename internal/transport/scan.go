package transport

import (
	"context"
	"iter"

	"github.com/redis/go-redis/v9"

	"github.com/holdfast-go/holdfast/internal/retry"
	"github.com/holdfast-go/holdfast/internal/store"
)

// A Page is some of the keys of one primary. It may have none.
type Page struct {
	Primary redis.UniversalClient
	Keys    []string
}

// ScanKeys yields the keys of a Redis type, such as "zset", that match the glob, from every primary of rdb. A key may
// come twice. An error is the last that it yields, and the end of ctx gives one at once.
func ScanKeys(ctx context.Context, rdb redis.UniversalClient, keyType, glob string) iter.Seq2[Page, error] {
	const pageSize = 1000
	return func(yield func(Page, error) bool) {
		primaries, err := retry.Interruptibly(ctx, func() ([]redis.UniversalClient, error) { return owners(ctx, rdb) })
		if err != nil {
			yield(Page{}, err)
			return
		}
		for _, primary := range primaries {
			for cursor, more := uint64(0), true; more; more = cursor != 0 {
				scan, err := retry.Interruptibly(ctx, func() (*redis.ScanCmd, error) {
					scan := primary.ScanType(ctx, cursor, glob, pageSize, keyType)
					return scan, scan.Err()
				})
				if err != nil {
					yield(Page{}, err)
					return
				}
				page := Page{Primary: primary}
				page.Keys, cursor = scan.Val()
				if !yield(page, nil) {
					return
				}
			}
		}
	}
}

// Scan yields, in pages, the string keys on every primary that match the glob and whose values start with
// valuePrefix. A page may be empty, and a key may come twice. Only that much of each value is read.
func (t *Transport) Scan(ctx context.Context, glob, valuePrefix string) iter.Seq2[[]string, *store.Fault] {
	return func(yield func([]string, *store.Fault) bool) {
		for page, err := range ScanKeys(ctx, t.rdb, "string", glob) {
			var keys []string
			if err == nil {
				keys, err = retry.Interruptibly(ctx, func() ([]string, error) { return withValuePrefix(ctx, page.Primary, page.Keys, valuePrefix) })
			}
			if err != nil {
				yield(nil, classify(err))
				return
			}
			if !yield(keys, nil) {
				return
			}
		}
	}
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
