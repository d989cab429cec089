package holdfast

import (
	"log/slog"
	"time"
)

// WithTTL sets how long the lock outlives a dead holder: 100 ms to 30 days. The default is 20 s, or
// the window of [WithRecovery] if that is shorter.
func WithTTL(d time.Duration) CommonOption {
	return commonOption(func(s *settings) { s.ttl, s.hasTTL = d, true })
}

// WithWait limits the wait for the lock, and not the work under it. If d <= 0 the lock is tried once.
// However short d is, the server is given a second to answer. The default is to wait until the context ends.
func WithWait(d time.Duration) CommonOption {
	return commonOption(func(s *settings) { s.wait = d })
}

// WithOwner sets the label that [Client.Status] and errors show: any text up to 256 bytes. The default, which
// an empty label also gives, is "host:pid".
func WithOwner(label string) CommonOption {
	return commonOption(func(s *settings) { s.owner = label })
}

// WithAutoRenew turns renewal, every third of the TTL, on or off. It is on by default. Off gives a fixed lease,
// which [Lease.Renew] still extends.
func WithAutoRenew(on bool) CommonOption {
	return commonOption(func(s *settings) { s.autoRenew = on })
}

// WithGrace sets how long before [Lease.Expiry] the lease's context ends, so that work can stop in time.
// It must be below half the TTL. The default is a tenth of the TTL.
func WithGrace(d time.Duration) CommonOption {
	return commonOption(func(s *settings) { s.grace, s.hasGrace = d, true })
}

// WithMaxHold ends the lease d after its grant and stops its renewal, so that a hung holder loses the lock,
// at most one TTL later. The default, zero, is no limit.
func WithMaxHold(d time.Duration) CommonOption {
	return commonOption(func(s *settings) { s.maxHold = d })
}

// WithReplicas makes a grant or a renewal count only once n replicas have it, so that the lock survives a
// failover to one of them. Only n equal to the number of replicas makes that certain, and every client of the name
// needs it. With fewer in reach, acquiring gives [ErrUnavailable] and leases run out. The default is zero.
//
// Releases and revocations do not wait, so a failover can undo one, or forget a success of [Client.Once]. A key that a
// cluster has just moved is unconfirmed until its next renewal. On Redis 6.2 that fails while the new node owns no slot.
func WithReplicas(n int) CommonOption {
	return commonOption(func(s *settings) { s.replicas = n })
}

// WithPolling makes a caller that waits ask about once an interval, and take no place in the queue. Callers that
// queue hand the lock straight to each other, and two of them are enough to starve every SETNX client of the same
// key. So this is the setting for as long as such clients are in use. It gives up the order of arrival, and
// callers that queue can starve one that polls too, so drop it everywhere at about the same time.
//
// The server does not know of a caller that polls. So [Client.Once] shares a run with it only within the window.
func WithPolling(interval time.Duration) CommonOption {
	return commonOption(func(s *settings) { s.poll, s.polls = interval, true })
}

// WithMaxWaiters turns a caller away with [ErrQueueFull], at once, if it would have to wait behind n or more others.
// One that is in the queue stays, whoever goes ahead of it later. n is at least 1. A waiter that has died counts until
// its place has lapsed, for up to 20 s. In a pool it counts the client's callers that wait together, and the other
// places in the shortest queue.
//
// It is not for a quorum, nor for [WithPolling].
func WithMaxWaiters(n int) CommonOption {
	return commonOption(func(s *settings) { s.maxWaiters, s.boundsWaiters = n, true })
}

// WithHeadStart places a caller that waits as if it had come d earlier, up to 30 days. That is priority without
// starvation: it passes only those who came less than d before it. [Client.Status] still shows how long it has
// really waited. A call that does not wait gains nothing.
//
// It is not for a quorum, nor for [WithPolling].
func WithHeadStart(d time.Duration) Option {
	return callOption(func(s *settings) { s.headStart = d })
}

// Reentrant makes [Client.Do] run its function under a lease that its context already carries, if that is this
// client's, is on the same key and covers the mode asked for: an exclusive lease covers every mode, and another
// its own mode, with as many permits or fewer. The inner call then asks nothing of the server, releases nothing
// and ignores its other options. It returns [ErrLost] if the lease ends first, even by a release.
// With no such lease, Do goes on as usual. Other calls refuse the option.
func Reentrant() Option {
	return callOption(func(s *settings) { s.reentrant = true })
}

