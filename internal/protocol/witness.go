package protocol

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/holdfast-go/holdfast/internal/retry"
	"github.com/holdfast-go/holdfast/internal/store"
	"github.com/holdfast-go/holdfast/internal/transport"
)

// A primary that has been replaced does not know it, and would go on granting beside its successor. So one that Sentinels
// or a cluster can replace needs a witness. It is trusted for 3 s from a moment at which it was provably still the
// primary, and a promoted one adds that to its window. Either of two things is proof:
//
//   - Every replica has acknowledged a write that was made after that moment: the challenge. An acknowledgement that
//     lay in a buffer while the primary was frozen has too low an offset.
//   - Enough of those whose votes a failover needs have since said that it is the primary: Sentinels in their hellos,
//     or a cluster's other primaries when they are asked. This is for when a replica is dead.
//
// The moment is kept in the marker (lua/lib/witness.lua), so it holds for every client and for hand-offs, and costs a
// lock nothing. A script on a primary that is not trusted does nothing and fails. Its client then becomes the keeper,
// which fetches new proof every second. Safety needs no keeper. models/witness.pml checks the rules.

const (
	keeperPeriod = time.Second
	// doubtPeriod is the keeper's period while requests wait for it.
	doubtPeriod = 100 * time.Millisecond
	// maxDoubt is how long they do. Two hellos from each Sentinel take up to 4.2 s.
	maxDoubt = 4400 * time.Millisecond

	// HelloChannel is where each Sentinel says which server it takes for the primary, on every server that it watches.
	HelloChannel = "__sentinel__:hello"
	helloPeriod  = 2 * time.Second
)

var (
	witnessScript      = script("witness")
	clusterNodesScript = transport.NewScript(`return {redis.call('CLUSTER', 'NODES')}`)
)

// replicasToAwait reports whether a script has refused for want of a witness, and how many replicas could be that.
func replicasToAwait(result transport.Result) (replicas int, isRefused bool) {
	if result.Fault == nil {
		return 0, false
	}
	match := unwitnessed().FindStringSubmatch(result.Fault.Error())
	if match == nil {
		return 0, false
	}
	return int(parseInt(match[1])), true
}

var unwitnessed = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`UNWITNESSED (\d+) this primary may have been replaced`)
})

// awaitWitness follows any result. If that is a refusal for want of a witness, it gets one and sends the request again.
func (s *Server) awaitWitness(request transport.Request, result transport.Result) transport.Result {
	deadline := time.Now().Add(maxDoubt)
	for tries := 0; ; tries++ {
		replicas, isRefused := replicasToAwait(result)
		if !isRefused {
			return result
		}
		if time.Now().After(deadline) || tries > 0 && s.keepers.areClosed() {
			result.Fault = &store.Fault{Fate: store.Answered, Err: fmt.Errorf("this primary may have been replaced: a replica does not "+
				"answer, and no majority of the Sentinels or of the cluster's primaries vouches for it (if they are all gone for good, "+
				"delete the keys that begin with %q)", s.markerStem)}
			return result
		}
		if tries > 0 {
			time.Sleep(retry.Backoff(tries))
		}
		select {
		case <-s.keepers.call(s, result.Node, plea{request.Key(), replicas, deadline}):
		case <-time.After(time.Until(deadline)):
		}
		result = s.resend(request, result)
	}
}

// keepers are those that a client runs, by their node.
type keepers struct {
	mu      sync.Mutex
	running map[string]*keeper
	closed  bool
}

// A plea is that of a request that has been refused.
type plea struct {
	key      string
	replicas int
	until    time.Time
}

// call returns a channel that is closed when the request is worth sending again.
func (ks *keepers) call(s *Server, node string, p plea) <-chan struct{} {
	ks.mu.Lock()
	defer ks.mu.Unlock()
	k := ks.running[node]
	if k == nil {
		k = &keeper{server: s, node: node, id: strconv.Itoa(1 + rand.IntN(1<<30)), wake: make(chan struct{}, 1), replicas: p.replicas}
		if ks.running == nil {
			ks.running = make(map[string]*keeper)
		}
		ks.running[node] = k
		s.Tasks.Go(k.run)
	} else if k.answered == nil {
		k.rouse()
	}
	if k.answered == nil {
		k.answered = make(chan struct{})
	}
	if p.until.After(k.plea.until) {
		k.plea = p
	}
	return k.answered
}

func (ks *keepers) areClosed() bool {
	ks.mu.Lock()
	defer ks.mu.Unlock()
	return ks.closed
}

