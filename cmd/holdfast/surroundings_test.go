//go:build unix

package main

import (
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/holdfast-go/holdfast/internal/testenv"
)

// untilTold exits 0 on any signal that asks it to end, and when it is asked to by the test.
const untilTold = `exec 2>/dev/null; trap "exit 0" INT TERM QUIT HUP; echo ready; until [ -e end ]; do sleep 0.05; done`

func TestLimitedWaitCoversAServerThatIsDownAtTheStart(t *testing.T) {
	t.Parallel()
	server := testenv.NewServer(t)
	server.Kill()
	for _, flags := range [][]string{{}, {"-n"}, {"-w", "0"}, {"-n", "-w", "1h"}, {"-w", "0.5"}} {
		start(t, server.Addr(), slices.Concat([]string{"run"}, flags, []string{"job", "true"})...).exits(69)
	}
	run := start(t, server.Addr(), "run", "--recovery", "0", "-w", "1h", "job", "echo", "ran")
	acquire := start(t, server.Addr(), "acquire", "--recovery", "0", "-w", "1h", "--ttl", "1h", "other")
	stopped := start(t, server.Addr(), "run", "-w", "1h", "job", "true")
	for _, p := range []*program{run, acquire, stopped} {
		p.expect("cannot use Redis at .*; trying again")
	}
	stopped.signal(syscall.SIGTERM)
	stopped.exits(143)
	server.Restart()
	run.exits(0)
	run.expect("ran")
	acquire.exits(0)
}

func TestServerThatAnswersWithAPassingErrorIsWaitedFor(t *testing.T) {
	t.Parallel()
	for name, requests := range map[string]testenv.Match{"at first contact": testenv.Command("hello"), "for the lock": testenv.Script} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			proxy := testenv.NewProxy(t, testenv.NewServer(t).Addr())
			loading := proxy.Reject(requests, "LOADING Redis is loading the dataset in memory")
			start(t, proxy.Addr(), "run", "-n", "job", "true").exits(69)
			p := start(t, proxy.Addr(), "run", "job", "true")
			p.expect("LOADING.*; trying again")
			loading.Lift()
			p.exits(0)
		})
	}
}

// brokenPipes are the ways in which a reader can let a writer down.
var brokenPipes = map[string]func(t *testing.T) *os.File{
	"full": func(t *testing.T) *os.File {
		r, w := newPipe(t)
		t.Cleanup(func() { r.Close() })
		fd := int(w.Fd())
		if err := syscall.SetNonblock(fd, true); err != nil {
			t.Fatal(err)
		}
		for _, size := range []int{4096, 1} {
			for err := error(nil); err == nil; {
				_, err = syscall.Write(fd, make([]byte, size))
			}
		}
		if err := syscall.SetNonblock(fd, false); err != nil {
			t.Fatal(err)
		}
		return w
	},
	"closed": func(t *testing.T) *os.File {
		r, w := newPipe(t)
		r.Close()
		return w
	},
}

func newPipe(t *testing.T) (r, w *os.File) {
	r, w, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { w.Close() })
	return r, w
}

func TestOwnOutputNeitherBlocksNorKills(t *testing.T) {
	t.Parallel()
	for kind, brokenPipe := range brokenPipes {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			server := testenv.NewServer(t)
			unheard := func(args ...string) *program {
				p := prepare(t, server.Addr(), "holdfast", args...)
				p.Stderr = brokenPipe(t)
				return p.start()
			}
			script := filepath.Join(t.TempDir(), "script")
			if err := os.WriteFile(script, []byte("#!/no/such/interpreter\n"), 0o755); err != nil {
				t.Fatal(err)
			}
			once := unheard("run", "--verbose", "--once", "1h", "report", "true")
			unstartable := unheard("run", "script", script)
			acquire := prepare(t, server.Addr(), "holdfast", "acquire", "--ttl", "1h", "unseen")
			acquire.Stdout = brokenPipe(t)
			acquire.start()

			leader := unheard("lead", "--verbose", "job", "-c", untilTold)
			leader.expect("ready")
			start(t, server.Addr(), "revoke", "job").exits(0)
			leader.expect("ready")
			leader.signal(syscall.SIGTERM)
			leader.exits(0)

			once.exits(0)
			start(t, server.Addr(), "run", "--once", "1h", "report", "false").exits(0)
			unstartable.exits(127)
			acquire.exits(70)
			if held := server.Client().Exists(t.Context(), "job", "report", "script", "unseen").Val(); held != 0 {
				t.Errorf("%d locks are left", held)
			}
		})
	}
}

func TestCommandStillDiesOfItsOwnBrokenPipe(t *testing.T) {
	t.Parallel()
	p := prepare(t, testenv.NewServer(t).Addr(), "holdfast", "run", "job", "yes")
	p.Stdout = brokenPipes["closed"](t)
	p.start().exits(128 + int(syscall.SIGPIPE))
}

