package protocol

import (
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/holdfast-go/holdfast/internal/store"
)

// Before Redis 7.2 a script's one reading of the clock falls behind the clock that deletes keys.
func TestReaderThatJoinsSharesAsTheyRunOutGetsALockKey(t *testing.T) {
	t.Parallel()
	rig := newModelRig(t, 0)
	join := func(id string) {
		request := modelRequest{ID: id, Request: store.Request{Key: "doc", Terms: store.Terms{TTL: time.Hour}, Mode: store.Shared, Permits: 1}}
		if answer := rig.acquire(t, request, ""); answer.Verdict != store.Granted {
			t.Fatalf("%s got %+v", id, answer)
		}
	}
	now := time.Now()
	rig.setClock(t, now)
	join("expired")
	join("expiring")

	endedAgo := func(id string, d time.Duration) redis.Z {
		return redis.Z{Member: id, Score: float64(now.Add(-d).UnixMilli())}
	}
	mustSucceed(t, rig.rdb.ZAdd(t.Context(), SideKey("doc", "holders"), endedAgo("expired", 3*time.Second), endedAgo("expiring", time.Second)).Err())
	rig.setClock(t, now.Add(-2*time.Second))
	join("newcomer")
	if ttl := rig.rdb.PTTL(t.Context(), "doc").Val(); ttl < time.Hour/2 {
		t.Errorf("the lock key's TTL is %s", ttl)
	}
}
