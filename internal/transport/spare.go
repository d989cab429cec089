package transport

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"
)

// spareLife is how long a spare connection is lent out. It is short, because nothing that keeps a pool's connections
// fit applies to it: a failover does not close it, and new credentials do not reach it.
const spareLife = 2 * time.Second

// spares are connections that belong to no pool, so that the application can neither take them nor be short of them.
//
// A second client would lack the user's hooks, which go-redis does not hand out, and so might lock other keys. But
// go-redis makes a subscriber's connection outside its pools, with all of the client's hooks, its dialer, TLS and
// credentials, and gives it to OnConnect before it subscribes. A spare is used there, and never subscribes.
type spares struct {
	client *redis.Client
	// closed ends those that are idle.
	closed <-chan struct{}
	open   atomic.Int64

	mu   sync.Mutex
	idle []*spare
}

// A spare has one borrower at a time.
type spare struct {
	*redis.Conn
	// retired says that it is not to be lent again. The mutex of its spares guards it.
	retired bool
	// unused is closed by its last borrower.
	unused chan struct{}
}

var errSpareClosed = errors.New("the spare connection is no longer needed")

// borrow returns one that is idle, or else a new one.
func (s *spares) borrow() (*spare, error) {
	if idle := s.takeIdle(); idle != nil {
		return idle, nil
	}
	made, failed := make(chan *spare), make(chan error, 1)
	go func() { failed <- s.connect(func(conn *redis.Conn) { s.lend(conn, made) }) }()
	select {
	case fresh := <-made:
		return fresh, nil
	case err := <-failed:
		return nil, err
	}
}

func (s *spares) takeIdle() *spare {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.idle) == 0 {
		return nil
	}
	last := s.idle[len(s.idle)-1]
	s.idle = s.idle[:len(s.idle)-1]
	return last
}

// giveBack is told whether the connection is still of use.
func (s *spares) giveBack(one *spare, fit bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if fit && !one.retired {
		s.idle = append(s.idle, one)
	} else {
		close(one.unused)
	}
}

// connect calls use with a new connection, and closes that afterwards.
func (s *spares) connect(use func(*redis.Conn)) error {
	users := s.client.Options()
	clone := s.client.WithTimeout(users.ReadTimeout)
	options := clone.Options() // a copy, which only the clone reads
	options.WriteTimeout = users.WriteTimeout
	options.DisableIdentity = true
	options.MaintNotificationsConfig = &maintnotifications.Config{Mode: maintnotifications.ModeDisabled}
	options.OnConnect = func(ctx context.Context, conn *redis.Conn) error {
		if users.OnConnect != nil {
			if err := users.OnConnect(ctx, conn); err != nil {
				return err
			}
		}
		use(conn)
		return errSpareClosed
	}
	dialing := background
	if users.DialTimeout > 0 { // as a pool does, for a dialer that has no limit of its own
		ctx, cancel := context.WithTimeout(background, users.DialTimeout)
		defer cancel()
		dialing = ctx
	}
	subscriber := clone.Subscribe(dialing)
	defer subscriber.Close()
	return errors.Join(subscriber.Ping(dialing), errSpareClosed)
}

// lend gives conn to its first borrower, and returns when its last is done.
func (s *spares) lend(conn *redis.Conn, first chan<- *spare) {
	s.open.Add(1)
	defer s.open.Add(-1)
	one := &spare{Conn: conn, unused: make(chan struct{})}
	first <- one
	select {
	case <-one.unused:
	case <-time.After(spareLife):
	case <-s.closed:
	}
	if wasIdle := s.retire(one); !wasIdle {
		<-one.unused
	}
}

func (s *spares) retire(one *spare) (wasIdle bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	one.retired = true
	i := slices.Index(s.idle, one)
	if i >= 0 {
		s.idle = slices.Delete(s.idle, i, i+1)
	}
	return i >= 0
}
