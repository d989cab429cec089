package testenv

import (
	"bufio"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

// framesInFlight is how many frames can wait out a delay together in one direction.
const framesInFlight = 4096

// link is one client's connection through the proxy.
type link struct {
	proxy          *Proxy
	client, server net.Conn
	subscriber     atomic.Bool
	cutOnce        sync.Once
	done           chan struct{}

	mu      sync.Mutex // guards pending
	pending []call     // forwarded and not yet answered, oldest first
}

type call struct {
	request  []string
	rejected *Rule
}

func (l *link) start() {
	p := l.proxy
	p.mu.Lock()
	p.links[l] = struct{}{}
	p.mu.Unlock()
	p.goroutines.Go(func() {
		l.pump(l.client, l.server, l.passRequest)
		if socket, ok := l.server.(*net.TCPConn); ok {
			// Only half closed, so that the server runs all that it was sent before it hangs up.
			_ = socket.CloseWrite()
		} else {
			l.server.Close() // what was written to a pipe has been read
		}
	})
	p.goroutines.Go(func() {
		l.pump(l.server, l.client, l.passReply)
		l.cut()
	})
}

func (l *link) cut() {
	l.cutOnce.Do(func() {
		l.client.Close()
		l.server.Close()
		close(l.done) // only now, or what is held back could wake and slip through
		l.proxy.mu.Lock()
		defer l.proxy.mu.Unlock()
		delete(l.proxy.links, l)
	})
}

// pump carries one direction until it ends or pass returns false. It ignores write errors: the
// other direction sees the same broken connection.
func (l *link) pump(from, to net.Conn, pass func(*frame, *bufio.Writer) bool) {
	frames := make(chan *frame, framesInFlight)
	l.proxy.goroutines.Go(func() { l.read(from, frames) })
	out := bufio.NewWriter(to)
	for f := range frames {
		if !pass(f, out) {
			l.cut()
			return
		}
		if len(frames) == 0 {
			out.Flush()
		}
	}
	l.heldBy(blackHole, nil, out)
}

func (l *link) waitUntil(moment time.Time, out *bufio.Writer) {
	if wait := time.Until(moment); wait > 0 {
		out.Flush()
		select {
		case <-time.After(wait):
		case <-l.done:
		}
	}
}

func (l *link) read(from net.Conn, frames chan<- *frame) {
	defer close(frames)
	for in := bufio.NewReader(from); ; {
		f, err := readFrame(in)
		if err != nil {
			return
		}
		select {
		case frames <- f:
		case <-l.done:
			return
		}
	}
}

func (l *link) catch(e effect, request []string) *Rule {
	return l.proxy.catch(e, request, l)
}

// heldBy reports whether a rule with that effect caught the request, once that rule is lifted.
func (l *link) heldBy(e effect, request []string, out *bufio.Writer) bool {
	rule := l.catch(e, request)
	if rule == nil {
		return false
	}
	out.Flush()
	select {
	case <-rule.lifted:
	case <-l.done:
	}
	return true
}

func (l *link) passRequest(f *frame, out *bufio.Writer) bool {
	if l.proxy.exempts(f.words) {
		l.forward(call{request: f.words}, f, out)
		return true
	}
	l.waitUntil(f.arrived.Add(l.proxy.latency(f.arrived)), out)
	l.catch(record, f.words)
	c := call{request: f.words, rejected: l.catch(reject, f.words)}
	if stranded := l.catch(strand, f.words); stranded != nil {
		l.proxy.deliverLate(stranded, f.raw)
		if c.rejected = stranded; stranded.errorText == "" {
			out.Flush()
			return false
		}
	}
	if c.rejected != nil {
		f.raw = []byte("*1\r\n$4\r\nPING\r\n") // its reply keeps the error's place in a pipeline
	} else if Command("subscribe", "psubscribe", "ssubscribe")(f.words) {
		l.subscriber.Store(true)
	}
	if l.heldBy(blackHole, c.request, out) {
		return false
	}
	l.heldBy(holdRequest, c.request, out)
	l.waitUntil(l.proxy.carry(len(f.raw)), out)
	l.forward(c, f, out)
	return true
}

func (l *link) forward(c call, f *frame, out *bufio.Writer) {
	l.mu.Lock()
	l.pending = append(l.pending, c)
	l.mu.Unlock()
	_, _ = out.Write(f.raw)
}

// deliverLate sends a request over a connection of its own, once the rule is lifted.
func (p *Proxy) deliverLate(rule *Rule, request []byte) {
	p.goroutines.Go(func() {
		select {
		case <-rule.lifted:
		case <-p.closing:
			return
		}
		if server, err := p.dialServer(); err == nil {
			defer server.Close()
			_, _ = server.Write(request)
			_, _ = readFrame(bufio.NewReader(server))
		}
	})
}

func (l *link) passReply(f *frame, out *bufio.Writer) bool {
	c := l.answeredBy(f)
	if l.proxy.exempts(c.request) {
		_, _ = out.Write(f.raw)
		return true
	}
	l.waitUntil(f.arrived.Add(l.proxy.latency(f.arrived)), out)
	if l.heldBy(blackHole, c.request, out) {
		return false
	}
	switch {
	case c.rejected != nil:
		f.raw = []byte("-" + c.rejected.errorText + "\r\n")
	case f.isNoScript():
	case l.catch(dropReply, c.request) != nil:
		out.Flush()
		return false
	default:
		l.heldBy(holdReply, c.request, out)
	}
	_, _ = out.Write(f.raw)
	return true
}

// answeredBy takes the call that f answers off the pending list. A published message answers none.
func (l *link) answeredBy(f *frame) (c call) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.pending) > 0 && !f.unprompted(l.subscriber.Load()) {
		c, l.pending = l.pending[0], l.pending[1:]
	}
	return c
}
