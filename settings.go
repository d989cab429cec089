package holdfast

import (
	"fmt"
	"math"
	"os"
	"strconv"
	"sync"
	"time"

	"github.com/holdfast-go/holdfast/internal/store"
	"github.com/holdfast-go/holdfast/internal/validity"
	"github.com/holdfast-go/holdfast/internal/waiting"
)

const (
	forever    = time.Duration(math.MaxInt64)
	maxPermits = math.MaxInt32
)

// settings are the options of one call.
type settings struct {
	ttl, grace       time.Duration
	hasTTL, hasGrace bool // an option has set it
	autoRenew        bool
	maxHold, minHold time.Duration
	owner            string
	replicas         int

	wait, poll       time.Duration
	polls, reentrant bool
	maxWaiters       int
	boundsWaiters    bool
	headStart        time.Duration
	giveUpBy         time.Time // set for one of the several waits of a call

	shared, semaphore bool
	limit, permits    int
	limitFunc         func() int // limit is what it gave first

	// Once sets these.
	job    bool
	window time.Duration
}

func defaultSettings() settings {
	return settings{ttl: store.DefaultTTL, wait: forever, permits: 1, autoRenew: true}
}

var defaultOwner = sync.OnceValue(func() string {
	host, _ := os.Hostname()
	return host + ":" + strconv.Itoa(os.Getpid())
})

// complete fills in the defaults that depend on other options, and checks the result.
func (s *settings) complete() error {
	if !s.hasGrace {
		s.grace = s.ttl / 10
	}
	if s.owner == "" {
		s.owner = defaultOwner()
	}
	if reason := s.problem(); reason != "" {
		return invalid(reason)
	}
	// The server counts in milliseconds. Each is rounded to its safe side.
	s.ttl = s.ttl.Truncate(time.Millisecond)
	s.minHold = validity.CeilMillisecond(s.minHold)
	return nil
}

func (s *settings) problem() string {
	switch {
	case s.ttl < store.MinTTL || s.ttl > store.MaxSpan:
		return fmt.Sprintf("the TTL is %s, and must be from 100ms to 30 days", s.ttl)
	case s.grace < 0 || s.grace >= s.ttl/2:
		return fmt.Sprintf("the grace is %s, and must be from zero to below half the TTL of %s", s.grace, s.ttl)
	case s.maxHold < 0:
		return fmt.Sprintf("the maximum hold is %s, and must not be negative", s.maxHold)
	case s.minHold < 0 || s.minHold > store.MaxSpan:
		return fmt.Sprintf("the minimum hold is %s, and must be from zero to 30 days", s.minHold)
	case s.polls && (s.poll <= 0 || s.poll > store.MaxSpan):
		return fmt.Sprintf("the polling interval is %s, and must be above zero and at most 30 days", s.poll)
	case s.boundsWaiters && s.maxWaiters < 1:
		return fmt.Sprintf("the maximum number of waiters is %d, and must be at least 1; WithWait(0) does not wait at all", s.maxWaiters)
	case s.headStart < 0 || s.headStart > store.MaxSpan:
		return fmt.Sprintf("the head start is %s, and must be from zero to 30 days", s.headStart)
	case s.polls && (s.boundsWaiters || s.headStart > 0):
		return "a caller that polls takes no place in the queue, so it can have neither a head start nor a maximum of waiters"
	case len(s.owner) > store.MaxOwnerBytes:
		return fmt.Sprintf("the owner has %d bytes, and may have %d", len(s.owner), store.MaxOwnerBytes)
	case s.replicas < 0:
		return fmt.Sprintf("the number of replicas is %d, and must not be negative", s.replicas)
	case s.shared && s.semaphore:
		return "a lock is either shared or a semaphore"
	case s.minHold > 0 && s.mode() != ModeExclusive:
		return "a minimum hold is for exclusive locks only"
	case !s.semaphore && s.permits != 1:
		return "permits are for a semaphore only"
	case s.limitFunc != nil && (s.permits < 1 || s.permits > maxPermits):
		return fmt.Sprintf("the number of permits is %d, and must be from 1 to %d", s.permits, maxPermits)
	case s.limitFunc != nil: // any limit will do, since it may change
	case s.semaphore && (s.limit < 1 || s.limit > maxPermits):
		return fmt.Sprintf("the semaphore's limit is %d, and must be from 1 to %d", s.limit, maxPermits)
	case s.semaphore && (s.permits < 1 || s.permits > s.limit):
		return fmt.Sprintf("the number of permits is %d, and must be from 1 to the limit of %d", s.permits, s.limit)
	}
	return ""
}

func (s *settings) mode() Mode {
	switch {
	case s.shared:
		return ModeShared
	case s.semaphore:
		return ModeSemaphore
	}
	return ModeExclusive
}

func (s *settings) request(key string) store.Request {
	return store.Request{
		Key: key, Terms: store.Terms{TTL: s.ttl, MinHold: s.minHold, Owner: s.owner},
		Mode: store.Mode(s.mode()), Permits: s.permits, Limit: s.limit, Replicas: s.replicas,
		Queue: s.wait > 0 && !s.polls, MaxWaiters: s.maxWaiters, HeadStart: s.headStart, Job: s.job, Window: s.window,
	}
}

func (s *settings) plan(key string) waiting.Plan {
	return waiting.Plan{Request: s.request(key), Wait: s.wait, GiveUpBy: s.giveUpBy, Poll: s.poll, Limit: s.limitFunc, Grace: s.grace, Renews: s.autoRenew}
}

// highestLimit is the most that the semaphore's limit may come to be.
func (s *settings) highestLimit() int {
	if s.limitFunc != nil {
		return maxPermits
	}
	return s.limit
}

// fitsBeside reports whether a lock with those holders has room for such a request, if it is made under that limit.
func (s *settings) fitsBeside(holders []store.Holder, limit int) bool {
	permits := s.permits
	for _, h := range holders {
		if Mode(h.Mode) != s.mode() || s.mode() == ModeExclusive {
			return false
		}
		permits += h.Permits
		limit = min(limit, h.Limit)
	}
	return !s.semaphore || permits <= limit
}

// waitingSince returns the settings with what is left of a wait that spans several acquisitions.
func (s *settings) waitingSince(began time.Time) *settings {
	rest := *s
	rest.wait = max(s.wait, 0) - time.Since(began)
	if s.wait < forever-waiting.TryLimit {
		rest.giveUpBy = began.Add(max(s.wait, 0) + waiting.TryLimit)
	}
	return &rest
}
