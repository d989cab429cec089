package protocol_test

import (
	"math"
	"math/rand/v2"
	"regexp"
	"testing"
	"time"

	"github.com/holdfast-go/holdfast/internal/protocol"
	"github.com/holdfast-go/holdfast/internal/store"
)

var shellSafe = regexp.MustCompile(`^[\w%+:.-]+$`)

func TestTokenSurvivesARoundTripAndIsShellSafe(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	span := func(least time.Duration) time.Duration {
		return least + time.Duration(random.Int64N(int64(store.MaxSpan-least))).Truncate(time.Millisecond)
	}
	for range 5000 {
		owner := make([]byte, random.IntN(257))
		for i := range owner {
			owner[i] = byte(random.Uint32())
		}
		token := store.Token{
			ID: "ID7", Fence: 1 + random.Int64N(math.MaxInt64), Share: random.IntN(2) == 0,
			Terms: store.Terms{TTL: span(store.MinTTL), MinHold: span(0), Owner: string(owner)},
		}
		if parsed, err := protocol.ParseToken(protocol.FormatToken(token)); err != nil || parsed != token || !shellSafe.MatchString(protocol.FormatToken(token)) {
			t.Fatalf("%+v as %v came back as %+v, %v", token, token, parsed, err)
		}
	}
}

func FuzzParseToken(f *testing.F) {
	for _, seed := range []string{"", "hf1:h:ID:17:20000:0:web-2:4711", "hf1:s:ID:17:100:0:%00+", "hf1:h:ID:99999999999999999999:100:0:a",
		"hf1:h:ID:1:9223372036854775807:0:a", "hf1:h:ID:1:100:-1:a", "hf1:h:ID:1:100:0:%", "hf1:h:ID:1:100:0:a\n"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		token, err := protocol.ParseToken(text)
		if err == nil && (protocol.FormatToken(token) != text || !shellSafe.MatchString(text) || token.Fence < 1 || token.Terms.TTL < store.MinTTL) {
			t.Fatalf("%q was taken for %+v", text, token)
		}
	})
}
