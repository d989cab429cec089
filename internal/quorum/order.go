package quorum

// A caller moves on when a majority has answered, so a slow server may still owe the answer to an acquire when
// the release comes. If the release overtook it, that server would keep the key for a whole TTL. So the requests
// that can create or delete a grant's key go to each server in order.

type grant struct {
	users int
	// ended says that the grant has been released, so nothing may restore it.
	ended bool
	// last is closed, for each server, when the latest request in line has finished.
	last []chan struct{}
}

// use keeps the grant's state until finished is called.
func (q *Quorum) use(id string) (g *grant, finished func()) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if g = q.grants[id]; g == nil {
		g = &grant{last: make([]chan struct{}, len(q.servers))}
		q.grants[id] = g
	}
	g.users++
	return g, func() {
		q.mu.Lock()
		defer q.mu.Unlock()
		if g.users--; g.users == 0 {
			delete(q.grants, id)
		}
	}
}

// inLine runs request in the background, after those that were put in line before it for this grant and server.
func (q *Quorum) inLine(id string, server int, request func(ended bool)) {
	g, finished := q.use(id)
	own := make(chan struct{})
	q.mu.Lock()
	previous := g.last[server]
	g.last[server] = own
	q.mu.Unlock()

	q.tasks.Go(func() {
		defer finished()
		defer close(own)
		if previous != nil {
			<-previous
		}
		q.mu.Lock()
		ended := g.ended
		q.mu.Unlock()
		request(ended)
	})
}

// markEnded must be followed by inLine before finished is called, or the mark is forgotten.
func (q *Quorum) markEnded(id string) (finished func()) {
	g, finished := q.use(id)
	q.mu.Lock()
	defer q.mu.Unlock()
	g.ended = true
	return finished
}
