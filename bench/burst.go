package main

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/holdfast-go/holdfast/internal/testenv"
)

const (
	callDeadline = 500 * time.Millisecond
	manyClients  = 20
	// bystanders is how many leases are held throughout a burst.
	bystanders = 100

	linkBytesPerSecond = 64_000
	// A slowed server runs for serverSlice, and is then stopped for serverPause.
	serverSlice = time.Millisecond
	serverPause = 49 * time.Millisecond

	capacityTime = time.Second
	calmTime     = 2 * time.Second
	// recoveryTime passes between the burst and the judgedTime, in which nearly all must be granted again.
	recoveryTime = 5 * time.Second
	judgedTime   = 10 * time.Second

	// maxMemoryGrowth is how much more memory the end of an overload may need than its second quarter.
	maxMemoryGrowth = 1.5
)

// An overload is calls that arrive at half of what some limit lets through, and for a while at a multiple of that.
type overload struct {
	title string
	// limit starts a server, and returns the limited way to it.
	limit func(*stage) (addr string)
	// saturating is how many callers in a loop are enough to reach the limit.
	saturating int
	factor     float64
	length     time.Duration
}

// A burst is one contender's overload, on a server of its own.
type burst struct {
	contender
	clients int

	// capacity and grantedDuring are pairs a second. grantedAfter is a share of the calls.
	capacity, grantedDuring, grantedAfter float64
	// held is zero for a lock that does not renew.
	held, lost int
}

var burstPeers = []string{redsyncName, redislockName, rueidislockName}

// The links leave the CPU nearly idle, so the contenders can run side by side.
func burstOnALink(s *stage) {
	o := overload{title: "Link: 20 times for 3 s", saturating: manyClients, factor: 20, length: 3 * time.Second}
	o.limit = func(s *stage) string {
		return deploy(s, narrowLink).addrs[0]
	}
	entrants := s.chosen(append(burstPeers, holdfastName)...)
	s.sideBySide(o, append(burstsOf(entrants, 1), burstsOf(entrants, manyClients)...))
}

// holdfast runs apart from its peers, because only the memory of the whole process can be measured.
func burstOnASlowServer(s *stage) {
	o := overload{title: "CPU: 10 times for 20 s", limit: slowServer, saturating: s.sized(256), factor: 10, length: 20 * time.Second}
	if ours := s.chosen(holdfastName); len(ours) > 0 {
		before := liveBytes()
		memory := sample(s.timed(2*time.Second), func() float64 { return liveBytes() - before })
		s.sideBySide(o, append(burstsOf(ours, 1), burstsOf(ours, manyClients)...))
		readings := memory()
		half := len(readings) / 2
		early, late := slices.Max(readings[:half+1]), slices.Max(readings[half:])
		s.overloads.note = fmt.Sprintf("With the CPU as the limit, holdfast's two runs together needed at most %s in their first half, "+
			"and %s in their second.", megabytes(early), megabytes(late))
		s.judge(ours[0], o.title, target{
			"Memory, second half against first", fmt.Sprintf("at most %gx", maxMemoryGrowth),
			fmt.Sprintf("%.2fx", late/early), metIf(late <= maxMemoryGrowth*early),
		})
	}
	s.sideBySide(o, burstsOf(s.chosen(burstPeers...), 1))
}

// slowServer gives a server a small share of a core, as a container's quota does. On one machine, clients could
// not offer a server at full speed ten times what it can do.
func slowServer(s *stage) string {
	server := testenv.NewServer(s)
	ctx, stop := context.WithCancel(s.ctx)
	var slowing sync.WaitGroup
	slowing.Go(func() {
		for ctx.Err() == nil {
			spin(serverSlice)
			server.Freeze()
			time.Sleep(serverPause)
			server.Thaw()
		}
	})
	s.Cleanup(func() {
		stop()
		slowing.Wait()
	})
	return server.Addr()
}

func burstsOf(entrants []contender, clients int) (bursts []*burst) {
	for _, entrant := range entrants {
		bursts = append(bursts, &burst{contender: entrant, clients: clients})
	}
	return bursts
}

