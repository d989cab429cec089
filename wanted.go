package holdfast

// Wanted returns a channel that is closed once somebody waits whom this lease keeps out, also one who came before this
// call. It is a hint, for work that can make way: the lease goes on and is renewed. The channel stays closed if the
// waiter gives up, and the end of the lease does not close it, so select on the context too.
//
// A reader is not wanted by other readers, nor a permit by a caller for whom there is room. Only a caller with a place
// in the queue counts: not [Client.TryAcquire], and not one that uses [WithPolling]. A quorum has no queue, so there the
// channel is never closed.
//
// The news comes by message, and with the next renewal if the client may not subscribe. The first call costs one
// request, and until the channel is closed the lease's renewals are not merged with others.
func (l *Lease) Wanted() <-chan struct{} {
	l.mu.Lock()
	wanted := l.renewals.wanted
	if wanted != nil {
		l.mu.Unlock()
		return wanted
	}
	wanted = make(chan struct{})
	l.renewals.wanted = wanted
	watches := l.state == held && l.claim.Watch(func() { close(wanted) })
	nudges := l.renewals.nudges
	l.mu.Unlock()

	if watches {
		l.listen()
		l.nudgeUnlessSince(nudges)
	}
	return wanted
}

// nudgeUnlessSince spares a second request where listening has caused one.
func (l *Lease) nudgeUnlessSince(nudges int) {
	l.mu.Lock()
	wasNudged := l.renewals.nudges > nudges
	l.mu.Unlock()
	if !wasNudged {
		l.nudge()
	}
}
