package holdfast

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/holdfast-go/holdfast/internal/protocol"
	"github.com/holdfast-go/holdfast/internal/transport"
)

// undoWait is how long a caller that gives up stays to see its request undone. On a healthy link that is
// enough to leave nothing behind; on a bad one the undo goes on without the caller.
const undoWait = 50 * time.Millisecond

// withdraw takes back whatever the server holds, or is about to hold, for a caller that got no lease.
func (a *acquisition) withdraw() {
	if !a.needsUndo && !a.inFlight {
		return
	}
	undone := a.undo()
	if a.inFlight {
		// The request may reach the server after that undo, so another follows its reply.
		a, first, both := new(*a), undone, make(chan struct{}) // a copy, so that other acquisitions stay off the heap
		a.client.tasks.Go(func() {
			defer close(both)
			r := <-a.replies
			if transport.Abandoned(r.err) {
				a.addStraggler()
			}
			if !r.answer.Spent && !transport.Unreached(r.err) {
				<-a.undo()
			}
			<-first
		})
		undone = both
	}
	awaitUndos(undone)
}

// abandonRequest stops listening to the request in flight. Until it is answered it is a straggler.
func (a *acquisition) abandonRequest() {
	a.addStraggler()
	replies, stragglers := a.replies, a.stragglers
	a.replaceReplies()
	go func() {
		if r := <-replies; !transport.Abandoned(r.err) {
			stragglers.Add(-1)
		}
	}()
}

func (a *acquisition) addStraggler() {
	if a.stragglers == nil {
		a.stragglers = new(atomic.Int32)
	}
	a.stragglers.Add(1)
	a.needsUndo = true
}

func straggling(stragglers *atomic.Int32) bool { return stragglers != nil && stragglers.Load() > 0 }

func (a *acquisition) undo() <-chan struct{} {
	return a.client.undo(a.request.Key, a.request.ID, straggling(a.stragglers))
}

// undo removes a request's place or grant in the background. If it fails, they expire.
func (c *Client) undo(key, id string, straggling bool) <-chan struct{} {
	undone := make(chan struct{})
	c.tasks.Go(func() {
		defer close(undone)
		_, _, _ = c.sendRelease(protocol.Release{Key: key, Token: protocol.Token{ID: id}, Undo: true, Straggling: straggling})
	})
	return undone
}

func awaitUndos(undos ...<-chan struct{}) {
	ctx, cancel := context.WithTimeout(context.Background(), undoWait)
	defer cancel()
	for _, undone := range undos {
		select {
		case <-undone:
		case <-ctx.Done():
		}
	}
}