func (s *stage) sideBySide(o overload, bursts []*burst) {
	var group errgroup.Group
	for _, b := range bursts {
		group.Go(func() error {
			if err := s.try(func(s *stage) { b.play(s, o) }); err != nil {
				return fmt.Errorf("%s: %w", b.name, err)
			}
			return nil
		})
	}
	s.must(group.Wait())
	for _, b := range bursts {
		lost := "does not renew"
		if b.held > 0 {
			lost = count(b.lost)
		}
		s.overloads.add(o.title, count(b.clients), b.name, whole(b.capacity), whole(b.grantedDuring), percent(b.grantedAfter), lost)
		s.judge(b.contender, fmt.Sprintf("%s; clients: %d", o.title, b.clients),
			atLeastShare("Granted from 5 s after", 0.9, b.grantedAfter), atMost("Held leases lost", 0, float64(b.lost)))
	}
}

func (b *burst) play(s *stage, o overload) {
	at := endpoint{addrs: []string{o.limit(s)}}
	clients := make([]client, b.clients)
	for i := range clients {
		clients[i] = s.connect(b.contender, at)
		// One after another, because all the clients' scripts at once would fill a limited link for seconds.
		s.must(s.takeAll(clients[i], []string{"first"})[0].release(s.ctx))
	}
	b.capacity = b.measureCapacity(s, clients, o.saturating)

	var held []mutex
	if _, renews := clients[0].mutex("").(renewing); renews {
		for i, c := range clients {
			held = append(held, s.takeAll(c, numbered(fmt.Sprint("held:", i, ":"), s.sized(bystanders/len(clients))))...)
		}
	}

	calls := arrivals{ctx: s.ctx, clients: clients}
	calm := b.capacity / 2
	calls.offer(calm, s.timed(calmTime))
	during := calls.offer(o.factor*calm, s.timed(o.length))
	calls.offer(calm, s.timed(recoveryTime))
	after := calls.offer(calm, s.timed(judgedTime))
	time.Sleep(callDeadline)

	b.grantedDuring = float64(during.granted.Load()) / s.timed(o.length).Seconds()
	b.grantedAfter = float64(after.granted.Load()) / float64(after.offered)
	b.held = len(held)
	for _, lease := range held {
		if lease.(renewing).lost() {
			b.lost++
		}
	}
}

// measureCapacity returns the pairs a second of callers that have no deadline, and so waste nothing. It takes the
// best of three runs, because a capacity that is too low would make the overload an easy one.
func (b *burst) measureCapacity(s *stage, clients []client, saturating int) (best float64) {
	w := workload{}
	callers := make([]*caller, saturating)
	for i := range callers {
		callers[i] = newCaller(clients[i%len(clients)], fmt.Sprint("capacity:", i), new(witness))
	}
	var failure error
	for range 3 {
		elapsed, err := drive(w, b.contender, callers, s.timed(capacityTime))
		if err != nil {
			failure = err // a saturated client may time out now and then
			continue
		}
		best = max(best, summarize(callers, elapsed, usage{}, 0).rate)
	}
	if best == 0 {
		s.must(failure)
	}
	return best
}

// arrivals are calls that come whether or not the earlier ones have returned. Each has a new name.
type arrivals struct {
	ctx     context.Context
	clients []client
	made    int
}

type tally struct {
	offered int
	granted atomic.Int64
}

// offer returns after length. Its tally is complete one callDeadline later.
func (a *arrivals) offer(perSecond float64, length time.Duration) *tally {
	t := &tally{offered: max(int(perSecond*length.Seconds()), 1)}
	start := time.Now()
	for i := range t.offered {
		// A call's deadline counts from when it was due, so a harness that falls behind hides nothing.
		due := start.Add(length * time.Duration(i+1) / time.Duration(t.offered))
		time.Sleep(time.Until(due))
		a.made++
		go a.call(a.made, due.Add(callDeadline), t)
	}
	return t
}

func (a *arrivals) call(number int, deadline time.Time, t *tally) {
	ctx, cancel := context.WithDeadline(a.ctx, deadline)
	defer cancel()
	lock := a.clients[number%len(a.clients)].mutex(fmt.Sprint("call:", number))
	if lock.acquire(ctx) != nil {
		return
	}
	if time.Now().Before(deadline) {
		t.granted.Add(1)
	}
	_ = lock.release(a.ctx) // nobody asks for this name again
}
