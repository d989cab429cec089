//go:build unix

package chaos

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/holdfast-go/holdfast"
)

// moment is a reading of the monotonic clock that all processes on this machine share.
type moment = time.Duration

func now() moment {
	var ts unix.Timespec
	if err := unix.ClockGettime(unix.CLOCK_MONOTONIC, &ts); err != nil {
		panic(err)
	}
	return moment(ts.Nano())
}

// A hold is what a worker knows of one grant.
type hold struct {
	Worker  int
	Job     string
	Name    string
	Mode    holdfast.Mode
	Permits int
	Fence   int64

	Asked moment // before the acquiring call
	From  moment // after it returned
	Until moment // before the last call of Err that returned nil; zero if none did

	Lost      bool // Err returned an error before the work was done
	Refused   bool // the store turned the fence away
	Succeeded bool // Once reported that it recorded this run
}

// held reports whether the worker was ever entitled to rely on the lock. Loss is final, so it was
// from From to Until, however long the process stalled between reading the clock and calling Err.
func (h hold) held() bool { return h.Until >= h.From }

func (h hold) String() string {
	return fmt.Sprintf("worker %d (%s) asked for %q at %.6f, and held it %s from %.6f to %.6f with fence %d",
		h.Worker, h.Job, h.Name, h.Asked.Seconds(), h.Mode, h.From.Seconds(), h.Until.Seconds(), h.Fence)
}

// A report is one line of a worker's output. A hold is reported anew as it grows, so that a worker
// that is killed has already told what it knew.
type report struct {
	Hold       *hold       `json:",omitempty"`
	Release    *release    `json:",omitempty"`
	Misbooking *misbooking `json:",omitempty"`
	Surprise   string      `json:",omitempty"` // an error that no fault excuses
	Outage     string      `json:",omitempty"` // one that a fault may have caused
}

// A release is one that the server has acknowledged.
type release struct {
	Name  string
	Fence int64
	Token string
	At    moment
	// ByStranger says that another client released it, by its token.
	ByStranger bool
}

// damage is what a fault may take from the servers.
type damage int

const (
	losesNothing damage = iota
	losesBars           // a release in a migrating slot cannot bar a late request
	losesReleases
	losesLocks
)

// An episode is one fault, from before it began until after it was healed.
type episode struct {
	fault               string
	victim              string
	damage              damage
	begin, struck, over moment
}

// touches reports whether the episode overlaps the time from first to last.
func (e episode) touches(first, last moment) bool { return first < e.over && e.begin < last }

type grantID struct {
	worker int
	name   string
	from   moment
}

type workerJob struct {
	worker int
	job    string
}

// history is all that a run recorded. It is safe for concurrent use.
type history struct {
	mu          sync.Mutex
	grants      map[grantID]hold
	latest      map[workerJob]moment
	faults      []episode
	surprises   []string
	outages     []string
	releases    []release
	misbookings []misbooking
	sightings   map[string]moment // when a grant with this id was last seen on the servers
}

func newHistory() *history {
	return &history{grants: map[grantID]hold{}, latest: map[workerJob]moment{}, sightings: map[string]moment{}}
}

func (h *history) addReport(r report) {
	h.mu.Lock()
	defer h.mu.Unlock()
	switch {
	case r.Release != nil:
		h.releases = append(h.releases, *r.Release)
	case r.Misbooking != nil:
		h.misbookings = append(h.misbookings, *r.Misbooking)
	case r.Outage != "":
		h.outages = append(h.outages, r.Outage)
	case r.Hold == nil:
		h.surprises = append(h.surprises, r.Surprise)
	default:
		h.grants[grantID{r.Hold.Worker, r.Hold.Name, r.Hold.From}] = *r.Hold
		if r.Hold.held() {
			h.latest[workerJob{r.Hold.Worker, r.Hold.Job}] = r.Hold.From
		}
	}
}

// servedSince returns who has begun a hold after the given moment.
func (h *history) servedSince(since moment) (served []workerJob) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for who, from := range h.latest {
		if from > since {
			served = append(served, who)
		}
	}
	return served
}

// addEpisode records a fault that has just been healed.
func (h *history) addEpisode(e episode) {
	e.over = now()
	h.mu.Lock()
	defer h.mu.Unlock()
	h.faults = append(h.faults, e)
}

// holds returns every hold, in the order of From.
func (h *history) holds() []hold {
	h.mu.Lock()
	holds := slices.Collect(maps.Values(h.grants))
	h.mu.Unlock()
	slices.SortFunc(holds, func(a, b hold) int { return cmp.Compare(a.From, b.From) })
	return holds
}

var serverLoss = regexp.MustCompile(`^(restart|fail over|flush data|swap|evict)`)

// survivors counts the long holds that were going on when a server or its keys went, and whose worker was not
// stopped or cut off about then.
func (h *history) survivors(holds []hold) (kept, tested int) {
	for _, e := range h.faults {
		if !serverLoss.MatchString(e.fault) {
			continue
		}
		for _, held := range holds {
			ownFault := func(other episode) bool {
				return other.victim == fmt.Sprint("worker ", held.Worker) && other.touches(e.struck-ttl/2, e.struck+ttl) &&
					slices.Contains([]string{"kill worker", "stop worker", "cut links", "black-hole links"}, other.fault)
			}
			if held.Job == "guard" && held.From < e.struck && e.struck < held.Until && !slices.ContainsFunc(h.faults, ownFault) {
				if tested++; !held.Lost || held.Until > e.struck+ttl {
					kept++
				}
			}
		}
	}
	return kept, tested
}
