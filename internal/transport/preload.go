package transport

import (
	"math/rand/v2"
	"slices"
	"time"

	"github.com/holdfast-go/holdfast/internal/retry"
)

// preloadAfter lets the requests that need their scripts now go first, and spares a short-lived process.
const preloadAfter = time.Second

// preload follows a request whose script the server lacked, as after a restart. Some scripts are needed only when things
// go wrong. If one had to be sent then, on a link that is already full, it would hold up the renewals.
//
// It goes in a random order, so that clients share the work. If it fails, each script is sent when it is needed.
func (n *node) preload() {
	if !n.preloading.CompareAndSwap(false, true) {
		return
	}
	open := n.transport.mail.open
	go func() {
		defer n.preloading.Store(false)
		if retry.Sleep(open, retry.Jitter(preloadAfter)) != nil {
			return
		}
		scripts := slices.Clone(n.transport.Preloaded)
		rand.Shuffle(len(scripts), func(i, j int) { scripts[i], scripts[j] = scripts[j], scripts[i] })
		for _, script := range scripts {
			known, err := n.rdb.ScriptExists(open, script.digest).Result()
			if err == nil && !slices.Contains(known, true) {
				err = n.rdb.ScriptLoad(open, script.source).Err()
			}
			if err != nil {
				return
			}
		}
	}()
}
