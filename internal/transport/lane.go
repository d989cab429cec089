package transport

import (
	"runtime"
	"slices"
	"sync"
	"time"
)

const (
	// maxSenders bounds the connections that a lane takes from the client's pool.
	maxSenders = 8
	// busyAfter is how long jobs wait for the eager senders before one more joins them.
	busyAfter = time.Millisecond
	// stuckAfter is that for a lane at its limit, whose requests may all be on a dead connection.
	stuckAfter = 250 * time.Millisecond
	// gatherFor is how long a lane that gathers lets a batch fill, in the middle of a burst.
	gatherFor = 4 * time.Millisecond
	// shedAfter is how long a job waits while nothing is answered, so that a dead server cannot fill the memory.
	shedAfter = 5 * time.Second
)

// A carrier takes a lane's jobs from there.
type carrier interface {
	// depart finishes the jobs that are no longer wanted, and returns the rest in the same slice.
	depart([]job) []job
	// carry sees to it that every job is finished. It says how long the server took, and whether it answered.
	carry([]job) (took time.Duration, answered bool)
}

type laneConfig struct {
	// eagerSenders is how many batches may be under way before new jobs wait to share the next one.
	eagerSenders int
	minLimit     int
	// fullBatch, if set, is a number of jobs for which twice as many senders are eager, and that makes a batch.
	fullBatch int
	// gathers is for jobs that are in no hurry. Other lanes never wait to fill a batch.
	gathers bool
	// permits, if set, ration the connections.
	permits     permits
	connections *connections
}

// A lane holds jobs, which senders take away in batches. A batch is whatever arrived while the senders were
// busy. Each sender is a goroutine that ends when it finds nothing to do, so an idle lane has none.
type lane struct {
	laneConfig
	carrier carrier
	made    time.Time

	mu             sync.Mutex
	urgent, others fifo
	limit          flowLimit
	underWay       []carried // those that count against the limit
	forsaken       []int     // the numbers of trips whose senders no longer count
	inFlight       int       // their jobs
	trips          int       // that have left
	senders        int       // in all
	loading        int       // senders that are about to take a batch
	watching       bool      // a timer will call checkProgress
	// These are on the lane's clock.
	lastReply, lastDeparture, burstUntil time.Duration
}

// carried is a trip with its jobs.
type carried struct {
	trip
	jobs []job
}

func newLane(c carrier, config laneConfig) *lane {
	return &lane{laneConfig: config, carrier: c, made: time.Now(), limit: newFlowLimit(config.minLimit)}
}

// clock costs half as much as time.Now.
func (l *lane) clock() time.Duration { return time.Since(l.made) }

func (l *lane) lastReplyTime() time.Time {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.made.Add(l.lastReply)
}