// close ends the keepers. From then on a request that is refused gets one attempt at a proof.
func (ks *keepers) close() {
	ks.mu.Lock()
	defer ks.mu.Unlock()
	ks.closed = true
	for _, k := range ks.running {
		k.rouse()
	}
}

// A keeper keeps one primary trusted, until its client is closed or another's keeper with a higher id does that.
type keeper struct {
	server *Server
	node   string
	id     string
	wake   chan struct{}

	// The mutex of the keepers guards these.
	plea     plea          // the latest
	answered chan struct{} // nil while no request waits

	// These belong to run.
	replicas int
	// noWaitBefore follows a WAIT that has failed: the next would hold up the second witness.
	noWaitBefore time.Time
	hellos       *hellos
	// excusedUntil is set if this client cannot get at the second witness. It then vouches for the primary itself.
	excusedUntil time.Time
}

func (k *keeper) rouse() {
	select {
	case k.wake <- struct{}{}:
	default:
	}
}

func (k *keeper) run() {
	defer func() { k.hellos.close() }()
	for isNeeded, isFirst := true, true; ; isFirst = false {
		key, isAwaited, goesOn := k.begin(isNeeded)
		if !goesOn {
			return
		}
		began := time.Now()
		latest, fault := k.fetchProof(k.keyOnNode(key), isFirst)
		if k.server.keepers.areClosed() {
			k.answer()
			continue
		}
		trustLeft := max(time.Until(latest.trustedUntil), 0)
		isInDoubt := latest.primary != "" && trustLeft == 0
		if !isInDoubt {
			k.answer()
		}

		pause := keeperPeriod - time.Since(began)
		switch {
		case fault != nil:
			isNeeded = !fault.ClientClosed
		case isInDoubt && isAwaited:
			pause = doubtPeriod
		case !isInDoubt:
			isNeeded = latest.keeper == k.id
			pause = max(min(pause, trustLeft/2), doubtPeriod)
		}
		select {
		case <-time.After(pause):
		case <-k.wake:
		}
	}
}

// begin returns a key on the primary, and whether a request waits. If the keeper is not to go on, it takes it off the list.
func (k *keeper) begin(isNeeded bool) (key string, isAwaited, goesOn bool) {
	ks := &k.server.keepers
	ks.mu.Lock()
	defer ks.mu.Unlock()
	isAwaited = k.answered != nil && time.Now().Before(k.plea.until)
	if !isAwaited && (!isNeeded || ks.closed) {
		delete(ks.running, k.node)
		return "", false, false
	}
	return k.plea.key, isAwaited, true
}

// keyOnNode returns key, or another if the client does not send that one to the keeper's node, as when its slot moves.
func (k *keeper) keyOnNode(key string) string {
	s := k.server
	if k.node == "" || s.transport.NodeOf(key) == k.node {
		return key
	}
	numbers := strings.Split(s.viewOf(transport.Route{Node: k.node, Slotted: true}).numbers, ",")
	return s.markerStem + numbers[len(numbers)-1]
}

// answer lets the waiting requests try again.
func (k *keeper) answer() {
	k.server.keepers.mu.Lock()
	defer k.server.keepers.mu.Unlock()
	if k.answered != nil {
		close(k.answered)
		k.answered = nil
	}
}

// fetchProof tries the replicas, and then the second witness. The report is empty if the primary needs no keeper.
func (k *keeper) fetchProof(key string, isFirst bool) (report, *store.Fault) {
	lasts := func(r report) bool { return time.Until(r.trustedUntil) > keeperPeriod*3/2 }
	replicas := k.replicas
	if now := time.Now(); now.Before(k.noWaitBefore) || now.Before(k.excusedUntil) {
		replicas = 0
	}
	latest, fault := k.ask(key, testimony{}, replicas)
	switch {
	case replicas == 0:
	case fault != nil:
		k.noWaitBefore = time.Now().Add(3 * keeperPeriod)
		latest, fault = k.ask(key, testimony{}, 0)
	case !lasts(latest):
		k.answer() // any script now finds that the replicas have answered
		latest, fault = k.ask(key, testimony{}, 0)
	}
	if fault != nil || latest.primary == "" {
		return report{}, fault
	}

	// Hellos take seconds to gather, so a keeper that stays listens before it needs them.
	if latest.sentinels > 0 && (!isFirst || !lasts(latest)) {
		k.listen(key)
	}
	if lasts(latest) {
		return latest, nil
	}
	if word, ok := k.secondWitness(key, latest); ok {
		return k.ask(key, word, 0)
	}
	return latest, nil
}

