package protocol

import (
	"context"
	"math"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/holdfast-go/holdfast/internal/store"
	"github.com/holdfast-go/holdfast/internal/transport"
)

// Vacancies is part of [store.Store]. What the server refuses to read counts as absent, so that a try finds out.
func (s *Server) Vacancies(ctx context.Context, request store.Request, keys []string) (map[string]int, *store.Fault) {
	return transport.Peek(ctx, s.transport, keys, func(pipe redis.Pipeliner, keys []string, slotted bool) func() map[string]int {
		values, rooms := queueValues(ctx, pipe, keys, slotted), make([]func() int, len(keys))
		for i, key := range keys {
			rooms[i] = queueRoom(ctx, pipe, &request, key)
		}
		return func() map[string]int {
			vacancies := make(map[string]int)
			for i, value := range values() {
				mayEnter := value == nil || request.Mode != store.Exclusive && value == valuePrefix+string(request.Mode)
				if room := rooms[i](); mayEnter && room > 0 {
					vacancies[keys[i]] = room
				}
			}
			return vacancies
		}
	})
}

// queueValues returns what gives the value of each key, or nil.
func queueValues(ctx context.Context, pipe redis.Pipeliner, keys []string, slotted bool) func() []any {
	size := len(keys)
	if slotted {
		size = 1
	}
	var reads []*redis.SliceCmd
	for chunk := range slices.Chunk(keys, size) {
		reads = append(reads, pipe.MGet(ctx, chunk...))
	}
	return func() []any {
		values := make([]any, len(keys))
		for i, read := range reads {
			copy(values[i*size:(i+1)*size], read.Val())
		}
		return values
	}
}

// queueRoom returns what tells how many such requests a lock admits, if it is free or held in their mode.
func queueRoom(ctx context.Context, pipe redis.Pipeliner, request *store.Request, key string) func() int {
	if request.Mode == store.Exclusive {
		return func() int { return 1 }
	}
	waiters := pipe.Exists(ctx, SideKey(key, "queue"))
	room := func() int { return math.MaxInt }
	if request.Mode == store.Semaphore {
		limits := pipe.HGet(ctx, SideKey(key, "shares"), "-limits")
		room = func() int { return sparePermits(limits.Val(), request.Limit) / request.Permits }
	}
	return func() int {
		if waiters.Val() > 0 {
			return 0
		}
		return room()
	}
}

// sparePermits takes the permits that are out, as "limit=permits,...", and the limit of a newcomer.
func sparePermits(limits string, limit int) int {
	out := 0
	for entry := range strings.SplitSeq(limits, ",") {
		if theirLimit, permits, found := strings.Cut(entry, "="); found {
			limit = min(limit, int(parseInt(theirLimit)))
			out += int(parseInt(permits))
		}
	}
	return limit - out
}
