package doctor

import (
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/holdfast-go/holdfast/internal/testenv"
)

func TestAUserWhoCannotHearTheSentinelsIsToldWhatToAllow(t *testing.T) {
	t.Parallel()
	primary := testenv.NewSentinel(t, 1).Servers[0]
	s := server{Setup: Setup{Key: "trial", Recovery: time.Second}, rdb: primary.Client(), info: map[string]string{"connected_slaves": "1"}}
	testenv.Eventually(t, "the Sentinels to be witnesses", func() bool { return s.replicas(t.Context()).Verdict == OK })

	if err := s.rdb.Do(t.Context(), "acl", "setuser", "app", "on", ">secret", "~*", "+@all", "-psubscribe").Err(); err != nil {
		t.Fatal(err)
	}
	s.rdb = redis.NewClient(&redis.Options{Addr: primary.Addr(), Username: "app", Password: "secret"})
	defer s.rdb.Close()
	if f := s.replicas(t.Context()); f.Verdict != Warn || !strings.Contains(f.Remedy, "+psubscribe") {
		t.Errorf("got %+v", f)
	}
}
