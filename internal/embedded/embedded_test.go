package embedded_test

import (
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/holdfast-go/holdfast/internal/embedded"
)

func start(t *testing.T) *embedded.Server {
	t.Helper()
	server, err := embedded.Start("127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(server.Close)
	return server
}

func TestKeysExpireInRealTime(t *testing.T) {
	rdb := redis.NewClient(&redis.Options{Addr: start(t).Addr()})
	defer rdb.Close()

	const ttl = 100 * time.Millisecond
	began := time.Now()
	for key, ttl := range map[string]time.Duration{"brief": ttl, "lasting": time.Hour} {
		if err := rdb.Set(t.Context(), key, "x", ttl).Err(); err != nil {
			t.Fatal(err)
		}
	}
	// Locks see expiry from inside scripts.
	for rdb.Eval(t.Context(), "return redis.call('EXISTS', KEYS[1])", []string{"brief"}).Val() == int64(1) {
		if time.Since(began) > 10*time.Second {
			t.Fatal("the key never expired")
		}
		time.Sleep(5 * time.Millisecond)
	}
	if lived := time.Since(began); lived < ttl {
		t.Errorf("the key lived for %v, want at least %v", lived, ttl)
	}
	if left := rdb.PTTL(t.Context(), "lasting").Val(); left <= 0 || left >= time.Hour {
		t.Errorf("the lasting key has %v left, want just under an hour", left)
	}
}

func TestAddressInUseIsAnError(t *testing.T) {
	if _, err := embedded.Start(start(t).Addr()); err == nil {
		t.Fatal("two servers listen on one address")
	}
}
