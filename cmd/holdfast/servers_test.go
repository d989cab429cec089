//go:build unix

package main

import (
	"runtime"
	"strings"
	"syscall"
	"testing"

	"github.com/holdfast-go/holdfast/internal/testenv"
)

func TestRunOutlivesASentinelFailover(t *testing.T) {
	t.Parallel()
	sentinel := testenv.NewSentinel(t, 2)
	through := func(master string, args ...string) *program {
		flags := []string{args[0], "--sentinel", master, "--redis", testenv.UnusedAddr(t)}
		for _, addr := range sentinel.Addrs() {
			flags = append(flags, "--redis", addr)
		}
		return start(t, nowhere, append(flags, args[1:]...)...)
	}
	const master = testenv.SentinelMaster
	holder := through(master, "run", "--ttl", "1h", "--replicas", "2", "--history", "1h", "job", "-c", untilTold)
	holder.expect("ready")

	old := sentinel.Primary()
	old.Kill()
	promoted := sentinel.Failover(old)
	through(master, "run", "-n", "job", "true").exits(1)
	through(master, "list").expect(`held .* job`)
	through(master, "doctor").exits(0)
	holder.askToEnd()
	holder.exits(0)
	if jobIsHeld(t, promoted) {
		t.Error("the lock was not released on the new primary")
	}
	through(master, "history", "--max-age", "1h", "job").exits(0)

	through("unknown", "status", "job").exits(69)
	forgotFlag := start(t, sentinel.Addrs()[0], "status", "job")
	forgotFlag.exits(64)
	forgotFlag.expect("add --sentinel")
}

func TestClusterRefusesAnotherDatabase(t *testing.T) {
	t.Parallel()
	// Only Valkey 9 lets a cluster have one. Other servers refuse it themselves.
	config, code, message := []string{"--cluster-enabled", "yes"}, 69, "SELECT is not allowed|out of range"
	if len(testenv.NewServer(t).Client().ConfigGet(t.Context(), "cluster-databases").Val()) > 0 {
		config, code, message = append(config, "--cluster-databases", "16"), 64, "only database 0"
	}
	p := start(t, "redis://"+testenv.NewServer(t, config...).Addr()+"/3", "run", "job", "true")
	p.exits(code)
	p.expect(message)
}

func TestClusterMayAnnounceAnAddressThatItsCertificateLacks(t *testing.T) {
	t.Parallel()
	if runtime.GOOS != "linux" {
		t.Skip("needs a second loopback address")
	}
	// The certificate is for localhost and 127.0.0.1.
	node, files := testenv.NewTLSServer(t, "--cluster-enabled", "yes", "--tls-cluster", "yes", "--cluster-require-full-coverage", "no",
		"--bind", "127.0.0.1", "127.0.0.2")
	rdb, ctx := node.Client(), t.Context()
	rdb.ClusterAddSlots(ctx, int(rdb.ClusterKeySlot(ctx, "job").Val()))
	runWhenAnnouncedAs := func(ip string) *program {
		rdb.ConfigSet(ctx, "cluster-announce-ip", ip)
		testenv.Eventually(t, "the node to serve as "+ip, func() bool {
			return strings.Contains(rdb.ClusterNodes(ctx).Val(), ip) && rdb.Del(ctx, "job").Err() == nil
		})
		return start(t, node.Addr(), "run", "--recovery", "0", "--tls-ca", files.CA, "--tls-cert", files.Cert, "--tls-key", files.Key, "job", "true")
	}
	runWhenAnnouncedAs("127.0.0.1").exits(0)
	runWhenAnnouncedAs("127.0.0.2").exits(0)
}

func TestServerThatHangsUpOnHelloIsNamedAsSuch(t *testing.T) {
	t.Parallel()
	proxy := testenv.NewProxy(t, testenv.NewServer(t).Addr())
	proxy.DropReply(testenv.Command("hello"))
	for range 50 { // each acts once, and go-redis tries several times
		proxy.DropReply(testenv.Command("hello")).MayMiss()
	}
	p := start(t, proxy.Addr(), "status", "job")
	p.exits(69)
	p.expect(`hung up.*must answer HELLO.*twemproxy`)
}

func TestDoctorWarnsWhereOnlyScriptsLackPubsub(t *testing.T) {
	t.Parallel()
	// The relay gives clients the command back. Scripts cannot have it.
	server := testenv.NewServer(t, "--rename-command", "pubsub", "hidden")
	p := start(t, testenv.NewRenamingRelay(t, server.Addr(), "pubsub", "hidden"), "doctor")
	p.exits(0)
	p.expect(`warn +channels +waiters must poll`)
}