func TestRunThatWasToldToStopIsNoSuccess(t *testing.T) {
	t.Parallel()
	addr := testenv.NewServer(t).Addr()
	for sig, want := range map[syscall.Signal]string{syscall.SIGINT: "stopped", syscall.SIGTERM: "stopped", syscall.SIGQUIT: "stopped", syscall.SIGHUP: "ok"} {
		if signal.Ignored(sig) { // as by nohup, which holdfast then respects
			continue
		}
		p := start(t, addr, "run", "--once", "1h", "--history", "1h", sig.String(), "-c", "ulimit -c 0; "+untilTold)
		p.expect("ready")
		p.signal(sig)
		p.exits(0)
		start(t, addr, "history", sig.String()).expect(want + " +0 ")

		again := start(t, addr, "run", "--once", "1h", "--history", "1h", sig.String(), "printenv", "HOLDFAST_PREVIOUS")
		again.exits(0)
		if ranAgain := again.output.String() == "stopped\n"; ranAgain != (want == "stopped") {
			t.Errorf("after %v the next run said %q", sig, &again.output)
		}
	}
}

func TestRotatedPasswordIsReadForEachNewConnection(t *testing.T) {
	t.Parallel()
	// Each returns the flags for connecting, and the servers that have the password.
	topologies := map[string]func(*testing.T) ([]string, []*testenv.Server){
		"one server": func(t *testing.T) ([]string, []*testenv.Server) {
			server := testenv.NewServer(t)
			return []string{"--redis", server.Addr()}, []*testenv.Server{server}
		},
		"cluster": func(t *testing.T) ([]string, []*testenv.Server) {
			nodes := testenv.NewCluster(t).Nodes
			return []string{"--redis", nodes[0].Addr()}, nodes
		},
	}
	for name, startServers := range topologies {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			flags, servers := startServers(t)
			var admins []*redis.Client
			for _, server := range servers {
				admins = append(admins, server.Client())
			}
			tryRotation(t, flags, admins)
		})
	}
	t.Run("Sentinel", func(t *testing.T) {
		t.Parallel()
		sentinel := testenv.NewSentinel(t, 1)
		addr := sentinel.Addrs()[0]
		watcher := redis.NewClient(&redis.Options{Addr: addr})
		defer watcher.Close()
		tryRotation(t, []string{"--sentinel", testenv.SentinelMaster, "--redis", addr}, []*redis.Client{watcher, sentinel.Primary().Client()})
	})
}

// tryRotation changes the password first on the servers, and only later in the file.
func tryRotation(t *testing.T, flags []string, admins []*redis.Client) {
	file := filepath.Join(t.TempDir(), "password")
	write := func(password string) {
		if err := os.WriteFile(file, []byte(password), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	require := func(password string) {
		for _, admin := range admins {
			_, err := admin.Pipelined(t.Context(), func(pipe redis.Pipeliner) error {
				pipe.Do(t.Context(), "acl", "setuser", "app", "reset", "on", ">"+password, "~*", "&*", "+@all")
				pipe.Do(t.Context(), "client", "kill", "user", "app")
				return nil
			})
			if err != nil {
				t.Fatal(err)
			}
		}
	}
	flags[len(flags)-1] = "redis://app@" + flags[len(flags)-1]
	holdfast := func(command string, args ...string) *program {
		return start(t, nowhere, slices.Concat([]string{command, "--password-file", file}, flags, args)...)
	}

	write("old")
	require("old")
	leader := holdfast("lead", "--ttl", "1h", "job", "-c", untilTold)
	leader.expect("ready")
	standby := holdfast("lead", "--ttl", "3", "job", "echo", "took over")
	standby.expect("standing by")
	require("new")
	standby.expect("(WRONGPASS|sentinels).*; trying again")
	write("new")
	leader.askToEnd()
	leader.exits(0)
	standby.expect("took over")
	standby.exits(0)
}

func TestClientNameReachesSentinelsThatNeedThePasswordFile(t *testing.T) {
	t.Parallel()
	sentinel := testenv.NewSentinel(t, 0)
	addr := sentinel.Addrs()[0]
	watcher := redis.NewClient(&redis.Options{Addr: addr, PoolSize: 1})
	defer watcher.Close()
	admins := []*redis.Client{watcher, sentinel.Primary().Client()}
	for _, admin := range admins {
		if err := admin.Do(t.Context(), "acl", "setuser", "default", "resetpass", ">secret").Err(); err != nil {
			t.Fatal(err)
		}
	}
	file := filepath.Join(t.TempDir(), "password")
	if err := os.WriteFile(file, []byte("secret"), 0o600); err != nil {
		t.Fatal(err)
	}
	p := start(t, "redis://"+addr+"?client_name=nightly", "run", "--sentinel", testenv.SentinelMaster, "--password-file", file, "job", "-c", untilTold)
	if said := p.expect(`.+`); said != "ready" {
		t.Fatal(said)
	}
	for _, admin := range admins {
		if clients, err := admin.ClientList(t.Context()).Result(); !strings.Contains(clients, "name=nightly") {
			t.Errorf("%v has no client of that name (%v):\n%s", admin, err, clients)
		}
	}
	p.askToEnd()
	p.exits(0)
}