// Shared asks for a read lock, which any number of readers may hold at once. Readers that arrive behind a
// waiting writer wait for it.
func Shared() Option {
	return callOption(func(s *settings) { s.shared = true })
}

// Semaphore asks for permits of a lock that has at most limit of them out at once. Callers that disagree on
// the limit get the smallest among the holders and the newcomer.
func Semaphore(limit int) Option {
	return callOption(func(s *settings) {
		s.semaphore = true
		s.limit, s.limitFunc = limit, nil
	})
}

// SemaphoreFunc is [Semaphore] for a limit that changes. limit is called for each request, so a change reaches a caller
// that waits within a third of its TTL, and 7 s at most. It must be quick, and safe for concurrent use. While it is
// below the caller's permits, as with zero, the caller waits, and so do those behind it.
//
// Holders keep the limit that they were granted under, and the smallest counts. So a higher limit takes effect once
// those with a lower one have left, and a lower one stops nobody who holds.
func SemaphoreFunc(limit func() int) Option {
	if limit == nil {
		return nil // which every call refuses
	}
	return callOption(func(s *settings) {
		s.semaphore = true
		s.limitFunc = func() int { return min(max(limit(), 0), maxPermits) }
		s.limit = s.limitFunc()
	})
}

// WithPermits sets how many of a [Semaphore]'s permits the lease takes. The default is one.
func WithPermits(n int) Option {
	return callOption(func(s *settings) { s.permits = n })
}

// WithMinHold keeps an exclusive lock taken until d after its grant, even if it is released earlier. The lock of
// a holder that dies still ends with its TTL. d is at most 30 days.
func WithMinHold(d time.Duration) Option {
	return callOption(func(s *settings) { s.minHold = d })
}

// WithPrefix puts prefix before every name to make its key. The keys and channels that the client adds start
// with it too, so an ACL can confine the client to it.
//
// Clients that reach one key through different prefixes exclude each other, but each prefix has its own recovery window,
// and only the server's clock orders their fences.
func WithPrefix(prefix string) ClientOption {
	return clientOption(func(c *config) { c.prefix = prefix })
}

// WithSuffix puts suffix after every name to make its key.
func WithSuffix(suffix string) ClientOption {
	return clientOption(func(c *config) { c.suffix = suffix })
}

// WithRecovery sets the window that keeps a lock to one holder when the server loses data: to a restart, a failover,
// a flush or an eviction. For that long the server grants nothing new, while the holders that are alive put their
// locks back. [Client.Acquire] waits for that, and a call that may not wait gets [ErrRecovering].
//
// Under Sentinel and on a cluster it also stops a primary that has been replaced while it lives, which makes the window
// after a failover a few seconds longer.
//
// The default is 20 s, and allows any TTL. A window that is given here is from 100 ms to 30 days, and no TTL may be
// above it. All clients of a prefix need the same window. Each node of a cluster, and each server of a quorum, has its
// own. An exclusive lock is not put back if old data has brought back over 1,000 of its readers.
//
// Zero turns the protection off. That is for tests on a server that has just been started or flushed, which nothing
// can tell from one that has lost its locks. Package holdfasttest and miniredis never have a window.
func WithRecovery(window time.Duration) ClientOption {
	return clientOption(func(c *config) { c.recovery, c.boundsTTL = window, window != 0 })
}

// WithLogger logs as warnings faults, losses and a caller that waits for its own lock, restored leases at info
// level, and the other events at debug level. The default is silence, but for one warning to [slog.Default] when
// a call waits for a recovery window.
func WithLogger(logger *slog.Logger) ClientOption {
	return clientOption(func(c *config) {
		if logger != nil {
			c.logger = logger
			c.observers = append(c.observers, func(event Event) { logEvent(logger, event) })
		}
	})
}

// WithObserver calls observe for every [Event]. It is called from many goroutines, and holds up the call that
// the event is about. It may call any method of the client or a lease. Several observers add up.
func WithObserver(observe func(Event)) ClientOption {
	return clientOption(func(c *config) {
		if observe != nil {
			c.observers = append(c.observers, observe)
		}
	})
}