func TestServeIsEnoughForEveryCommand(t *testing.T) {
	t.Parallel()
	serve := start(t, nowhere, "serve", "--listen", "127.0.0.1:0")
	addr := serve.expect(`listening on (\S+) `)
	start(t, nowhere, "serve", "--listen", addr).exits(69)

	start(t, addr, "acquire", "--ttl", "1h", "--owner", "me", "kept").exits(0)
	start(t, addr, "run", "-n", "kept", "true").exits(1)
	start(t, addr, "list").expect(`me +kept`)
	start(t, addr, "revoke", "kept").expect(`revoked "kept" from me`)
	start(t, addr, "acquire", "--ttl", "0.5", "brief").exits(0)
	start(t, addr, "run", "brief", "true").exits(0) // once it has expired
	start(t, addr, "run", "--history", "1h", "brief", "true").exits(0)
	start(t, addr, "history", "--max-age", "1h", "brief").exits(0)
	start(t, addr, "forget", "--history", "brief").exits(0)
	start(t, addr, "doctor").exits(0)

	serve.signal(syscall.SIGTERM)
	serve.exits(0)
}

func TestFailedReleaseKeepsTheCommandsExitCode(t *testing.T) {
	t.Parallel()
	server := testenv.NewServer(t)
	proxy := testenv.NewProxy(t, server.Addr())
	p := start(t, proxy.Addr(), "run", "--ttl", "1h", "job", "-c", `trap "exit 3" TERM; echo ready; while :; do sleep 0.05; done`)
	p.expect("ready")
	proxy.Reject(testenv.Script, "ERR out of order")
	p.signal(syscall.SIGTERM)
	p.exits(3)
	if output := p.output.String(); !strings.Contains(output, "out of order") || strings.Contains(output, "command failed") {
		t.Errorf("want the release's error alone, got %q", output)
	}
}

func TestHistoryThatHangsKeepsTheCommandsExitCode(t *testing.T) {
	t.Parallel()
	server := testenv.NewServer(t)
	proxy := testenv.NewProxy(t, server.Addr())
	p := start(t, proxy.Addr(), "run", "--ttl", "1h", "--history", "1h", "job", "-c", "echo ready; until [ -e end ]; do sleep 0.05; done; exit 3")
	p.expect("ready")
	recording := proxy.HoldRequests(testenv.Command("watch"))
	p.askToEnd()
	testenv.Eventually(t, "the write to be tried on a second connection", func() bool { return recording.Count() > 1 })
	// The lease ends while the write hangs, and so after the command.
	start(t, server.Addr(), "revoke", "job").exits(0)
	p.expect("may lack the end")
	p.exits(3)
}

func TestOutageAfterTheCommandDoesNotRunItAgain(t *testing.T) {
	t.Parallel()
	server := testenv.NewServer(t)
	proxy := testenv.NewProxy(t, server.Addr())
	start(t, server.Addr(), "acquire", "--ttl", "1h", "job").exits(0)
	p := start(t, proxy.Addr(), "run", "--verbose", "-w", "1h", "--once", "1h", "--ttl", "1h", "job", "-c", "echo ready; until [ -e end ]; do sleep 0.05; done")
	p.expect("waiting")
	start(t, server.Addr(), "revoke", "--force", "job").exits(0)
	p.expect("ready")
	proxy.Reject(testenv.Script, "LOADING the dataset")
	p.askToEnd()
	p.exits(0)
	p.expect("LOADING")
}

func TestDemoFailsOnAServerThatLosesLocks(t *testing.T) {
	t.Parallel()
	server := testenv.NewServer(t)
	rdb := server.Client()
	demo := start(t, nowhere, "demo", "--redis", server.Addr())
	testenv.Eventually(t, "the demo to end", func() bool {
		for _, lock := range rdb.Keys(t.Context(), "{holdfast-demo}:????????:?").Val() {
			rdb.Del(t.Context(), lock)
		}
		return strings.Contains(demo.output.String(), "\nholdfast: ") || strings.Contains(demo.output.String(), "Every promise held")
	})
	demo.exits(70)
}

func TestForceSparesAForeignKeyThatComesAfterItHasLooked(t *testing.T) {
	t.Parallel()
	server := testenv.NewServer(t)
	proxy, rdb := testenv.NewProxy(t, server.Addr()), server.Client()
	start(t, server.Addr(), "acquire", "--ttl", "1h", "job").exits(0)
	start(t, server.Addr(), "status", "job").exits(0) // loads the script, so that the first reply names the holder
	look := proxy.HoldReplies(testenv.First(1, testenv.Script))
	p := start(t, proxy.Addr(), "revoke", "--force", "job")
	look.Wait()
	if err := rdb.Set(t.Context(), "job", "foreign", 0).Err(); err != nil {
		t.Fatal(err)
	}
	look.Lift()
	<-p.ended // its code depends on whether it looked again meanwhile
	if value := rdb.Get(t.Context(), "job").Val(); value != "foreign" {
		t.Errorf("the key holds %q", value)
	}
}
