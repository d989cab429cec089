package protocol

import (
	"cmp"
	"maps"
	"strconv"
	"strings"
	"time"

	"github.com/holdfast-go/holdfast/internal/store"
	"github.com/holdfast-go/holdfast/internal/transport"
)

// The scripts work out the recovery window themselves, from a marker key: see lua/lib/check.lua. All that the client
// adds is where a cluster node keeps its marker, and whether it has seen one there before.

// A markerView is what the client knows of one node's marker. It is replaced, and never changed.
type markerView struct {
	// numbers end the names of the marker's copies, as lua/lib/marker.lua takes them.
	numbers string
	// until is when to look again which names are in the node's slots. It is zero if that cannot change.
	until time.Time
	// witness is a lock key whose server has had the marker, or empty.
	witness string
	// usual is a script's first argument, and sure is that for a request whose server has had the marker if any has.
	usual, sure string
}

// firstNumber ends the name of a key on the node itself: another node's marker says nothing of this one.
func (v *markerView) firstNumber() string {
	first, _, _ := strings.Cut(v.numbers[1:], ",")
	return cmp.Or(first, "0")
}

type nodeID struct {
	address string
	slotted bool
}

// markerKey is the one that a script declares.
func (s *Server) markerKey(key string, slotted bool) string {
	if slotted {
		if own := slot(key); own != slot(s.marker) {
			return padToSlot(s.markerStem, "s", own)
		}
	}
	return s.marker
}

// recoveryArg is the first argument of nearly every script. isSure says that the request goes to the very server on
// which the client has seen a marker, if it has seen any: behind a proxy one address leads to several.
func (s *Server) recoveryArg(route transport.Route, isSure bool) string {
	switch {
	case s.Recovery == 0:
		return ""
	case isSure:
		return s.viewOf(route).sure
	}
	return s.viewOf(route).usual
}

func (s *Server) formatRecovery(seen, numbers string) string {
	arg := millis(s.Recovery) + " " + seen + " " + numbers
	if numbers != "-" {
		arg += " " + s.markerStem
	}
	return arg
}

func (s *Server) viewOf(route transport.Route) *markerView {
	id := nodeID{route.Node, route.Slotted}
	view := (*s.markers.Load())[id]
	if view != nil && (view.until.IsZero() || time.Now().Before(view.until)) {
		return view
	}
	next := markerView{numbers: s.copyNumbers(id)}
	if id.address != "" {
		next.until = time.Now().Add(time.Second)
	}
	if view != nil && view.numbers == next.numbers {
		next.witness = view.witness
	}
	return s.replaceView(id, next)
}

func (s *Server) replaceView(id nodeID, view markerView) *markerView {
	view.usual = s.formatRecovery("no", view.numbers)
	view.sure = view.usual
	if view.witness != "" {
		view.usual = s.formatRecovery("yes", view.numbers)
		view.sure = s.formatRecovery("sure", view.numbers)
	}
	views := maps.Clone(*s.markers.Load())
	views[id] = &view
	s.markers.Store(&views) // what a race loses is found out again
	return &view
}

// copyNumbers finds a few names in scattered slots of a node, so that the marker outlasts a resharding.
func (s *Server) copyNumbers(id nodeID) string {
	const wanted, maxTries = 4, 4096
	_, isTagged := hashTag(s.marker) // then all keys share its slot
	switch {
	case !id.slotted:
		return "-"
	case isTagged:
		return ","
	case id.address == "":
		return ",0"
	}
	var numbers []string
	for i := 0; i < maxTries && len(numbers) < wanted; i++ {
		if number := strconv.Itoa(i); s.transport.NodeOf(s.markerStem+number) == id.address {
			numbers = append(numbers, number)
		}
	}
	return "," + strings.Join(numbers, ",")
}

// noteMarker follows a script that has made sure of a marker on the server that has key.
func (s *Server) noteMarker(result transport.Result, key string) {
	if s.Recovery == 0 {
		return
	}
	route := s.routeOf(result)
	if view := *s.viewOf(route); view.witness == "" {
		view.witness = key
		s.replaceView(nodeID{route.Node, route.Slotted}, view)
	}
}

func (s *Server) routeOf(result transport.Result) transport.Route {
	return transport.Route{Node: result.Node, Slotted: s.transport.IsSlotted()}
}

var replyUnmarked = []string{"unmarked"}

// vouch follows a script that has found no marker, and cannot tell whether there ever was one. It looks where the client
// has seen one. If that is gone too, the window begins. If not, the address leads to several servers.
func (s *Server) vouch(request transport.Request, result transport.Result) transport.Result {
	view := s.viewOf(s.routeOf(result))
	key, seen := view.witness, "sure"
	if key == "" {
		key, seen = s.markerStem+view.firstNumber(), "first"
	}
	looking := vouched{s.queryOn(key, windowScript, nil), s, seen}
	look := s.awaitWitness(looking, s.transport.Do(looking))
	if look.Fault != nil || len(look.Reply) != 1 {
		fault := *cmp.Or(look.Fault, unexpected(look.Reply))
		fault.Fate = store.Answered // the request was, whatever became of the look
		return transport.Result{Fault: &fault, Repeated: result.Repeated, Ended: result.Ended}
	}
	request = vouched{request, s, look.Reply[0]}
	return s.awaitWitness(request, s.resend(request, result))
}

// A vouched request tells its script what the client has found out about the marker. It is never merged.
type vouched struct {
	transport.Request
	server *Server
	seen   string
}

func (v vouched) Command(route transport.Route) transport.Command {
	command := v.Request.Command(route)
	command.Args[0] = v.server.formatRecovery(v.seen, v.server.viewOf(route).numbers)
	return command
}

// endedFor is for how long a released grant with that TTL must be kept from being put back, or zero if nothing puts
// grants back. A handle may count on it for that long, and its request may be late.
func (s *Server) endedFor(ttl time.Duration) time.Duration {
	if s.Recovery == 0 && !s.InQuorum {
		return 0
	}
	return max(s.Recovery, ttl) + store.MaxPlace
}
