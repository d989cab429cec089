package doctor

import (
	"strings"
	"testing"
)

func TestValkeyThatMisloadsItsAppendOnlyFileIsWarnedOf(t *testing.T) {
	for _, c := range []struct {
		version, cluster, aof string
		want                  Verdict
	}{
		{"9.0.0", "1", "1", Warn},
		{"9.0.1", "1", "1", Warn},
		{"9.0.1", "0", "1", OK},
		{"9.0.1", "1", "0", OK},
		{"9.0.10", "1", "1", OK},
	} {
		s := server{info: map[string]string{"valkey_version": c.version, "cluster_enabled": c.cluster, "aof_enabled": c.aof}}
		if got := s.version(); got.Verdict != c.want {
			t.Errorf("%v: %v", c, got)
		}
	}
}

func TestGarnetFailsWithTheReason(t *testing.T) {
	s := server{info: map[string]string{"garnet_version": "1.0.80", "redis_version": "7.4.3"}}
	if got := s.version(); got.Verdict != Fail || !strings.Contains(got.Detail, "not atomic") {
		t.Error(got)
	}
}
