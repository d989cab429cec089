package transport

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/holdfast-go/holdfast/internal/retry"
)

const (
	// scarceFor is how long no further connection is asked for, after the server has refused one.
	scarceFor = 10 * time.Second
	// turnLimit is how long a request waits for its turn. The one that has it may be on a dead connection.
	turnLimit = 250 * time.Millisecond
	// maxRefusals is how often one request is refused a connection before that is its fault.
	maxRefusals = 8
)

// scarcity is what is known of a server that takes no more connections, as under its maxclients. It hangs up on a
// new one, while those that it has go on working.
type scarcity struct {
	until atomic.Int64 // on the connections' clock; zero if it has never refused one
	turn  permits
	// giveWay, if set, closes the subscription, and reports whether there was one.
	giveWay func() bool
}

func (c *connections) isScarce() bool {
	until := time.Duration(c.scarcity.until.Load())
	return until != 0 && c.clock() < until
}

// takeTurn waits for a connection that is open already, in whichever pool it is.
func (c *connections) takeTurn() way {
	ctx, cancel := context.WithTimeout(background, turnLimit)
	defer cancel()
	w := way{commander: c.rdb, wait: background, hasTurn: c.scarcity.turn.take(ctx) == nil}
	plain, pipelined := c.idle()
	for plain+pipelined == 0 && c.pooled() > 0 && retry.Sleep(ctx, time.Millisecond) == nil {
		plain, pipelined = c.idle()
	}
	client, canLendOne := c.rdb.(*redis.Client)
	switch {
	case pipelined > 0:
		w.pipelined = true
	case canLendOne:
		w.commander = client.Conn() // whose pipelines stay in the main pool
	}
	return w
}

// pooled counts the connections of both pools.
func (c *connections) pooled() int {
	stats := c.rdb.PoolStats()
	if stats.PipelineStats == nil {
		return int(stats.TotalConns)
	}
	return int(stats.TotalConns + stats.PipelineStats.TotalConns)
}

// makeDo follows the loss of a new connection, and reports whether there is another to use or to make room for. A
// waiter can poll, so the subscription gives way to requests.
func (c *connections) makeDo() bool {
	hasOther := c.pooled() > 0 || c.spares != nil && c.spares.open.Load() > 0
	if !hasOther && (c.scarcity.giveWay == nil || !c.scarcity.giveWay()) {
		return false
	}
	c.scarcity.until.Store(int64(c.clock() + scarceFor))
	return true
}

// A search is one request's for a connection that works.
type search struct {
	began              bool
	untried            int // connections, of which the last is new
	passings, refusals int
}

// goesOn takes an error for which needsAnotherConnection is true, and reports whether to send the request again.
func (s *search) goesOn(c *connections, err error) bool {
	if noRoomInPool(err) {
		s.passings++
		return s.passings <= 2
	}
	if !s.began {
		plain, pipelined := c.idle()
		s.began, s.untried = true, plain+pipelined+1
	}
	if s.untried > 0 {
		s.untried--
		return true
	}
	if HasCode(err, "READONLY") || s.refusals == maxRefusals || !c.makeDo() {
		return false
	}
	time.Sleep(time.Duration(s.refusals) * retry.Backoff(0))
	s.refusals++
	return true
}

func noRoomInPool(err error) bool {
	return errors.Is(err, errPassedOver) || errors.Is(err, redis.ErrPoolExhausted)
}
