package protocol

import (
	"sync"
	"time"
)

// A caller that leaves with a request unanswered has its id barred, which takes a general script. With the answer it
// needs no bar. In an overload nearly every caller leaves so, and their bars alone would keep the overload going.
// So only a few are sent early, and the others wait for their answers.
const (
	settleLimit, longSettleLimit = 100 * time.Millisecond, 5 * time.Second
	// earlyBars may be sent at once, and then one in each barGap.
	earlyBars, barGap = 8, time.Second
)

// A barRation counts a client's early bars. The zero value is ready to use.
type barRation struct {
	mu     sync.Mutex
	fullAt time.Time
}

// awaitAnswers returns when settled is closed, or when it is time for a bar.
func (r *barRation) awaitAnswers(settled <-chan struct{}) {
	if !closesWithin(settled, settleLimit) && !r.take() {
		closesWithin(settled, longSettleLimit-settleLimit)
	}
}

func (r *barRation) take() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	now := time.Now()
	owed := max(r.fullAt.Sub(now), 0) + barGap
	if owed > earlyBars*barGap {
		return false
	}
	r.fullAt = now.Add(owed)
	return true
}

func closesWithin(c <-chan struct{}, limit time.Duration) bool {
	select {
	case <-c:
		return true
	case <-time.After(limit):
		return false
	}
}
