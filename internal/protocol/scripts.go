package protocol

import (
	"embed"
	"strings"

	"github.com/holdfast-go/holdfast/internal/transport"
)

//go:embed lua/*.lua
var sources embed.FS

// Redis has no way for one script to call another, so each is its parts in a row. A fast path comes before the
// parts that it does not need, since even defining a function takes time on every call.
var (
	acquireScript    = script("fence", "acquire_free", "lock", "holders", "queue", "acquire")
	releaseScript    = script("release_unwanted", "lock", "fence", "holders", "queue", "release")
	renewScript      = script("lock", "renew")
	renewShareScript = script("lock", "fence", "holders", "renew_share")
	batchScript      = script("fence", "batch")
	statusScript     = script("lock", "fence", "holders", "queue", "status")
	evictScript      = script("lock", "fence", "holders", "queue", "evict")
	adoptScript      = script("lock", "fence", "adopt")
)

func script(parts ...string) *transport.Script {
	var source strings.Builder
	for _, part := range parts {
		text, err := sources.ReadFile("lua/" + part + ".lua")
		if err != nil {
			panic(err)
		}
		source.Write(text)
	}
	return transport.NewScript(source.String())
}
