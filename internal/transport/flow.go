package transport

import "time"

const (
	minLimit, firstLimit, maxLimit = 4, 256, 8192
	// maxQueueing is how much longer than usual a reply may take before the limit shrinks.
	maxQueueing = 100 * time.Millisecond
	// maxLatency is the longest reply time that is put down to the link. A queue of other clients' requests looks
	// the same, and if none of them gave way it would grow until leases ran out.
	maxLatency = 300 * time.Millisecond
	// The usual reply time is the shortest in this span and the one before, so that it follows a change of route.
	usualSpan = 5 * time.Second
)

// A flowLimit is how many requests a lane may have in flight. Whatever is sent to a link or a server that is behind only
// waits there, out of reach. In the lane it can still be called off, and then costs nothing. So the limit shrinks
// when the lane's own load makes replies slow, and grows while it does not. Times are on the lane's clock.
//
// A link that has become long or uneven is slow too, and there a smaller limit only adds a wait in the lane. That shows
// in one of two ways: a load is slow although a larger one was quick, or a much smaller load is no quicker.
type flowLimit struct {
	size, least int
	shrunkAt    time.Duration
	// shrunkBy is the heaviest of the trips that have made the limit shrink since it was last whole.
	shrunkBy trip
	// clearAt is when the latest trip left that was not slow.
	clearAt time.Duration

	span, spanBefore spanRecord
	spanEnds         time.Duration
	// latest is the reply time of the trip that ended at latestAt. previous is that of one that was over when it left.
	latest, previous, latestAt time.Duration
}

// A spanRecord is what the replies of some seconds have shown. A field is zero if there was no such reply.
type spanRecord struct {
	shortest time.Duration
	// easyLoad is the most that was in flight with a trip that was quick.
	easyLoad int
	// latency is the longest reply time that the load does not explain.
	latency time.Duration
}

func newFlowLimit(least int) flowLimit { return flowLimit{size: max(least, firstLimit), least: least} }

// A trip is one batch's way to the server and back.
type trip struct {
	number   int // in its lane
	size     int
	inFlight int // requests in all when it left, its own among them
	left     time.Duration
	took     time.Duration
	answered bool
}

// after returns the limit once a trip is over.
func (f flowLimit) after(t trip) flowLimit {
	now := t.left + t.took
	usual := shorter(f.span.shortest, f.spanBefore.shortest)
	isQuick := usual == 0 || t.took <= slowAfter(usual)
	switch {
	case !t.answered:
	case isQuick:
		f.span.easyLoad = max(f.span.easyLoad, t.inFlight)
		// One stall must not pass for the link's latency for long.
		f.span.latency -= f.span.latency / 32
		f.spanBefore.latency -= f.spanBefore.latency / 32
	case f.isLatency(t):
		f.span.latency = max(f.span.latency, t.took)
		if t.took >= f.shrunkBy.took*3/4 {
			f.size = max(f.size, firstLimit) // shrinking has not made replies faster
		}
	}

	isSlow := !isQuick && t.took > slowAfter(max(f.span.latency, f.spanBefore.latency))
	if t.answered && !isSlow {
		f.clearAt = max(f.clearAt, t.left)
	}
	switch {
	case isSlow && t.left < f.clearAt:
		// A queue would have held up the later trip too. This one may have had to connect first.
	case isSlow:
		f = f.shrunkAfter(t)
	case t.answered && 2*t.inFlight >= f.size:
		f.size = min(f.size+(t.size+1)/2, maxLimit)
	case t.answered && f.hasShrunk():
		f.size++ // it holds nobody back, so there is no hurry
	}
	if !f.hasShrunk() {
		f.shrunkBy = trip{}
	}
	if t.answered {
		f = f.noting(now, t.took)
	}
	return f
}

func slowAfter(usual time.Duration) time.Duration { return usual + usual/4 + maxQueueing }

// isLatency takes a slow trip, and reports whether less load would not have made it quick.
func (f flowLimit) isLatency(t trip) bool {
	isLight := t.inFlight == 1 || t.inFlight <= max(f.span.easyLoad, f.spanBefore.easyLoad)*3/4
	isNoQuicker := t.inFlight <= f.shrunkBy.inFlight/4 && t.took >= f.shrunkBy.took*3/4
	return t.took <= maxLatency && (isLight || isNoQuicker)
}

func (f flowLimit) shrunkAfter(t trip) flowLimit {
	// Trips that were under way together tell of the same delay, and count once.
	if t.left >= f.shrunkAt {
		f.size = max(min(f.size, t.inFlight)/2, f.size/4, f.least)
		f.shrunkAt = t.left + t.took
	}
	if t.answered && t.inFlight >= f.shrunkBy.inFlight {
		f.shrunkBy = t
	}
	return f
}

// hasRoom reports whether another batch may leave. A limit that has shrunk allows one batch at a time. Requests that
// wait for it are merged, and then cost the link a quarter and the server a tenth of what they would alone.
func (f flowLimit) hasRoom(inFlight int) bool {
	if f.hasShrunk() {
		return inFlight == 0
	}
	return inFlight < f.size
}

func (f flowLimit) hasShrunk() bool { return f.size < firstLimit }

// expectedReply is how long the next batch may well take. One slow trip may have been a stall that is over, so it
// takes two in a row.
func (f flowLimit) expectedReply() time.Duration { return min(2*f.previous, f.latest+f.latest/2) }

// afterPause forgets how large the limit had grown: by the next burst the link may have less to give.
func (f flowLimit) afterPause() flowLimit {
	f.size = min(f.size, max(firstLimit, f.least))
	return f
}

func (f flowLimit) noting(now, took time.Duration) flowLimit {
	if now >= f.spanEnds {
		f.spanBefore, f.span = f.span, spanRecord{}
		f.spanEnds = now + usualSpan
	}
	if now-took >= f.latestAt {
		f.previous = f.latest
	}
	f.latest, f.latestAt = took, now
	f.span.shortest = shorter(f.span.shortest, max(took, 1))
	return f
}

// shorter takes zero for unknown.
func shorter(a, b time.Duration) time.Duration {
	if a == 0 || b == 0 {
		return max(a, b)
	}
	return min(a, b)
}

// batchSize is how many of the waiting requests the next batch may take. A long backlog is spread over all the senders.
func (f flowLimit) batchSize(usual, waiting, inFlight int) int {
	if usual == 0 || f.hasShrunk() {
		usual = maxMerged
	}
	size := max(usual, min(waiting, f.size)/maxSenders)
	return max(min(size, f.size-inFlight), minLimit)
}
