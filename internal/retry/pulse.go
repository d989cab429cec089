package retry

import (
	"sync/atomic"
	"time"
)

// PulseGap is well below the earliest that a request is resent or given up.
const PulseGap = 100 * time.Millisecond

// A Pulse saves each request a timer of its own. Nearly all are answered before its next beat, and only the
// rest set one. Without it, many callers on different names get 0.90 times as many locks a second.
//
// The zero value is ready to use, and an unused one does nothing.
type Pulse struct {
	next atomic.Pointer[chan struct{}]
}

// Next returns a channel that is closed within a tenth of a second.
func (p *Pulse) Next() <-chan struct{} {
	for {
		if next := p.next.Load(); next != nil {
			return *next
		}
		next := make(chan struct{})
		if p.next.CompareAndSwap(nil, &next) {
			time.AfterFunc(PulseGap, func() {
				p.next.Store(nil)
				close(next)
			})
		}
	}
}
