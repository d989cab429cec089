package protocol

import (
	"testing"
	"time"

	"github.com/holdfast-go/holdfast/internal/testenv"
)

func TestMergedAdoptionsRaiseTheFenceKey(t *testing.T) {
	t.Parallel()
	ctx, rdb := t.Context(), testenv.NewServer(t).Client()
	const agreed = "4000000000000000"
	mustSucceed(t, rdb.Set(ctx, "job", "hf1:h:ID:1:1000:0:me", time.Hour).Err())
	keys := []string{"job", "requests", "ended", "fence"}
	mustSucceed(t, rdb.Eval(ctx, adoptManyScript.Source(), keys, agreed, "hf1:h:ID:"+agreed+":1000:0:me", "stamp").Err())
	if got := rdb.Get(ctx, "fence").Val(); got != agreed {
		t.Errorf("the fence key has %q", got)
	}
}
