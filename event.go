package holdfast

import (
	"context"
	"log/slog"
	"sync/atomic"
	"time"
)

// Mode is the way in which a lock is held. Different modes on one name conflict.
type Mode string

// The modes.
const (
	ModeExclusive Mode = "exclusive"
	ModeShared    Mode = "shared"
	ModeSemaphore Mode = "semaphore"
)

// EventKind says what an [Event] reports. Later releases may add kinds.
type EventKind string

// A call that acquires reports EventWaiting at most once, and then EventGranted or EventGaveUp.
// A granted lease reports its renewals, and then EventReleased, or else EventLost and EventStopped.
const (
	// EventWaiting: the caller waits. Err is a [*LockedError] or [ErrRecovering].
	EventWaiting EventKind = "waiting"
	// EventGranted: the caller has the lock.
	EventGranted EventKind = "granted"
	// EventGaveUp: the caller did not get the lock. Err says why, and is nil if [Client.Once] had nothing to do.
	EventGaveUp EventKind = "gave up"
	// EventRenewed: the lease has a later Expiry.
	EventRenewed EventKind = "renewed"
	// EventRestored: a recovering server had lost the lease's grant, and a renewal has put it back.
	EventRestored EventKind = "restored"
	// EventRenewFailed: a renewal got no usable answer. The lease still stands.
	EventRenewFailed EventKind = "renewal failed"
	// EventLost: the lease ended other than by its release, which includes [Client.Close].
	EventLost EventKind = "lost"
	// EventStopped: the function that ran under a lost lease has returned. If none did, it follows EventLost at once.
	// Err is that of EventLost.
	EventStopped EventKind = "stopped"
	// EventReleased: the holder gave the lease up. Err is set if the server could not be told.
	EventReleased EventKind = "released"
)

// An Event is one step in the life of a lock, for [WithObserver].
type Event struct {
	Kind EventKind
	// ID is the same in all events of one wait and of its lease. No other in the process has it.
	ID uint64
	// Context has the values of the context that the lock was asked for with. It never ends.
	// From EventGranted on, [FromContext] finds the lease in it for as long as that is held.
	Context context.Context
	Name    string
	Mode    Mode
	// Fence and Expiry are the lease's, and zero before there is one.
	Fence  int64
	Expiry time.Time
	// Elapsed is the time spent acquiring, up to EventGranted or EventGaveUp. After that it is the time held.
	Elapsed time.Duration
	// Contended says, up to EventGranted or EventGaveUp, that the caller was told that another held the lock.
	Contended bool
	Err       error
}

// lastEventID counts for the whole process, since clients may share an observer.
var lastEventID atomic.Uint64

// observers are the functions of [WithObserver].
type observers []func(Event)

// emit is the one way in which observers are told. The caller holds no mutex, and is not a goroutine that carries
// requests: an observer may call anything. The event is made only if there is an observer.
func (all observers) emit(describe func() Event) {
	if len(all) == 0 {
		return
	}
	event := describe()
	event.Context = context.WithoutCancel(event.Context)
	for _, observe := range all {
		observe(event)
	}
}

func logEvent(logger *slog.Logger, event Event) {
	level := slog.LevelDebug
	locked, _ := event.Err.(*LockedError) //nolint:errorlint // it is not wrapped in an event of waiting
	waitsForItself := event.Kind == EventWaiting && locked != nil && locked.own
	isMishap := event.Err != nil && event.Kind != EventWaiting && event.Kind != EventGaveUp && event.Kind != EventStopped
	if waitsForItself || isMishap {
		level = slog.LevelWarn
	} else if event.Kind == EventRestored {
		level = slog.LevelInfo
	}
	attrs := []slog.Attr{slog.String("lock", event.Name), slog.Int64("fence", event.Fence), slog.Duration("elapsed", event.Elapsed)}
	if event.Err != nil {
		attrs = append(attrs, slog.String("error", event.Err.Error()))
	}
	logger.LogAttrs(event.Context, level, "holdfast: "+string(event.Kind), attrs...)
}