// A report is a reply of lua/witness.lua.
type report struct {
	primary, keeper string
	// clock is the server's, in ms. It showed that before received.
	clock                  int64
	received, trustedUntil time.Time
	sentinels              int // none in a cluster
}

// A testimony says that a primary was still one at some time on its clock.
type testimony struct {
	primary string
	clock   int64
	named   string // the address by which the Sentinels know it
}

func (r report) testify(at time.Time, named string) testimony {
	return testimony{r.primary, r.clock + at.Sub(r.received).Milliseconds(), named}
}

func (k *keeper) ask(key string, word testimony, replicas int) (report, *store.Fault) {
	s := k.server
	sent := time.Now()
	result := s.transport.Do(query{key: key, class: transport.Class{Renewal: true, Replicas: replicas}, command: func(route transport.Route) transport.Command {
		args := []string{s.recoveryArg(route, false), k.id, word.primary, strconv.FormatInt(word.clock, 10), word.named}
		return transport.Command{Script: witnessScript, Keys: s.witnessKeys(key, route), Args: args}
	}})
	reply := result.Reply
	if result.Fault != nil || len(reply) != 6 || result.Node != k.node {
		return report{}, result.Fault
	}
	k.replicas = int(parseInt(reply[3]))
	return report{
		primary: reply[0], keeper: reply[5], clock: parseInt(reply[1]), received: time.Now(),
		trustedUntil: sent.Add(parseMillis(reply[2])), sentinels: int(parseInt(reply[4])),
	}, nil
}

// witnessKeys end with the marker, where that has to be declared. They avoid the lock's slot, which may be migrating.
func (s *Server) witnessKeys(key string, route transport.Route) []string {
	switch {
	case !route.Slotted:
		return []string{key, s.marker} // a proxy goes by the first
	case s.viewOf(route).numbers == ",":
		return []string{s.markerKey(key, true)}
	case route.Node == "":
		return []string{s.marker}
	}
	return nil
}

func (k *keeper) secondWitness(key string, r report) (testimony, bool) {
	switch {
	case time.Now().Before(k.excusedUntil):
		return r.testify(r.received, ""), true
	case r.sentinels > 0:
		at, named, ok := k.hellos.agree(blockingShare(r.sentinels))
		return r.testify(at, named), ok
	}
	return r.testify(r.received, ""), k.askCluster(key)
}

// blockingShare is how many of so many voters leave the rest without a majority.
func blockingShare(voters int) int { return (voters + 1) / 2 }

func (k *keeper) excuse() { k.excusedUntil = time.Now().Add(30 * time.Second) }

// askCluster reports whether enough primaries take this one for alive. Each would have had to mark it as failed to vote
// for its replica, and takes that back only after the vote has lapsed.
func (k *keeper) askCluster(key string) bool {
	own := k.server.transport.Do(nodesQuery(key))
	if own.Fault != nil && own.Fault.Permanent || !transport.IsCluster(k.server.rdb) {
		k.excuse()
		return true
	}
	self, voters := parseVoters(own.Reply)
	if _, ok := voters[self]; !ok || own.Node != k.node {
		return false
	}

	views := make(chan transport.Result, len(voters))
	deadline := time.Now().Add(keeperPeriod)
	for id, other := range voters {
		if id != self {
			q := nodesQuery(padToSlot("", "", other.firstSlot))
			q.wanted = func() bool { return time.Now().Before(deadline) }
			go func() { views <- k.server.transport.Do(q) }()
		}
	}
	vouching := map[string]bool{self: true}
	for unheard := len(voters) - 1; len(vouching) < blockingShare(len(voters)); unheard-- {
		if unheard == 0 {
			return false
		}
		select {
		case view := <-views:
			id, known := parseVoters(view.Reply)
			_, votes := voters[id]
			if primary, ok := known[self]; votes && ok && !primary.hasFailed {
				vouching[id] = true
			}
		case <-time.After(time.Until(deadline)):
			return false
		}
	}
	return true
}

// nodesQuery asks the node that has key what it knows of the cluster.
func nodesQuery(key string) query {
	return query{key: key, class: transport.Class{Renewal: true}, command: func(transport.Route) transport.Command {
		return transport.Command{Script: clusterNodesScript}
	}}
}

// A voter is a cluster's primary that has a slot.
type voter struct {
	firstSlot uint16
	hasFailed bool
}

