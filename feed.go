package holdfast

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/holdfast-go/holdfast/internal/store"
)

const watchGap = 250 * time.Millisecond

// feeds lets all the watchers of a name share their polls. The zero value is ready to use.
type feeds struct {
	mu     sync.Mutex
	byName map[string]*feed
}

// A feed polls one name for as long as anybody watches it. The mutex of its feeds guards it.
type feed struct {
	// watchers each have room for one reading, the newest.
	watchers map[chan *reading]struct{}
	joined   chan struct{} // rung by a new watcher, which needs a reading now
	stop     context.CancelFunc
}

// A reading is one result of a feed.
type reading struct {
	snapshot store.Snapshot
	err      error
}

// A poll reads a lock's whole status, unless its holders still have the digest.
type poll func(ctx context.Context, digest string) (store.Snapshot, error)

// join returns readings that are no older than this call. There is one at once when closed is.
func (all *feeds) join(name string, closed <-chan struct{}, read poll) (_ <-chan *reading, leave func()) {
	all.mu.Lock()
	defer all.mu.Unlock()
	if all.byName == nil {
		all.byName = make(map[string]*feed)
	}
	f := all.byName[name]
	if f == nil {
		ctx, stop := context.WithCancel(context.Background())
		f = &feed{watchers: map[chan *reading]struct{}{}, joined: make(chan struct{}, 1), stop: stop}
		all.byName[name] = f
		go all.run(ctx, f, closed, read)
	}
	readings := make(chan *reading, 1)
	f.watchers[readings] = struct{}{}
	select {
	case f.joined <- struct{}{}:
	default:
	}
	return readings, func() {
		all.mu.Lock()
		defer all.mu.Unlock()
		delete(f.watchers, readings)
		if len(f.watchers) == 0 {
			f.stop()
			delete(all.byName, name)
		}
	}
}

func (all *feeds) run(ctx context.Context, f *feed, closed <-chan struct{}, read poll) {
	var digest string
	for {
		select {
		case <-ctx.Done():
			return
		case <-f.joined:
			digest = ""
		case <-closed:
			closed = nil
		case <-time.After(watchGap):
		}
		all.mu.Lock()
		watchers := slices.Collect(maps.Keys(f.watchers))
		all.mu.Unlock()

		snapshot, err := read(ctx, digest)
		digest = snapshot.Digest
		if snapshot.Unchanged {
			continue
		}
		newest := &reading{snapshot, err}
		for _, watcher := range watchers {
			select {
			case <-watcher:
			default:
			}
			watcher <- newest
		}
	}
}
