package transport

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/holdfast-go/holdfast/internal/retry"
)

// Requests use the Redis client's own pools, which the application shares and the network can spoil. So the pools are
// watched, and are passed over from when they keep a request waiting until they have been checked:
//
//	         a request waits for a full pool, or is overdue
//	trusted ───────────────────────────────────────────────▶ suspect: requests take spare connections (spare.go)
//	   ▲─────────────────────────────────────────────────────────┘
//	         every idle connection has answered, and there is room
//
// Apart from that, a server may refuse further connections. Then requests take turns on those that exist (scarce.go).

const (
	// watchGap is how often the pools are looked at while any request is in them.
	watchGap = 50 * time.Millisecond
	// A request is overdue after overdueAfter and as many round trips as a new connection needs.
	overdueAfter, tripsToConnect = 250 * time.Millisecond, 4
	// firstReplyTime stands for the round trip until one has been seen.
	firstReplyTime = 60 * time.Millisecond
	// checkGap is the least time between two checks of suspect pools.
	checkGap = 250 * time.Millisecond
	// forgetAfter is when a request that has never come back stops counting against the pools.
	forgetAfter = 5 * time.Second
)

var errPassedOver = errors.New("the Redis client's pool had no working connection")

// connections are those of one Redis client.
type connections struct {
	rdb      redis.UniversalClient
	poolSize int
	spares   *spares // nil unless rdb is a *redis.Client: a wrapper's own methods would be bypassed
	scarcity scarcity
	renaming renaming
	// lackedScript, if set, is told that the server did not know one.
	lackedScript func()
	// overtaken, if set, is told that what has been under way for so long is on a dead connection.
	overtaken func(age time.Duration)
	made      time.Time
	// admitted says that the server has carried out a request.
	admitted atomic.Bool
	// trust ends when the pools become suspect, and with it every wait for one of their connections.
	trust atomic.Pointer[trust]

	// mu guards the rest. Times are counted from made.
	mu        sync.Mutex
	inPools   []time.Duration // when each request that is watched set out, oldest first
	unjudged  time.Duration   // those that set out before this have been found overdue
	replyTime time.Duration
	watch     *time.Timer
	watching  bool
	checking  bool
	nextCheck time.Duration
}

type trust struct {
	context.Context
	end context.CancelFunc
}

func newTrust() *trust {
	ctx, end := context.WithCancel(background)
	return &trust{ctx, end}
}

// newConnections is told by closed when no spare is to be kept any more.
func newConnections(rdb redis.UniversalClient, closed <-chan struct{}) *connections {
	c := &connections{rdb: rdb, poolSize: poolSize(rdb), made: time.Now()}
	c.scarcity.turn = make(permits, 1)
	c.trust.Store(newTrust())
	if client, ok := rdb.(*redis.Client); ok {
		c.spares = &spares{client: client, closed: closed}
	}
	return c
}

func (c *connections) clock() time.Duration { return time.Since(c.made) }

// A commander is a client, or one of its connections.
type commander interface {
	redis.Cmdable
	Process(context.Context, redis.Cmder) error
}

// A way is what one round trip is made on. It must be given back.
type way struct {
	commander
	// wait ends when the request is to stop waiting for a connection.
	wait context.Context
	// pipelined asks for a pipeline even for one command, since go-redis has another pool for those.
	pipelined bool

	spare   *spare
	watched bool
	left    time.Duration
	hasTurn bool
}

// borrow neither allocates nor blocks while all is well.
func (c *connections) borrow() way {
	trust := c.trust.Load()
	suspect := trust.Err() != nil
	if suspect {
		c.checkIfDue(trust)
	}
	if suspect && c.spares != nil {
		if spare, err := c.spares.borrow(); err == nil {
			return way{commander: spare, wait: background, spare: spare}
		}
	}

	w := way{commander: c.rdb, wait: background, pipelined: suspect}
	if c.isScarce() {
		w = c.takeTurn()
	}
	if !suspect && !IsCluster(c.rdb) { // whose pools are its nodes'
		w.wait, w.watched, w.left = trust, true, c.beginWatch()
	}
	return w
}

// giveBack takes the error of the round trip, or of its first command.
func (c *connections) giveBack(w way, err error) {
	answered := err == nil || fromServer(err)
	if w.watched {
		c.endWatch(w.left, answered)
		if errors.Is(err, redis.ErrPoolExhausted) { // under MaxActiveConns, where nobody waits
			c.trust.Load().end()
		}
	}
	if w.spare != nil {
		c.spares.giveBack(w.spare, answered && !spoiledConnection(err))
	} else if conn, ok := w.commander.(*redis.Conn); ok {
		_ = conn.Close() // only returns it to the pool
	}
	if w.hasTurn {
		c.scarcity.turn.giveBack()
	}
}

// explain replaces the errors that are of the way's own making. A caller would take them for its own context's, or
// for the end of its Redis client.
func (w way) explain(err error) error {
	if err != nil && (errors.Is(err, w.wait.Err()) || w.spare != nil && errors.Is(err, redis.ErrClosed)) {
		return errPassedOver
	}
	return err
}

// takePermit waits for one of p, unless the pools that it rations are being passed over.
func (c *connections) takePermit(p permits) (taken bool) {
	if c.spares == nil {
		return p.take(background) == nil
	}
	return p.take(c.trust.Load()) == nil
}

func (c *connections) beginWatch() (now time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	now = c.clock()
	c.inPools = append(c.inPools, now)
	switch {
	case c.watch == nil:
		c.watch = time.AfterFunc(watchGap, c.look)
	case !c.watching:
		c.watch.Reset(watchGap)
	}
	c.watching = true
	return now
}

