package quorum

import (
	"errors"
	"time"

	"github.com/holdfast-go/holdfast/internal/protocol"
)

// Acquire tries every server. An attempt that fails is undone, and its answer says that the id is spent.
func (q *Quorum) Acquire(request protocol.Request, done func(protocol.Answer, error)) {
	request.Queue = false
	votes := make(chan vote[protocol.Answer], len(q.servers))
	// touched is read only by requests that are in line behind the one that writes it.
	touched := make([]bool, len(q.servers))
	for i, server := range q.servers {
		q.inLine(request.ID, i, func(bool) {
			answer, _, err := ask(func(done func(protocol.Answer, error)) { server.Acquire(request, done) })
			touched[i] = answer.Verdict != protocol.Locked
			votes <- vote[protocol.Answer]{i, answer, err}
		})
	}
	_, finished := q.use(request.ID)
	q.tasks.Go(func() {
		defer finished()
		answer, err := q.decide(request, votes)
		if answer.Verdict != protocol.Granted {
			q.undo(request, touched)
			answer.Spent = true
		}
		done(answer, err)
	})
}

func (q *Quorum) decide(request protocol.Request, votes <-chan vote[protocol.Answer]) (protocol.Answer, error) {
	t := count(q, votes, func(answer protocol.Answer) bool { return answer.Verdict == protocol.Granted })
	switch {
	case t.carried():
		token := protocol.Token{ID: request.ID, Terms: request.Terms}
		for _, v := range t.yes {
			token.Fence = max(token.Fence, v.value.Fence)
		}
		if err := q.writeBack(request.Key, token); err != nil {
			return protocol.Answer{}, err
		}
		return protocol.Answer{Verdict: protocol.Granted, Fence: token.Fence}, nil
	case t.defeated() || t.quorate():
		refusal := t.no[0].value
		return protocol.Answer{Verdict: protocol.Locked, Owner: refusal.Owner, Remaining: refusal.Remaining, Change: refusal.Change}, nil
	}
	return protocol.Answer{}, t.err()
}

// writeBack stores the fence on a majority that still has this grant. Any later majority shares a server with
// that one, and so sees a greater fence.
func (q *Quorum) writeBack(key string, token protocol.Token) error {
	votes := make(chan vote[protocol.Standing], len(q.servers))
	for i, server := range q.servers {
		q.inLine(token.ID, i, func(ended bool) {
			standing, err := protocol.Gone, error(nil)
			if !ended {
				standing, _, err = ask(func(done func(protocol.Standing, error)) { server.Adopt(key, token, 0, done) })
			}
			votes <- vote[protocol.Standing]{i, standing, err}
		})
	}
	switch t := count(q, votes, isHeld); {
	case t.carried():
		return nil
	case t.defeated():
		return errors.New("the grant was gone before its fence was stored")
	default:
		return t.err()
	}
}

// undo waits a little for the servers that answer, so that the next attempt does not run into this one.
func (q *Quorum) undo(request protocol.Request, touched []bool) {
	release := protocol.Release{Key: request.Key, Token: protocol.Token{ID: request.ID}, Undo: true}
	undone := make(chan struct{}, len(q.servers))
	for i, server := range q.servers {
		q.inLine(request.ID, i, func(bool) {
			if touched[i] {
				_, _, _ = ask(func(done func(protocol.Standing, error)) { server.Release(release, done) })
			}
			undone <- struct{}{}
		})
	}
	const patience = 50 * time.Millisecond
	impatient := time.After(patience)
	for range q.servers {
		select {
		case <-undone:
		case <-impatient:
			return
		}
	}
}

func isHeld(standing protocol.Standing) bool { return standing == protocol.Held }
