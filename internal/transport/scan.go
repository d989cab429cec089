package transport

import (
	"context"
	"iter"

	"github.com/redis/go-redis/v9"
)

// Scan yields, in pages, the string keys on every primary that match the glob and whose values start with
// valuePrefix. A page may be empty, and a key may come twice. Only that much of each value is read.
func (t *Transport) Scan(ctx context.Context, glob, valuePrefix string) iter.Seq2[[]string, error] {
	const pageSize = 1000
	return func(yield func([]string, error) bool) {
		primaries, err := t.primaries(ctx)
		if err != nil {
			yield(nil, err)
			return
		}
		for _, primary := range primaries {
			for cursor, more := uint64(0), true; more; more = cursor != 0 {
				var keys []string
				keys, cursor, err = primary.ScanType(ctx, cursor, glob, pageSize, "string").Result()
				if err == nil {
					keys, err = withValuePrefix(ctx, primary, keys, valuePrefix)
				}
				if !yield(keys, err) || err != nil {
					return
				}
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
		case err != nil && !hasCode(err, "WRONGTYPE") && !deniedKey(err):
			return nil, err
		}
	}
	return matches, nil
}
