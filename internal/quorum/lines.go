package quorum

import (
	"slices"
	"sync"
	"time"

	"github.com/holdfast-go/holdfast/internal/store"
)

// refusalLife is for how long one refusal speaks for a whole line. After that its head may be stuck, or the servers
// silent, and the others ask for themselves.
const refusalLife = time.Second

// lines has the waiters of one client, by key. A quorum has no queue, so its waiters have to poll. Only the head of
// each line does, and the rest are given its latest refusal.
type lines struct {
	mu    sync.Mutex
	byKey map[string]*line
}

type line struct {
	waiters []*place
	// refusal is nil if the latest answer was something else.
	refusal   *store.Refusal
	refusedAt time.Time
}

// A place is a claim's part in a line. The mutex of the lines guards it.
type place struct {
	listener store.Listener // set while it is in the line
	ended    bool
}

// refusalFor returns nil if the waiter has to ask the servers.
func (l *lines) refusalFor(key string, p *place) *store.Refusal {
	l.mu.Lock()
	defer l.mu.Unlock()
	if p.listener == nil {
		return nil
	}
	return l.byKey[key].refusalFor(p)
}

func (l *line) refusalFor(p *place) *store.Refusal {
	age := time.Since(l.refusedAt)
	if l.waiters[0] == p || l.refusal == nil || age > refusalLife {
		return nil
	}
	// A position far back makes the waiter look seldom. It is nudged when it becomes the head.
	const farBack = 100
	refusal := *l.refusal
	refusal.Position, refusal.Pause = farBack, 0
	if refusal.Remaining > 0 {
		refusal.Remaining = max(refusal.Remaining-age, time.Millisecond)
	}
	return &refusal
}

// note takes the servers' answer to a waiter.
func (l *lines) note(key string, p *place, listener store.Listener, answer store.Answer) {
	l.mu.Lock()
	defer l.mu.Unlock()
	theirs := l.byKey[key]
	if answer.Verdict == store.Locked && p.listener == nil && !p.ended {
		if theirs == nil {
			theirs = new(line)
			l.byKey[key] = theirs
		}
		p.listener = listener
		theirs.waiters = append(theirs.waiters, p)
	}
	if answer.Verdict == store.Granted {
		l.remove(key, p)
	} else if theirs != nil {
		theirs.refusal, theirs.refusedAt = answer.Refusal, time.Now()
	}
}

// leave takes a claim out for good.
func (l *lines) leave(key string, p *place) {
	l.mu.Lock()
	defer l.mu.Unlock()
	p.ended = true
	l.remove(key, p)
}

// remove is called with l.mu held.
func (l *lines) remove(key string, p *place) {
	if p.listener == nil {
		return
	}
	p.listener = nil
	theirs := l.byKey[key]
	i := slices.Index(theirs.waiters, p)
	theirs.waiters = slices.Delete(theirs.waiters, i, i+1)
	if len(theirs.waiters) == 0 {
		delete(l.byKey, key)
	} else if i == 0 {
		theirs.nudgeHead()
	}
}

// announceRelease has the head of a line, if there is one, ask at once.
func (l *lines) announceRelease(key string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if theirs := l.byKey[key]; theirs != nil {
		theirs.nudgeHead()
	}
}

func (l *line) nudgeHead() { l.waiters[0].listener.Hear(store.Answer{Verdict: store.Nudged}) }
