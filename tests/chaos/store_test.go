//go:build unix

package chaos

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
)

// store is the resource that the locks protect: a counter for each name, on a server that no fault
// touches. It refuses a read or a write whose fence is below the highest that it has seen.
type store struct{ rdb *redis.Client }

func openStore(addr string) store {
	// A resent write would be counted twice.
	return store{redis.NewClient(&redis.Options{Addr: addr, MaxRetries: -1, ReadTimeout: time.Minute, DialTimeout: time.Minute})}
}

var errStaleFence = errors.New("stale fence")

// KEYS: the counter. ARGV: the fence and, for a write, the new value. Returns the value, or nil if refused.
var accessScript = redis.NewScript(`
local fence, value = ARGV[1], ARGV[2]
if tonumber(fence) < tonumber(redis.call('HGET', KEYS[1], 'fence') or 0) then return false end
redis.call('HSET', KEYS[1], 'fence', fence)
if value then
  redis.call('HSET', KEYS[1], 'value', value)
  redis.call('HINCRBY', KEYS[1], 'writes', 1)
end
return redis.call('HINCRBY', KEYS[1], 'value', 0)`)

// increment reads the counter, calls meanwhile, and writes back one more than it read.
func (s store) increment(name string, fence int64, meanwhile func()) error {
	ctx := context.Background()
	value, err := accessScript.Run(ctx, s.rdb, []string{name}, fence).Int()
	meanwhile()
	if err == nil {
		err = accessScript.Run(ctx, s.rdb, []string{name}, fence, value+1).Err()
	}
	if errors.Is(err, redis.Nil) {
		return errStaleFence
	}
	return err
}

// check returns the number of accepted writes, and the counters that fall short of theirs.
func (s store) check(ctx context.Context) (writes int, found []violation, err error) {
	names, err := s.rdb.Keys(ctx, "*").Result()
	if err != nil {
		return 0, nil, err
	}
	for _, name := range names {
		if strings.Contains(name, ":~hf:marker:") { // which every test server starts with
			continue
		}
		var counter struct {
			Value  int `redis:"value"`
			Writes int `redis:"writes"`
		}
		if err := s.rdb.HGetAll(ctx, name).Scan(&counter); err != nil {
			return 0, nil, err
		}
		writes += counter.Writes
		if counter.Value != counter.Writes {
			found = append(found, violation{breach: writeLost, detail: fmt.Sprintf("%q is %d after %d increments", name, counter.Value, counter.Writes)})
		}
	}
	return writes, found, nil
}
