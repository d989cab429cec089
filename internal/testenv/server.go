package testenv

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
)

// readyLine is what a server, or a Sentinel, logs once it serves. Reading the log works whatever
// the server's ACL and transport, and cannot mistake another process for it.
var readyLine = regexp.MustCompile(`Ready to accept connections|Sentinel ID is`)

// Server is a real server process. It keeps its address across restarts.
// Kill and Restart must not run concurrently with its other methods.
type Server struct {
	t    T
	dir  string
	port int
	// announced is the port by which its peers know it: see [Network].
	announced int
	args      []string
	options   redis.Options
	process   *process
}

// NewServer starts a server with no persistence, which is empty but for what [Server.Age] writes. The args are further
// command-line configuration, such as "--maxmemory", "2mb".
func NewServer(t T, args ...string) *Server {
	t.Helper()
	return prepareServer(t).launch("", args)
}

// NewPasswordServer starts a server that requires a password, which its Options and Client carry.
func NewPasswordServer(t T, password string, args ...string) *Server {
	t.Helper()
	s := prepareServer(t)
	s.options.Password = password
	return s.launch("", append([]string{"--requirepass", password}, args...))
}

// NewUnixServer starts a server whose Addr is the path of a unix socket.
func NewUnixServer(t T, args ...string) *Server {
	t.Helper()
	s := prepareServer(t)
	s.options.Network, s.options.Addr = "unix", s.path("redis.sock")
	return s.launch("", append([]string{"--unixsocket", s.Addr()}, args...))
}

func prepareServer(t T) *Server {
	t.Helper()
	port := reservePort(t)
	return &Server{t: t, dir: tempDir(t), port: port, announced: port, options: redis.Options{Addr: addrOf(port)}}
}

// tempDir is short enough to hold a unix socket, which testing's TempDir is not.
func tempDir(t T) string {
	t.Helper()
	dir, err := os.MkdirTemp("", "testenv")
	must(t, "creating a directory", err)
	t.Cleanup(func() { os.RemoveAll(dir) })
	return dir
}

func (s *Server) path(name string) string { return filepath.Join(s.dir, name) }

// launch starts the server for the first time. What a failover may rewrite belongs in config,
// since args apply again at every restart.
func (s *Server) launch(config string, args []string) *Server {
	s.t.Helper()
	must(s.t, "writing the configuration", os.WriteFile(s.path("redis.conf"), []byte(config), 0o600))
	s.args = slices.Concat([]string{
		s.path("redis.conf"), "--dir", s.dir, "--bind", loopback, "--port", strconv.Itoa(s.port),
		"--save", "", "--repl-diskless-sync", "no",
	}, args)
	s.start()
	s.t.Cleanup(s.Kill)
	if isPlainPrimary := config == "" && !slices.Contains(args, "--cluster-enabled"); isPlainPrimary {
		s.Age(usualPrefixes...)
	}
	return s
}

func (s *Server) start() {
	s.t.Helper()
	// A child that any goroutine forks shares the socket that tested the port until it execs.
	Eventually(s.t, "port "+strconv.Itoa(s.port)+" to be free", func() bool {
		log, err := os.Create(s.path("log"))
		must(s.t, "creating the log", err)
		defer log.Close()
		s.process, err = startProcess(cmp.Or(os.Getenv("HOLDFAST_TEST_SERVER"), "redis-server"), s.dir, log, s.args)
		must(s.t, "starting a server (install redis-server, or set HOLDFAST_TEST_SERVER)", err)
		Eventually(s.t, "the server to start", func() bool {
			return !s.process.running() || readyLine.MatchString(s.Log())
		})
		if !s.process.running() && !strings.Contains(s.Log(), "Address already in use") {
			s.t.Fatalf("testenv: the server exited:\n%s", s.Log())
		}
		return s.process.running()
	})
}

// Addr is host:port, or the socket's path for [NewUnixServer].
func (s *Server) Addr() string { return s.options.Addr }

// AnnouncedAddr is the address that Sentinels or a cluster give for the server.
func (s *Server) AnnouncedAddr() string { return addrOf(s.announced) }

// PID is the id of the current server process.
func (s *Server) PID() int { return s.process.Pid }

// Log is what the server has logged since it last started.
func (s *Server) Log() string {
	log, _ := os.ReadFile(s.path("log"))
	return string(log)
}

// Options returns a fresh copy of what a client needs to reach the server, and nothing else.
func (s *Server) Options() *redis.Options {
	options := s.options
	return &options
}