func (l *lane) add(urgent bool, jobs ...job) {
	now := l.clock()
	for i := range jobs {
		jobs[i].queued = now
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if urgent {
		l.urgent = append(l.urgent, jobs...)
	} else {
		l.others = append(l.others, jobs...)
	}
	l.dispatch()
}

// The methods from here to startSender are called with l.mu held.

func (l *lane) waiting() int { return len(l.urgent) + len(l.others) }

func (l *lane) hasRoom() bool { return l.limit.hasRoom(l.inFlight) }

// dispatch makes sure that somebody will see to the jobs that wait.
func (l *lane) dispatch() {
	switch {
	case l.waiting() == 0:
	case l.loading == 0 && l.wantsSender() && l.hasRoom():
		l.startSender()
	case !l.watching:
		l.watching = true
		gap := max(l.patience(), l.heldUpFor(l.clock())/2) // what has been stuck for long is looked at less often
		time.AfterFunc(min(gap, stuckAfter), l.checkProgress)
	}
}

func (l *lane) wantsSender() bool {
	hasFullBatch := l.fullBatch > 0 && l.waiting() >= l.fullBatch
	return l.senders < l.eagerSenders || hasFullBatch && l.senders < 2*l.eagerSenders
}

// patience is how long to wait before another sender overtakes those that are under way. It doubles with each.
func (l *lane) patience() time.Duration {
	extra := max(l.senders-l.eagerSenders, 0)
	if l.hasRoom() {
		return busyAfter << extra
	}
	return stuckAfter << extra
}

// heldUpFor is for how long the lane has not moved.
func (l *lane) heldUpFor(now time.Duration) time.Duration {
	if l.hasRoom() {
		return max(l.urgent.age(now), l.others.age(now))
	}
	return now - max(l.lastReply, l.lastDeparture)
}

func (l *lane) shouldGather() bool {
	return l.gathers && len(l.urgent) == 0 && len(l.others) < maxMerged && l.clock() < l.burstUntil
}

func (l *lane) startSender() {
	l.senders++
	l.loading++
	go l.runSender(l.shouldGather(), l.clock() < l.burstUntil)
}

// growStack makes a new goroutine's stack large enough for go-redis while there is next to nothing on it to copy.
// Without it one caller gets 0.93 times as many locks a second, and many clients on one name 0.96 times.
//
//go:noinline
func growStack(i int) byte {
	var frame [9 << 10]byte
	return frame[i]
}

func (l *lane) runSender(gather, inBurst bool) {
	growStack(0)
	if inBurst {
		runtime.Gosched() // a new goroutine runs next, ahead of the callers that would have filled its batch
	}
	if gather {
		time.Sleep(gatherFor)
	}
	var batch []job
	for more := true; more; {
		// The connection comes first, so that a job can be called off for as long as it has none.
		hasPermit := l.permits != nil && l.connections.takePermit(l.permits)
		var t trip
		batch, t = l.load(batch[:0])
		if len(batch) > 0 {
			t.took, t.answered = l.carrier.carry(batch)
		}
		if hasPermit {
			l.permits.giveBack()
		}
		if len(batch) > 1 {
			// The callers that have just been answered may have something for the next batch. Without this, many
			// callers on different names get 0.90 to 0.93 times as many locks a second.
			runtime.Gosched()
		}
		more = l.land(t)
	}
}

// load fills a batch with jobs that are still wanted.
func (l *lane) load(batch []job) ([]job, trip) {
	l.mu.Lock()
	defer l.mu.Unlock()
	size := min(l.limit.batchSize(l.fullBatch, l.waiting(), l.inFlight), l.waiting())
	batch = slices.Grow(batch, size)
	for len(batch) < size && l.waiting() > 0 {
		loaded := len(batch)
		batch = l.urgent.moveTo(batch, size-len(batch))
		if l.limit.hasShrunk() && len(l.others) > size-len(batch) {
			batch = l.moveHopefulTo(batch, size-len(batch))
		}
		batch = l.others.moveTo(batch, size-len(batch))
		l.mu.Unlock() // a request has locks of its own
		batch = batch[:loaded+len(l.carrier.depart(batch[loaded:]))]
		l.mu.Lock()
	}

	l.loading--
	l.inFlight += len(batch)
	l.lastDeparture = l.clock()
	if len(batch) > 1 {
		l.burstUntil = l.lastDeparture + gatherFor
	}
	l.dispatch()
	l.trips++
	t := trip{number: l.trips, size: len(batch), inFlight: l.inFlight, left: l.lastDeparture}
	l.underWay = append(l.underWay, carried{t, batch})
	return batch, t
}

// moveHopefulTo is for a lane that is behind. Its oldest jobs are nearest their deadlines, and if those went first, each
// would be answered just too late and then have to be undone. So they go to the back. l.mu is held.
func (l *lane) moveHopefulTo(batch []job, count int) []job {
	clock := l.clock()
	now := l.made.Add(clock)
	answered := now.Add(l.limit.expectedReply())
	full := len(batch) + count
	for unseen := len(l.others); unseen > 0 && len(batch) < full; unseen-- {
		j := l.others.pop()
		if j.perishesBetween(now, answered) {
			j.queued = clock
			l.others = append(l.others, j)
		} else {
			batch = append(batch, j) // if its caller has left already, it is called off as it departs
		}
	}
	return batch
}

// land ends a trip, and reports whether its sender is to make another.
func (l *lane) land(t trip) (more bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if i := slices.Index(l.forsaken, t.number); i >= 0 {
		l.forsaken = slices.Delete(l.forsaken, i, i+1)
		return false
	}
	l.stopCounting(t)
	l.limit = l.limit.after(t)
	if t.answered {
		l.lastReply = max(l.lastReply, t.left+t.took)
	}
	if l.waiting() > 0 && l.hasRoom() && !l.shouldGather() {
		l.loading++
		return true
	}
	l.senders--
	if l.inFlight == 0 && l.waiting() == 0 {
		l.limit = l.limit.afterPause()
	}
	l.dispatch()
	return false
}

// stopCounting takes a trip that is over off the limit. If it was answered, so it does those that had long been under
// way when it left: they are on a dead connection, and must not hold up a lane that works. l.mu is held.
func (l *lane) stopCounting(over trip) {
	l.underWay = slices.DeleteFunc(l.underWay, func(t carried) bool {
		isOvertaken := over.answered && over.left-t.left >= stuckAfter
		if t.number != over.number && !isOvertaken {
			return false
		}
		l.inFlight -= t.size
		return true
	})
}

// forsake is for the trips of some age, which are on dead connections. They make way for new senders, and say nothing
// of the load. It returns those of their requests that want to know.
func (l *lane) forsake(age time.Duration) (requests []Impatient) {
	l.mu.Lock()
	defer l.mu.Unlock()
	leftBy := l.clock() - age
	for len(l.underWay) > 0 && l.underWay[0].left <= leftBy {
		t := l.underWay[0]
		l.underWay = slices.Delete(l.underWay, 0, 1)
		l.forsaken = append(l.forsaken, t.number)
		l.inFlight -= t.size
		l.senders--
		for _, j := range t.jobs {
			if request, ok := j.request.(Impatient); ok {
				requests = append(requests, request)
			}
		}
	}
	l.dispatch()
	return requests
}

// checkProgress adds a sender if those under way are slow, and sheds old jobs if none is answered.
func (l *lane) checkProgress() {
	l.mu.Lock()
	l.watching = false
	now := l.clock()
	var shed []job
	if now-l.lastReply > shedAfter {
		shed = l.urgent.moveTo(shed, l.urgent.countBefore(now-shedAfter))
		shed = l.others.moveTo(shed, l.others.countBefore(now-shedAfter))
	}
	canAddSender := l.waiting() > 0 && l.loading == 0 && l.senders < maxSenders
	if canAddSender && l.heldUpFor(now) >= l.patience() {
		l.startSender()
	}
	l.dispatch()
	l.mu.Unlock()

	for _, j := range shed {
		j.drop(errStalled)
	}
}

// A fifo is jobs in the order of their arrival.
type fifo []job

func (q fifo) age(now time.Duration) time.Duration {
	if len(q) == 0 {
		return 0
	}
	return now - q[0].queued
}

func (q fifo) countBefore(moment time.Duration) (count int) {
	for count < len(q) && q[count].queued < moment {
		count++
	}
	return count
}

func (q *fifo) pop() job {
	first := (*q)[0]
	(*q)[0] = job{}
	*q = (*q)[1:]
	return first
}

// moveTo takes up to count jobs from the front, and appends them to batch.
func (q *fifo) moveTo(batch []job, count int) []job {
	jobs := *q
	count = min(count, len(jobs))
	batch = append(batch, jobs[:count]...)
	clear(jobs[:count])
	if count == len(jobs) && cap(jobs) <= 2*maxMerged {
		*q = jobs[:0] // a small array is used again
	} else {
		*q = jobs[count:]
	}
	return batch
}
