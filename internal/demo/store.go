package demo

import (
	"context"
	"errors"
	"fmt"

	"github.com/redis/go-redis/v9"
)

// A counter is a key that holds "FENCE VALUE". It stands for the database that
// a lock protects.

// unfenced writes are always accepted among themselves.
const unfenced = 0

var fencedWrite = redis.NewScript(`
local newest = string.match(redis.call('GET', KEYS[1]) or '0', '^%d+')
if tonumber(ARGV[1]) < tonumber(newest) then
	return 0
end
redis.call('SET', KEYS[1], ARGV[1] .. ' ' .. ARGV[2], 'PX', ARGV[3])
return 1`)

// writeCounter refuses a fence older than the newest that it has seen.
func writeCounter(ctx context.Context, rdb redis.UniversalClient, key string, fence int64, value int) (accepted bool, err error) {
	return fencedWrite.Run(ctx, rdb, []string{key}, fence, value, timeLimit.Milliseconds()).Bool()
}

func readCounter(ctx context.Context, rdb redis.UniversalClient, key string) (value int, err error) {
	stored, err := rdb.Get(ctx, key).Result()
	if errors.Is(err, redis.Nil) {
		return 0, nil
	} else if err != nil {
		return 0, err
	}
	var fence int64
	_, err = fmt.Sscan(stored, &fence, &value)
	return value, err
}