// parseVoters reads CLUSTER NODES, and returns the id of the node that has answered and the voters by theirs.
func parseVoters(reply []string) (self string, voters map[string]voter) {
	const idField, flagsField, firstSlotsField = 0, 2, 8
	voters = make(map[string]voter)
	for line := range strings.Lines(strings.Join(reply, "")) {
		fields := strings.Fields(line)
		if len(fields) <= firstSlotsField {
			continue
		}
		flags := strings.Split(fields[flagsField], ",")
		first, _, _ := strings.Cut(fields[firstSlotsField], "-")
		if slot, err := strconv.ParseUint(first, 10, 16); err == nil && slices.Contains(flags, "master") {
			voters[fields[idField]] = voter{uint16(slot), slices.Contains(flags, "fail")}
		}
		if slices.Contains(flags, "myself") {
			self = fields[idField]
		}
	}
	return self, voters
}

// listen subscribes to the hellos, unless that stands or has just been refused.
func (k *keeper) listen(key string) {
	if k.hellos.isOpen() || time.Now().Before(k.excusedUntil) {
		return
	}
	rdb := k.server.rdb
	if cluster, ok := rdb.(*redis.ClusterClient); ok { // go-redis's client that routes reads to a Sentinel's replicas
		primary, err := cluster.MasterForKey(context.Background(), key)
		if err != nil {
			return
		}
		rdb = primary
	}
	var err error
	k.hellos, err = listenToHellos(rdb)
	if errors.Is(err, io.EOF) {
		k.hellos, err = listenToHellos(rdb) // a proxy that does not know the command hangs up every time
	}
	var refusal redis.Error
	if errors.Is(err, io.EOF) || errors.As(err, &refusal) && transport.IsPermanent(err) && !redis.IsAuthError(err) {
		k.excuse()
	}
}

// hellos is what one subscription has heard from the Sentinels. Nil is one that has ended and heard nothing.
type hellos struct {
	subscription *redis.PubSub

	mu       sync.Mutex
	latest   map[string]hello // by the Sentinel's id
	hasEnded bool
}

type hello struct {
	named    string
	received time.Time
	// saidAfter is from when the Sentinel is known to have named that address, or zero.
	saidAfter time.Time
}

func listenToHellos(rdb redis.UniversalClient) (*hellos, error) {
	ctx, cancel := context.WithTimeout(context.Background(), keeperPeriod)
	defer cancel()
	// As a pattern, since the scripts count the Sentinels by the channel's subscribers.
	h := &hellos{subscription: rdb.PSubscribe(ctx, HelloChannel), latest: make(map[string]hello)}
	if _, err := h.subscription.ReceiveTimeout(ctx, keeperPeriod); err != nil {
		h.close()
		return nil, err
	}
	go h.receive()
	return h, nil
}

// receive ends after a silence, since the client may have moved on to another primary.
func (h *hellos) receive() {
	defer h.close()
	for {
		received, err := h.subscription.ReceiveTimeout(context.Background(), helloPeriod*3/2)
		if err != nil {
			return
		}
		if message, ok := received.(*redis.Message); ok {
			h.hear(message.Payload, time.Now())
		}
	}
}

// hear believes a hello only if it keeps its distance from the one before. Those that were held up, by a frozen server or
// a partition, come all at once. A Sentinel sends the next a period after the server has taken the last.
func (h *hellos) hear(payload string, now time.Time) {
	const idField, hostField, portField, fieldCount = 2, 5, 6, 8
	fields := strings.Split(payload, ",")
	if len(fields) != fieldCount {
		return
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	last, next := h.latest[fields[idField]], hello{named: fields[hostField] + ":" + fields[portField], received: now}
	switch {
	case next.named != last.named:
	case now.Sub(last.received) > helloPeriod*3/4:
		next.saidAfter = last.received.Add(helloPeriod)
	default:
		next.saidAfter = last.saidAfter
	}
	h.latest[fields[idField]] = next
}

// agree returns the latest time after which so many Sentinels have named one address.
func (h *hellos) agree(count int) (at time.Time, named string, ok bool) {
	if h == nil {
		return at, "", false
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, candidate := range h.latest {
		agreeing := 0
		for _, other := range h.latest {
			if other.named == candidate.named && !other.saidAfter.Before(candidate.saidAfter) {
				agreeing++
			}
		}
		if agreeing >= count && candidate.saidAfter.After(at) {
			at, named = candidate.saidAfter, candidate.named
		}
	}
	return at, named, !at.IsZero()
}

func (h *hellos) isOpen() bool {
	if h == nil {
		return false
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	return !h.hasEnded
}

func (h *hellos) close() {
	if h == nil {
		return
	}
	_ = h.subscription.Close()
	h.mu.Lock()
	defer h.mu.Unlock()
	h.hasEnded = true
}
