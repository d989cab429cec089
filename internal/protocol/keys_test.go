package protocol

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/holdfast-go/holdfast/internal/testenv"
)

func TestEverySlotHasAPad(t *testing.T) {
	for want := range uint16(slotCount) {
		if key := padToSlot("stem", ":", want); slot(key) != want || strings.Contains(key, "\x00") {
			t.Fatalf("%q is in slot %d, want %d", key, slot(key), want)
		}
	}
}

func TestAllKeysOfALockShareItsSlotWhateverItsBraces(t *testing.T) {
	rdb := testenv.NewServer(t, "--cluster-enabled", "yes").Client()
	random := rand.New(rand.NewPCG(3, 4))
	text := func(length int) string {
		chars := make([]byte, length)
		for i := range chars {
			chars[i] = "{}ab"[random.IntN(4)]
		}
		return string(chars)
	}
	for range 300 {
		prefix := text(random.IntN(4))
		key := prefix + text(1+random.IntN(5))
		want := rdb.ClusterKeySlot(t.Context(), key).Val()
		for _, other := range (&Server{fence: prefix + Reserved + "fence", marker: prefix + Reserved + "marker:0:0", markerStem: prefix + Reserved + "marker:0:"}).scriptKeys(key, true, usualKeys) {
			if got, err := rdb.ClusterKeySlot(t.Context(), other).Result(); err != nil || got != want || !strings.HasPrefix(other, prefix) {
				t.Fatalf("%q is in slot %d, and %q in %d (%v)", key, want, other, got, err)
			}
		}
	}
}

// Releases share these keys, so a change here splits the queue between them.
func TestKeyNamesAreStable(t *testing.T) {
	server := &Server{fence: Reserved + "fence", marker: Reserved + "marker:0:0"}
	want := []string{"s", "s:~hf:holders:6nQ", "s:~hf:shares:5O6", ":~hf:marker:0:0", ":~hf:fence", "s:~hf:places:0t3", "s:~hf:queue:1pH", "s:~hf:requests:4g4"}
	if got := server.scriptKeys("s", false, usualKeys); !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
	if got := SideKey("{a}", "done"); got != "{a}:~hf:done" {
		t.Errorf("got %q", got)
	}
}
