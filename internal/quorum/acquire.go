package quorum

import (
	"errors"
	"math/rand/v2"
	"time"

	"github.com/holdfast-go/holdfast/internal/protocol"
)

// Acquire tries every server. An attempt that fails is undone, and its answer says that the id is spent.
func (q *Quorum) Acquire(request protocol.Request, done func(protocol.Answer, error)) {
	request.Queue = false
	p := newPoll(q, func(answer protocol.Answer) bool { return answer.Verdict == protocol.Granted })
	// touched is read only by requests that are in line behind the one that writes it.
	touched := make([]bool, len(q.servers))
	for i, server := range q.servers {
		q.inLine(request.ID, i, func(bool) {
			answer, _, err := ask(server, inOrder, func(done func(protocol.Answer, error)) { server.Acquire(request, done) })
			touched[i] = answer.Verdict != protocol.Locked
			p.cast(i, answer, err)
		})
	}
	_, finished := q.use(request.ID)
	q.tasks.Go(func() {
		defer finished()
		answer, err := q.decide(request, p)
		if answer.Verdict != protocol.Granted {
			q.undo(request, touched, p.yes)
			answer.Spent = true
		}
		done(answer, err)
	})
}

func (q *Quorum) decide(request protocol.Request, p *poll[protocol.Answer]) (protocol.Answer, error) {
	switch p.count(p.decided); {
	case p.carried():
		token := protocol.Token{ID: request.ID, Terms: request.Terms}
		for _, v := range p.yes {
			token.Fence = max(token.Fence, v.value.Fence)
		}
		if err := q.writeBack(request.Key, token); err != nil {
			return protocol.Answer{}, err
		}
		return protocol.Answer{Verdict: protocol.Granted, Fence: token.Fence}, nil
	case p.defeated() || p.quorate():
		refusal := p.no[0].value
		answer := protocol.Answer{Verdict: protocol.Locked, Owner: refusal.Owner, Remaining: refusal.Remaining, Change: refusal.Change}
		if len(p.yes) > 0 {
			answer.Pause = pauseAfterSplit(request.Number, time.Since(p.began))
		}
		return answer, nil
	}
	return protocol.Answer{}, p.err()
}

// pauseAfterSplit thins out the contenders. While each server is taken again as soon as an attempt is undone, none
// gets a majority, so the pause is in units of how long an attempt takes.
func pauseAfterSplit(attempts int, took time.Duration) time.Duration {
	const maxPause = 2 * time.Second
	return 1 + rand.N(min(took<<min(1+attempts, 7), maxPause)+1)
}

// writeBack stores the fence on a majority that still has this grant. Any later majority shares a server with
// that one, and so sees a greater fence.
func (q *Quorum) writeBack(key string, token protocol.Token) error {
	p := newPoll(q, isHeld)
	for i, server := range q.servers {
		q.inLine(token.ID, i, func(ended bool) {
			if ended {
				p.votes <- vote[protocol.Standing]{server: i, value: protocol.Gone} // not the server's word
				return
			}
			standing, _, err := ask(server, inOrder, func(done func(protocol.Standing, error)) { server.Adopt(key, token, 0, done) })
			p.cast(i, standing, err)
		})
	}
	switch p.count(p.decided); {
	case p.carried():
		return nil
	case p.defeated():
		return errors.New("the grant was gone before its fence was stored")
	default:
		return p.err()
	}
}

// undo waits for the servers that have just granted, so that the next attempt does not run into this one.
func (q *Quorum) undo(request protocol.Request, touched []bool, granted []vote[protocol.Answer]) {
	release := protocol.Release{Key: request.Key, Token: protocol.Token{ID: request.ID}, Undo: true}
	undone := make([]chan struct{}, len(q.servers))
	for i, server := range q.servers {
		undone[i] = make(chan struct{})
		q.inLine(request.ID, i, func(bool) {
			defer close(undone[i])
			if touched[i] {
				_, _, _ = ask(server, inOrder, func(done func(protocol.Standing, error)) { server.Release(release, done) })
			}
		})
	}
	impatient := time.After(splitPatience)
	for _, v := range granted {
		select {
		case <-undone[v.server]:
		case <-impatient:
			return
		}
	}
}

func isHeld(standing protocol.Standing) bool { return standing == protocol.Held }
