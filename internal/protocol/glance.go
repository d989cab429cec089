package protocol

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/holdfast-go/holdfast/internal/store"
	"github.com/holdfast-go/holdfast/internal/transport"
)

// A glimpse is a lock's only holder, with a key that stands for its node.
type glimpse struct {
	holder  store.Holder
	nodeKey string
}

// Glance is part of [store.Store]. Plain commands show an exclusive grant that has no waiters and no record of a run.
// Only a script knows of a recovery window, so it reads one lock of each node in that way too.
func (s *Server) Glance(ctx context.Context, keys []string) map[string]store.Snapshot {
	glimpses, _ := transport.Peek(ctx, s.transport, keys, func(pipe redis.Pipeliner, keys []string, slotted bool) func() map[string]glimpse {
		return queueGlimpses(ctx, pipe, keys, slotted)
	})
	isSettled := make(map[string]bool)
	snapshots := make(map[string]store.Snapshot, len(glimpses))
	for key, g := range glimpses {
		if _, known := isSettled[g.nodeKey]; !known {
			sample, fault := s.Status(ctx, g.nodeKey, store.HoldersOnly)
			isSettled[g.nodeKey] = fault == nil && sample.Recovering == 0
		}
		if isSettled[g.nodeKey] {
			snapshots[key] = store.Snapshot{Holders: []store.Holder{g.holder}}
		}
	}
	return snapshots
}

func queueGlimpses(ctx context.Context, pipe redis.Pipeliner, keys []string, slotted bool) func() map[string]glimpse {
	// One EXISTS answers for so many locks. If it finds anything, they all need their script.
	groupSize := 16
	if slotted {
		groupSize = 1
	}
	var groups []func(nowMicros int64) map[string]glimpse
	for group := range slices.Chunk(keys, groupSize) {
		groups = append(groups, queueGroup(ctx, pipe, group, keys[0]))
	}
	clock := pipe.Time(ctx)
	return func() map[string]glimpse {
		glimpses := make(map[string]glimpse, len(keys))
		if clock.Err() != nil {
			return glimpses
		}
		for _, group := range groups {
			maps.Copy(glimpses, group(clock.Val().UnixMicro()))
		}
		return glimpses
	}
}

func queueGroup(ctx context.Context, pipe redis.Pipeliner, keys []string, nodeKey string) func(nowMicros int64) map[string]glimpse {
	values := pipe.MGet(ctx, keys...)
	lives := make([]*redis.DurationCmd, len(keys))
	sideKeys := make([]string, 0, 2*len(keys))
	for i, key := range keys {
		lives[i] = pipe.PTTL(ctx, key)
		side := newSideKeys(key)
		sideKeys = append(sideKeys, side.of("queue"), side.of("done"))
	}
	others := pipe.Exists(ctx, sideKeys...)
	return func(nowMicros int64) map[string]glimpse {
		if others.Err() != nil || others.Val() > 0 {
			return nil
		}
		glimpses := make(map[string]glimpse, len(keys))
		for i, value := range values.Val() {
			text, _ := value.(string)
			if token, err := ParseToken(text); err == nil && !token.Share && lives[i].Val() > 0 {
				glimpses[keys[i]] = glimpse{holderOf(token, lives[i].Val(), nowMicros), nodeKey}
			}
		}
		return glimpses
	}
}

func holderOf(token store.Token, remaining time.Duration, nowMicros int64) store.Holder {
	return store.Holder{
		Grant: joinGrant(token), Owner: token.Terms.Owner, Mode: store.Exclusive, Permits: 1, Fence: token.Fence,
		Held: heldFor(token.Fence, nowMicros), Remaining: remaining,
	}
}
