//go:build unix

package main

import (
	"slices"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/holdfast-go/holdfast"
	"github.com/holdfast-go/holdfast/internal/testenv"
)

func awaitWaiter(t *testing.T, server *testenv.Server, owner string) {
	t.Helper()
	locks, err := holdfast.New(server.Client())
	if err != nil {
		t.Fatal(err)
	}
	defer locks.Close()
	testenv.Eventually(t, owner+" to be in the queue", func() bool {
		status, _ := locks.Status(t.Context(), "job")
		return slices.ContainsFunc(status.Waiters, func(w holdfast.Waiter) bool { return w.Owner == owner })
	})
}

func TestLockThatIsLostBeforeTheCommandStartsIsWaitedForAgain(t *testing.T) {
	t.Parallel()
	endings := map[string]func(p *program, addr string){
		"until a signal": func(p *program, _ string) {
			p.signal(syscall.SIGTERM)
			p.exits(143)
		},
		"until it is granted": func(p *program, addr string) {
			start(p.t, addr, "revoke", "--force", "--foreign", "job").exits(0)
			p.exits(0)
			p.expect(`\nran\n(?:holdfast: term 2 ended.*\n)?$`)
		},
	}
	for _, command := range [][]string{{"run", "-w", "1h"}, {"lead"}} {
		for name, end := range endings {
			t.Run(command[0]+" "+name, func(t *testing.T) {
				t.Parallel()
				server := testenv.NewServer(t)
				proxy := testenv.NewProxy(t, server.Addr())
				recording := proxy.HoldRequests(testenv.First(1, testenv.Command("watch")))
				p := start(t, proxy.Addr(), slices.Concat(command, []string{"--owner", "me", "--ttl", "1h", "--history", "1h", "job", "echo", "ran"})...)
				recording.Wait()
				if err := server.Client().Set(t.Context(), "job", "foreign", 0).Err(); err != nil {
					t.Fatal(err)
				}
				recording.Lift()
				awaitWaiter(t, server, "me")
				end(p, server.Addr())
			})
		}
	}
}

func TestWaiterThatIsRefusedForAWhileKeepsItsPlace(t *testing.T) {
	t.Parallel()
	server := testenv.NewServer(t)
	proxy := testenv.NewProxy(t, server.Addr())
	start(t, server.Addr(), "acquire", "--ttl", "1h", "job").exits(0)
	p := start(t, proxy.Addr(), "run", "-w", "1h", "--max-waiters", "1", "--head-start", "1h", "--owner", "me", "job", "true")
	awaitWaiter(t, server, "me")
	start(t, server.Addr(), "run", "--head-start", "2h", "--owner", "urgent", "job", "true")
	awaitWaiter(t, server, "urgent") // which fills the queue

	refusal := proxy.Reject(testenv.Script, "NOPERM not for now")
	proxy.Cut()
	p.expect("NOPERM.*; trying again")
	withLongerHeadStart := proxy.Record(func(args []string) bool {
		return slices.ContainsFunc(args, func(arg string) bool {
			microseconds, _ := strconv.ParseInt(arg, 10, 64)
			return time.Hour.Microseconds() < microseconds && microseconds < 2*time.Hour.Microseconds()
		})
	})
	refusal.Lift()
	withLongerHeadStart.Wait()
	start(t, server.Addr(), "revoke", "--force", "job").exits(0)
	p.exits(0)
}

func TestWaiterOnAQuorumOutlastsARefusal(t *testing.T) {
	t.Parallel()
	flags := []string{"--quorum"}
	var proxies []*testenv.Proxy
	for range 3 {
		proxy := testenv.NewProxy(t, testenv.NewServer(t).Addr())
		proxies = append(proxies, proxy)
		flags = append(flags, "--redis", proxy.Addr())
	}
	onQuorum := func(command string, args ...string) *program {
		return start(t, nowhere, slices.Concat([]string{command}, flags, args)...)
	}
	holder := onQuorum("run", "--ttl", "1h", "job", "-c", untilTold)
	holder.expect("ready")
	p := onQuorum("run", "--verbose", "-w", "1h", "job", "true")
	p.expect("waiting")
	asks := proxies[0].Record(testenv.Script)
	testenv.Eventually(t, "the wait to be under way", func() bool { return asks.Count() > 2 })
	var refusals []*testenv.Rule
	for _, proxy := range proxies {
		refusals = append(refusals, proxy.Reject(testenv.Script, "NOPERM not for now"))
	}
	p.expect("NOPERM.*; trying again")
	for _, refusal := range refusals {
		refusal.Wait()
		refusal.Lift()
	}
	holder.askToEnd()
	p.exits(0)
}

func TestLimitedWaitUnderATokenGivesUpOnAServerThatHoldsScripts(t *testing.T) {
	t.Parallel()
	server := testenv.NewServer(t)
	proxy := testenv.NewProxy(t, server.Addr())
	proxy.HoldRequests(testenv.Script)
	var steps []*program
	for _, kind := range []string{"--exclusive", "--shared"} {
		acquire := start(t, server.Addr(), "acquire", kind, "--ttl", "1h", "job"+kind)
		token := acquire.expect(`(\S+)\n`)
		for _, wait := range []string{"-n", "-w1"} {
			steps = append(steps, start(t, proxy.Addr(), "run", wait, "--token", token, "job"+kind, "true"))
		}
	}
	for _, step := range steps {
		step.exits(69)
		step.expect(`no answer within (4\.[5-9]|5|5\.[0-5])s`)
	}
}

func TestWaitForAKeyThatLooksLikeDataIsAnnouncedWithoutATerminal(t *testing.T) {
	t.Parallel()
	server := testenv.NewServer(t)
	for ttl, announced := range map[time.Duration]bool{0: true, 24 * time.Hour: true, 30 * time.Minute: false} {
		if err := server.Client().Set(t.Context(), "job", "data", ttl).Err(); err != nil {
			t.Fatal(err)
		}
		p := start(t, server.Addr(), "run", "--owner", ttl.String(), "job", "true")
		awaitWaiter(t, server, ttl.String())
		if announced {
			p.expect(`waiting for the key "job", which may be somebody's data: .*--prefix`)
		}
		server.Client().Del(t.Context(), "job")
		p.exits(0)
		if output := p.output.String(); !announced && output != "" {
			t.Errorf("behind another client's lock it said %q", output)
		}
	}
}
