package protocol

import (
	"net"
	"testing"

	"github.com/holdfast-go/holdfast/internal/testenv"
	"github.com/holdfast-go/holdfast/internal/transport"
)

// A demoted primary's data is stale. So it refuses no token and no restore, and confirms no release, no revocation
// and no transaction that is called off.
// Each script is asked about a grant that is not there, which it could answer without a write.
func TestDemotedPrimaryGivesNoVerdictOnAMissingGrant(t *testing.T) {
	t.Parallel()
	rdb := testenv.NewServer(t).Client()
	host, port, err := net.SplitHostPort(testenv.UnusedAddr(t))
	mustSucceed(t, err)
	mustSucceed(t, rdb.Do(t.Context(), "replicaof", host, port).Err())

	keys := []string{"a", "b", "c", "d", "e", "f", "g", "h", "i", "j"} // as many as any script takes
	for name, call := range map[string]struct {
		source string
		args   []string
	}{
		"renew":             {renewScript.Source(), []string{"", "ID", "1", "1000", "", "1000:0:me", "exclusive", "1", "0"}},
		"adopt":             {adoptScript.Source(), []string{"", "ID", "1", "1000:0:me", ""}},
		"release":           {releaseScript.Source(), []string{"", "ID", "1", "1", "", "", "", ""}},
		"release_migrating": {releaseMigratingScript.Source(), []string{"", "ID", "1", "1"}},
		"evict":             {evictScript.Source(), []string{"", "channel", "revoke", "", "", "ID:1"}},
		"touch":             {touchScript.Source(), []string{"token"}},
	} {
		reply, err := rdb.Eval(t.Context(), call.source, keys, append(call.args, "stamp")).Result()
		if !transport.HasCode(err, "READONLY") {
			t.Errorf("%s gave %v and %v", name, reply, err)
		}
	}
}
