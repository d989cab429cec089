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
	closed := make(chan struct{})
	close(closed) // so that no spare connection outlasts its call
	return scanKeys(ctx, rdb, keyType, glob, func(primary redis.UniversalClient) *connections { return newConnections(primary, closed) })
}

func scanKeys(ctx context.Context, rdb redis.UniversalClient, keyType, glob string, connectionsOf func(redis.UniversalClient) *connections) iter.Seq2[Page, error] {
	const pageSize = 1000
	return func(yield func(Page, error) bool) {
		primaries, err := retry.Interruptibly(ctx, func() ([]redis.UniversalClient, error) { return owners(ctx, rdb) })
		if err != nil {
			yield(Page{}, err)
			return
		}
		for _, primary := range primaries {
			connections := connectionsOf(primary)
			for cursor, more := uint64(0), true; more; more = cursor != 0 {
				from := cursor
				scan, err := read(ctx, connections, func(via commander) (*redis.ScanCmd, error) {
					scan := via.ScanType(ctx, from, glob, pageSize, keyType)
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
		for page, err := range scanKeys(ctx, t.rdb, "string", glob, t.connectionsOf) {
			var keys []string
			if err == nil {
				keys, err = read(ctx, t.connectionsOf(page.Primary), func(via commander) ([]string, error) {
					return withValuePrefix(ctx, via, page.Keys, valuePrefix)
				})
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

func (t *Transport) connectionsOf(primary redis.UniversalClient) *connections {
	if t.only != nil {
		return t.only.connections
	}
	return t.nodeFor(primary.(*redis.Client)).connections // as all of a cluster's are
}

func withValuePrefix(ctx context.Context, via commander, keys []string, prefix string) ([]string, error) {
	pipe := via.Pipeline()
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
