package testenv

import (
	"bufio"
	"io"
	"net"
	"net/netip"
	"strconv"
	"sync"
)

// A Network can cut servers off from each other. Each server is known to its peers by the address of a relay, and those
// are all that a partition stops. A client that dials [Network.Direct] stays in touch with both sides.
//
// A partition is silent, as a real one is: connections stay open, and what was sent arrives when it heals.
type Network struct {
	t      T
	relays sync.WaitGroup

	mu       sync.Mutex
	changed  *sync.Cond
	servers  map[string]*Server // by their announced address
	byNodeID map[string]*Server
	cutOff   map[*Server]bool
	stranded Server                 // stands for the clients that are on the minority's side of every partition
	open     map[io.Closer]struct{} // nil once the network is closed
}

// NewNetwork returns one that is whole, and has no servers yet.
func NewNetwork(t T) *Network {
	n := &Network{t: t, servers: map[string]*Server{}, byNodeID: map[string]*Server{}, cutOff: map[*Server]bool{}, open: map[io.Closer]struct{}{}}
	n.changed = sync.NewCond(&n.mu)
	t.Cleanup(n.close)
	return n
}

// NewSentinel is [NewSentinel] on the network. The Sentinels are always on the side of the majority.
func (n *Network) NewSentinel(replicas int, args ...string) *Sentinel {
	n.t.Helper()
	return newSentinel(n.t, replicas, func(config string) *Server {
		s := n.prepareServer()
		return s.launch(config, append([]string{"--replica-announce-port", strconv.Itoa(s.announced)}, args...))
	})
}

// NewReplicatedCluster is [NewReplicatedCluster] on the network.
func (n *Network) NewReplicatedCluster(args ...string) *Cluster {
	n.t.Helper()
	return newCluster(n.t, 3, 6, append([]string{"--cluster-node-timeout", "3000"}, args...), func(_ T, args ...string) *Server {
		s := n.prepareServer()
		n.relay(s, s.announced+busOffset, s.port+busOffset, n.senderOnBus)
		port := strconv.Itoa(s.announced)
		s.launch("", append([]string{
			"--replica-announce-port", port, "--cluster-announce-port", port, "--cluster-announce-bus-port", strconv.Itoa(s.announced + busOffset),
		}, args...))
		id := s.nodeID()
		n.mu.Lock()
		defer n.mu.Unlock()
		n.byNodeID[id] = s
		return s
	})
}

func (n *Network) prepareServer() *Server {
	s := prepareServer(n.t)
	s.announced = reservePort(n.t)
	n.mu.Lock()
	n.servers[s.AnnouncedAddr()] = s
	n.mu.Unlock()
	n.relay(s, s.announced, s.port, func(*bufio.Reader) *Server { return nil })
	return s
}

// Direct returns the address at which a server is in reach during a partition, given the one that its peers know.
func (n *Network) Direct(announced string) string {
	n.mu.Lock()
	defer n.mu.Unlock()
	if s := n.servers[announced]; s != nil {
		return s.Addr()
	}
	return announced
}

// FromMinority returns an address at which a client reaches a server or a Sentinel, unless a partition leaves that on
// the side of the majority.
func (n *Network) FromMinority(announced string) string {
	n.t.Helper()
	target, err := netip.ParseAddrPort(n.Direct(announced))
	must(n.t, "reading an address", err)
	n.mu.Lock()
	to := n.servers[announced]
	n.mu.Unlock()
	port := reservePort(n.t)
	n.relay(to, port, int(target.Port()), func(*bufio.Reader) *Server { return &n.stranded })
	return addrOf(port)
}

// CutOff puts the servers on the minority's side. Only a cluster's nodes still reach each other there. A replica that is
// cut off is no longer seen by its peers, but still hears its primary unless that is cut off too.
func (n *Network) CutOff(servers ...*Server) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, s := range servers {
		n.cutOff[s] = true
	}
	n.cutOff[&n.stranded] = true
}

// Heal ends the partition.
func (n *Network) Heal() {
	n.mu.Lock()
	defer n.mu.Unlock()
	clear(n.cutOff)
	n.changed.Broadcast()
}

// senderOnBus reads the id in the header of a cluster node's first message.
func (n *Network) senderOnBus(first *bufio.Reader) *Server {
	const idBegins, idEnds = 40, 80
	header, err := first.Peek(idEnds)
	if err != nil {
		return nil
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.byNodeID[string(header[idBegins:])]
}

// relay carries connections from one port to another, which is the server's. A nil server is on the majority's side.
func (n *Network) relay(to *Server, port, target int, senderOf func(*bufio.Reader) *Server) {
	var listener net.Listener
	Eventually(n.t, "the relay's port to be free", func() bool {
		listener, _ = net.Listen("tcp", addrOf(port))
		return listener != nil
	})
	n.track(listener)
	n.relays.Go(func() {
		for {
			near, err := listener.Accept()
			if err != nil {
				return
			}
			n.relays.Go(func() { n.carry(near, to, target, senderOf) })
		}
	})
}

func (n *Network) carry(near net.Conn, to *Server, target int, senderOf func(*bufio.Reader) *Server) {
	defer n.track(near)()
	requests := bufio.NewReader(near)
	from := senderOf(requests)
	n.awaitPath(from, to)
	far, err := net.Dial("tcp", addrOf(target))
	if err != nil {
		return
	}
	defer n.track(far)()

	pass := func(dst net.Conn, src io.Reader) {
		_, _ = io.Copy(heldWriter{dst, func() { n.awaitPath(from, to) }}, src)
		n.awaitPath(from, to) // nor does the end of a connection get through
		dst.Close()
	}
	n.relays.Go(func() { pass(near, far) })
	pass(far, requests)
}

// A heldWriter waits before each write.
type heldWriter struct {
	conn  net.Conn
	await func()
}

func (w heldWriter) Write(data []byte) (int, error) {
	w.await()
	return w.conn.Write(data)
}

func (n *Network) awaitPath(from, to *Server) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for n.open != nil && n.cutOff[from] != n.cutOff[to] {
		n.changed.Wait()
	}
}

// track closes c with the network, or when untrack is called.
func (n *Network) track(c io.Closer) (untrack func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.open == nil {
		c.Close()
	} else {
		n.open[c] = struct{}{}
	}
	return func() {
		c.Close()
		n.mu.Lock()
		defer n.mu.Unlock()
		delete(n.open, c)
	}
}

func (n *Network) close() {
	n.mu.Lock()
	for c := range n.open {
		c.Close()
	}
	n.open = nil
	n.changed.Broadcast()
	n.mu.Unlock()
	n.relays.Wait()
}
