package transport

import (
	"runtime"
	"sync"
	"time"
)

const (
	// maxBatch keeps one script short, and lets the server work on one batch while the client reads another.
	maxBatch = 128
	// eagerSenders is how many batches may be under way before new items wait to share the next one.
	eagerSenders = 2
	// maxSenders bounds the connections that a lane takes from the client's pool.
	maxSenders = 8
	// stallAfter is how long items wait for the eager senders before one more overtakes them.
	// It doubles with each extra sender.
	stallAfter = time.Millisecond
	// gatherFor is how long a lane that gathers lets a batch fill, in the middle of a burst.
	gatherFor = 4 * time.Millisecond
	// maxBacklog is how long an item waits when every sender is stuck, so that a dead server cannot
	// fill the memory.
	maxBacklog = 5 * time.Second
)

// A lane hands items to send in batches. A batch is whatever arrived while the senders were busy. An idle lane
// has no goroutine.
type lane[T any] struct {
	send func([]T)
	fail func(T, error)
	made time.Time
	// gathers is for items that are in no hurry. Other lanes never wait to fill a batch.
	gathers bool

	mu         sync.Mutex
	queue      []waiting[T]
	senders    int
	burstUntil time.Duration // on the lane's clock
	starting   bool          // a sender has been started and has yet to take its first batch
	watching   bool          // a timer will call checkStall
}

type waiting[T any] struct {
	item  T
	since time.Duration // on the lane's clock
}

func newLane[T any](send func([]T), fail func(T, error)) *lane[T] {
	return &lane[T]{send: send, fail: fail, made: time.Now()}
}

// clock costs half as much as time.Now.
func (l *lane[T]) clock() time.Duration { return time.Since(l.made) }

func (l *lane[T]) add(item T) {
	now := l.clock()
	l.mu.Lock()
	l.queue = append(l.queue, waiting[T]{item, now})
	l.dispatch()
	l.mu.Unlock()
}

// dispatch makes sure that somebody will take the queue. l.mu is held.
func (l *lane[T]) dispatch() {
	switch {
	case len(l.queue) == 0 || l.starting:
	case l.senders < eagerSenders:
		l.startSender()
	case !l.watching:
		l.watching = true
		time.AfterFunc(l.patience(), l.checkStall)
	}
}

func (l *lane[T]) patience() time.Duration {
	return stallAfter << max(l.senders-eagerSenders, 0)
}

func (l *lane[T]) startSender() {
	l.senders++
	l.starting = true
	go l.run()
}

// growStack makes a new goroutine's stack large enough for go-redis while there is next to nothing on it.
// Growing step by step from deep inside a call costs a tenth of a lone request's time.
//
//go:noinline
func growStack(i int) byte {
	var frame [4 << 10]byte
	return frame[i]
}

func (l *lane[T]) run() {
	growStack(0)
	l.mu.Lock()
	if l.shouldGather() {
		l.mu.Unlock()
		time.Sleep(gatherFor)
		l.mu.Lock()
	}
	l.starting = false
	for more := len(l.queue) > 0; more; more = len(l.queue) > 0 && !l.shouldGather() {
		batch := l.take(min(len(l.queue), maxBatch))
		if l.gathers && len(batch) > 1 {
			l.burstUntil = l.clock() + gatherFor
		}
		l.dispatch()
		l.mu.Unlock()
		l.send(batch)
		if len(batch) > 1 {
			runtime.Gosched() // the callers that have just been answered may have something for the next batch
		}
		l.mu.Lock()
	}
	l.senders--
	l.dispatch()
	l.mu.Unlock()
}

func (l *lane[T]) shouldGather() bool {
	return l.gathers && len(l.queue) < maxBatch && l.clock() < l.burstUntil
}

func (l *lane[T]) take(n int) []T {
	items := make([]T, n)
	for i := range items {
		items[i] = l.queue[i].item
	}
	clear(l.queue[:n])
	if n == len(l.queue) && cap(l.queue) <= 2*maxBatch {
		l.queue = l.queue[:0]
	} else {
		l.queue = l.queue[n:]
	}
	return items
}

func (l *lane[T]) checkStall() {
	l.mu.Lock()
	l.watching = false
	overdue := 0
	for overdue < len(l.queue) && l.clock()-l.queue[overdue].since > maxBacklog {
		overdue++
	}
	shed := l.take(overdue)
	if len(l.queue) > 0 && !l.starting && l.senders < maxSenders && l.clock()-l.queue[0].since >= l.patience() {
		l.startSender()
	}
	l.dispatch()
	l.mu.Unlock()

	for _, item := range shed {
		l.fail(item, errBacklog)
	}
}