func (c *connections) endWatch(left time.Duration, answered bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if i := slices.Index(c.inPools, left); i >= 0 {
		c.inPools = slices.Delete(c.inPools, i, i+1)
	}
	if answered {
		// It rises faster than it falls, and no one stall makes it long.
		took := min(c.clock()-left, c.overdue())
		c.replyTime = max((cmp.Or(c.replyTime, took)+took)/2, c.replyTime-c.replyTime/8)
	}
}

// overdue is called with c.mu held.
func (c *connections) overdue() time.Duration {
	return overdueAfter + tripsToConnect*cmp.Or(c.replyTime, firstReplyTime)
}

// look is the watch's timer.
func (c *connections) look() {
	c.mu.Lock()
	now := c.clock()
	var waited time.Duration
	first, _ := slices.BinarySearch(c.inPools, c.unjudged)
	if first < len(c.inPools) {
		waited = now - c.inPools[first]
	}
	isOverdue := waited >= c.overdue()
	if isOverdue {
		c.unjudged = now + 1
	}
	if c.watching = first < len(c.inPools) && !isOverdue; c.watching {
		c.watch.Reset(watchGap)
	}
	c.mu.Unlock()

	switch trust := c.trust.Load(); {
	case isOverdue:
		trust.end()
		c.checkIfDue(trust)
		c.overtake(now)
	case waited >= watchGap && c.isFull() && c.rdb.PoolStats().PendingRequests > 0:
		trust.end()
	}
}

func (c *connections) isFull() bool {
	stats := c.rdb.PoolStats()
	return int(stats.TotalConns-stats.IdleConns) >= c.poolSize
}

// overtake finds out whether the requests that left by some time are on dead connections: they are if a new
// connection gets an answer long before they do.
func (c *connections) overtake(leftBy time.Duration) {
	if c.spares == nil || c.overtaken == nil {
		return
	}
	spare, err := c.spares.borrow()
	if err != nil {
		return
	}
	sent := c.clock()
	answered := ping(spare, false)
	c.spares.giveBack(spare, answered)
	if !answered {
		return
	}
	time.Sleep(watchGap + tripsToConnect*(c.clock()-sent))
	c.mu.Lock()
	stillOut := len(c.inPools) > 0 && c.inPools[0] <= leftBy
	c.mu.Unlock()
	if stillOut {
		c.overtaken(c.clock() - leftBy)
	}
}

// checkIfDue starts a check of the pools, which may trust them again. Only traffic brings that on, so an idle
// client does nothing.
func (c *connections) checkIfDue(lost *trust) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.checking || c.clock() < c.nextCheck {
		return
	}
	c.checking = true
	go func() {
		sound := !c.isFull() && c.idleOnesAnswer()
		c.mu.Lock()
		defer c.mu.Unlock()
		now := c.clock()
		c.checking, c.nextCheck = false, now+checkGap
		c.inPools = slices.DeleteFunc(c.inPools, func(left time.Duration) bool { return now-left > forgetAfter })
		if sound && len(c.inPools) == 0 {
			c.trust.CompareAndSwap(lost, newTrust())
		}
	}()
}

// idleOnesAnswer tries all idle connections at once, so that the silent ones cost one read timeout together. go-redis
// then discards them.
func (c *connections) idleOnesAnswer() bool {
	plain, pipelined := c.idle()
	var pings sync.WaitGroup
	var failed atomic.Bool
	for i := range plain + pipelined {
		pings.Go(func() {
			if !ping(c.rdb, i >= plain) {
				failed.Store(true)
			}
		})
	}
	pings.Wait()
	return !failed.Load()
}

// idle counts the connections in each of go-redis's two pools.
func (c *connections) idle() (plain, pipelined int) {
	stats := c.rdb.PoolStats()
	if stats.PipelineStats == nil {
		return int(stats.IdleConns), 0
	}
	return int(stats.IdleConns), int(stats.PipelineStats.IdleConns)
}

// A singlePing is not sent again by go-redis, and so tries one connection.
type singlePing struct{ *redis.StatusCmd }

func (singlePing) NoRetry() bool { return true }

// ping takes an error reply for an answer too, since a user may not be allowed to ping.
func ping(via commander, pipelined bool) (answered bool) {
	cmd := singlePing{redis.NewStatusCmd(background, "ping")}
	var err error
	if pipelined {
		_, err = via.Pipelined(background, func(pipe redis.Pipeliner) error { return pipe.Process(background, cmd) })
	} else {
		err = via.Process(background, cmd)
	}
	return err == nil || fromServer(err)
}

// read makes a call that is harmless to repeat, and returns when ctx ends. If the pools become suspect meanwhile, it
// leaves the call behind and makes it once more.
func read[T any](ctx context.Context, c *connections, call func(commander) (T, error)) (T, error) {
	persist := func() (T, error) {
		for search := (search{}); ; {
			w := c.borrow()
			value, err := call(w)
			c.giveBack(w, err)
			if err = w.explain(err); err == nil || !needsAnotherConnection(err) || !search.goesOn(c, err) {
				return value, err
			}
		}
	}
	if trust := c.trust.Load(); trust.Err() == nil {
		whileTrusted, cancel := context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(trust, cancel)()
		value, err := retry.Interruptibly(whileTrusted, persist)
		if err == nil || ctx.Err() != nil || trust.Err() == nil {
			return value, err
		}
	}
	return retry.Interruptibly(ctx, persist)
}