// Client returns a new client with go-redis's default options, closed on cleanup.
func (s *Server) Client() *redis.Client { return closing(s.t, redis.NewClient(s.Options())) }

func closing[C redis.UniversalClient](t T, client C) C {
	t.Cleanup(func() { client.Close() })
	return client
}

// Kill ends the server with SIGKILL, if it is running, and waits until it is gone.
func (s *Server) Kill() { s.process.stop() }

// Restart kills the server if it is running and starts it again. It comes back empty, unless it
// was started with "--appendonly", "yes".
func (s *Server) Restart() {
	s.t.Helper()
	s.Kill()
	must(s.t, "removing the snapshot", os.RemoveAll(s.path("dump.rdb")))
	s.start()
}

// RestartWith kills the server, lets tamper change its files, and starts it again from those.
func (s *Server) RestartWith(tamper func()) {
	s.t.Helper()
	s.Kill()
	tamper()
	s.start()
}

// AppendOnlyFile is the path of the file that the server appends its writes to.
func (s *Server) AppendOnlyFile() string {
	manifest, err := os.ReadFile(s.path("appendonlydir/appendonly.aof.manifest"))
	if err != nil {
		return s.path("appendonly.aof") // before Redis 7
	}
	files := regexp.MustCompile(`\S+\.incr\.aof`).FindAllString(string(manifest), -1)
	return s.path("appendonlydir/" + files[len(files)-1])
}

// Freeze stops the process: connections stay open, and nothing is answered until Thaw.
func (s *Server) Freeze() {
	s.t.Helper()
	must(s.t, "freezing the server", Freeze(s.process.Process))
}

// Thaw continues a frozen server.
func (s *Server) Thaw() {
	s.t.Helper()
	must(s.t, "thawing the server", Thaw(s.process.Process))
}

// NewReplica starts a replica of a plain TCP server and waits until WAIT counts it.
func (s *Server) NewReplica(args ...string) *Server {
	s.t.Helper()
	replica := prepareServer(s.t).launch(s.replicaConfig(), args)
	replica.awaitSync(s)
	return replica
}

func (s *Server) replicaConfig() string {
	return fmt.Sprintf("replicaof %s %d\nmasterauth %q\n", loopback, s.announced, s.options.Password)
}

// CutReplication keeps writes from a replica. Freezing it would leave them in its socket.
func (s *Server) CutReplication() (mend func()) {
	s.t.Helper()
	s.mustDo("config", "set", "masterauth", "wrong")
	s.mustDo("client", "kill", "type", "master")
	return func() { s.mustDo("config", "set", "masterauth", s.options.Password) }
}

// Promote makes a replica a primary, with the data that it has.
func (s *Server) Promote() {
	s.t.Helper()
	s.mustDo("replicaof", "no", "one")
}

// Follow makes the server a replica of primary and waits until it is in sync.
func (s *Server) Follow(primary *Server) {
	s.t.Helper()
	s.mustDo("replicaof", loopback, primary.announced)
	s.awaitSync(primary)
}

func (s *Server) awaitSync(primary *Server) {
	s.t.Helper()
	Eventually(s.t, "the replica to sync", func() bool { return s.syncedWith(primary) })
}

func (s *Server) syncedWith(primary *Server) bool {
	return s.says("master_link_status:up", "info", "replication") &&
		primary.says(fmt.Sprintf("port=%d,state=online", s.announced), "info", "replication")
}

func (s *Server) isPrimary() bool { return s.says("role:master", "info", "replication") }

// do runs a command on a connection of its own, and soon gives up on a dead or frozen server.
func (s *Server) do(timeout time.Duration, args ...any) *redis.Cmd {
	if !s.process.running() {
		return redis.NewCmdResult(nil, os.ErrProcessDone)
	}
	options := s.Options()
	options.Protocol, options.MaxRetries, options.ReadTimeout = 2, -1, timeout
	client := redis.NewClient(options)
	defer client.Close()
	return client.Do(context.Background(), args...)
}

func (s *Server) mustDo(args ...any) *redis.Cmd {
	s.t.Helper()
	cmd := s.do(patience, args...)
	must(s.t, fmt.Sprint(args, " on ", s.Addr()), cmd.Err())
	return cmd
}

// says reports whether the server promptly answers the command with a reply that contains text.
func (s *Server) says(text string, args ...any) bool {
	reply, err := s.do(time.Second, args...).Result()
	return err == nil && strings.Contains(fmt.Sprint(reply), text)
}
