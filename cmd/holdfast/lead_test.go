//go:build unix

package main

import (
	"os/signal"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/holdfast-go/holdfast/internal/testenv"
)

// daemon runs until it is asked to end.
const daemon = `echo ready $HOLDFAST_PREVIOUS; until [ -e end ]; do sleep 0.05; done; exit 3`

func TestLeaderIsStartedAgainAfterEachLossUntilItEndsByItself(t *testing.T) {
	t.Parallel()
	addr := testenv.NewServer(t).Addr()
	p := start(t, addr, "lead", "--ttl", "1h", "--history", "1h", "job", "-c", daemon)
	p.expect(`term 1: leading "job", with fence \d+\nready none`)
	start(t, addr, "revoke", "job").exits(0)
	p.expect(`term 1 ended after \S+: the lock "job" was revoked; standing by again in 250ms\n.*term 2: .*\nready lost`)

	start(t, addr, "revoke", "--force", "job").exits(0)
	p.expect(`term 2 ended .* again in 500ms\n.*term 3: .*\nready lost`)
	p.askToEnd()
	p.exits(3)
	p.expect(`term 3 ended after \S+, with exit code 3`)
	start(t, addr, "run", "-n", "job", "true").exits(0)
}

func TestLeaderThatAlwaysLosesItsLockDoesNotSpin(t *testing.T) {
	t.Parallel()
	p := start(t, testenv.NewServer(t).Addr(), "lead", "job", "holdfast", "revoke", "--force", "job")
	// A fence is the server's time in microseconds, and a slow machine can only lengthen a pause.
	third, _ := strconv.Atoi(p.expect(`term 3: .* fence (\d+)\n`))
	p.expect("standing by again in 1s")
	fourth, _ := strconv.Atoi(p.expect(`term 4: .* fence (\d+)\n`))
	if gap := time.Duration(fourth-third) * time.Microsecond; gap < time.Second {
		t.Errorf("the terms began %v apart", gap)
	}
}

func TestLeadersWorkIsDeadBeforeARivalAcquiresAndComesBackAfterTheOutage(t *testing.T) {
	t.Parallel()
	server := testenv.NewServer(t)
	proxy := testenv.NewProxy(t, server.Addr())
	f := watchFamily(prepare(t, proxy.Addr(), "holdfast", "lead", "--ttl", "2", "--grace", "0.8", "job", "-c", stubborn+"wait"))
	proxy.Refuse()
	proxy.Cut()
	f.isDeadWhenRivalAcquires(server)
	proxy.Heal()
	f.expect("term 1 ended")
	server.Client().Del(t.Context(), "job")
	f.expect("term 2: .*\nready")

	// The watchdog guards a later term as it does the first.
	f.signal(syscall.SIGSTOP)
	f.isDeadWhenRivalAcquires(server)
	f.signal(syscall.SIGCONT)
	f.expect(`term 2 ended .*\n.* is held by .*; standing by`)
}

func TestStandbyWaitsForAServerThatIsDownAtTheStart(t *testing.T) {
	t.Parallel()
	server := testenv.NewServer(t)
	server.Kill()
	p, stopped := start(t, server.Addr(), "lead", "--recovery", "0", "job", "echo", "ran"), start(t, server.Addr(), "lead", "job", "true")
	p.expect("cannot use Redis at .*; trying again")
	stopped.expect("trying again")
	stopped.signal(syscall.SIGTERM)
	stopped.exits(143)
	server.Restart()
	p.exits(0)
	p.expect("ran")
}

func TestStandbyEndsOnARefusalOnlyAtTheStartOrOfItsPassword(t *testing.T) {
	t.Parallel()
	server := testenv.NewPasswordServer(t, "right")
	rdb, ctx, url := server.Client(), t.Context(), "redis://:right@"+server.Addr()
	start(t, "redis://:wrong@"+server.Addr(), "lead", "job", "true").exits(69)
	start(t, server.Addr(), "lead", "job", "true").exits(69)
	rdb.HSet(ctx, "data", "field", "value")
	start(t, url, "lead", "data", "true").exits(69)

	rdb.Set(ctx, "job", "another client's", 0)
	p := start(t, url, "lead", "--ttl", "1", "job", "true")
	p.expect("standing by")
	rdb.Rename(ctx, "data", "job")
	p.expect("hash.*; trying again")
	refusals := func() string { return rdb.Info(ctx, "errorstats").Val() }
	for range 2 {
		before := refusals()
		testenv.Eventually(t, "another try", func() bool { return refusals() != before })
	}
	rdb.ConfigSet(ctx, "requirepass", "new")
	rdb.ClientKillByFilter(ctx, "type", "normal")
	p.exits(69)
	p.expect("WRONGPASS")
	if count := strings.Count(p.output.String(), "hash"); count != 1 {
		t.Errorf("one refusal was logged %d times", count)
	}
}

func TestReloadsReachOnlyALeadersCommand(t *testing.T) {
	t.Parallel()
	addr := testenv.NewServer(t).Addr()
	start(t, addr, "acquire", "--ttl", "1h", "job").exits(0)
	p := start(t, addr, "lead", "--ttl", "1h", "job", "-c", `sleep 90 & helper=$!
		for name in HUP USR1 USR2; do trap "echo got $name" $name; done
		trap 'wait $helper; echo helper: $?; exit 5' TERM
		echo ready; while :; do sleep 0.05; done`)
	reloads := map[string]syscall.Signal{"USR1": syscall.SIGUSR1, "USR2": syscall.SIGUSR2}
	if !signal.Ignored(syscall.SIGHUP) { // as by nohup, which holdfast then respects
		reloads["HUP"] = syscall.SIGHUP
	}
	p.expect("standing by")
	for _, sig := range reloads {
		p.signal(sig)
	}
	for range 2 { // a reload is no request to end, so there is a second term
		start(t, addr, "revoke", "--force", "job").exits(0)
		p.expect("ready")
		for name, sig := range reloads {
			p.signal(sig)
			p.expect("got " + name)
		}
	}
	p.signal(syscall.SIGTERM)
	p.exits(5)
	p.expect("helper: 143")
	if count := strings.Count(p.output.String(), "got "); count != 2*len(reloads) {
		t.Errorf("the command got %d signals", count)
	}
}

func TestLeaderThatWasToldToEndIsNotStartedAgain(t *testing.T) {
	t.Parallel()
	addr := testenv.NewServer(t).Addr()
	p := start(t, addr, "lead", "--ttl", "1h", "--grace", "0.1", "job", "-c", `trap "echo stopping" TERM; `+daemon)
	p.expect("ready")
	p.signal(syscall.SIGTERM)
	p.expect("stopping")
	start(t, addr, "revoke", "job").exits(0)
	p.exits(75)
}

func TestCtrlZSuspendsAStandbyBetweenTerms(t *testing.T) {
	t.Parallel()
	server := testenv.NewServer(t)
	c := startShell(t, server)
	c.send("holdfast lead --ttl 1h job " + asks + "\n")
	c.expect("ready2")
	rival := start(t, server.Addr(), "acquire", "--ttl", "1h", "job")
	testenv.Eventually(t, "the rival to queue", func() bool { return len(server.Client().Keys(t.Context(), "job:~hf:places*").Val()) > 0 })
	start(t, server.Addr(), "revoke", "job").exits(0)
	rival.exits(0)
	c.expect("term 1 ended")
	c.send(ctrlZ)
	c.expect("Stopped")
	c.expect("prompt> ")
	start(t, server.Addr(), "revoke", "--force", "job").exits(0)
	c.send("fg\n")
	c.expect("ready2")

	c.send(ctrlZ)
	c.expect("resume within")
	c.expect("prompt> ")
	c.send("fg\n")
	c.expect("holdfast lead")
	c.send("one\n")
	c.expect("got-one")
	c.lastExitCodeIs("0")
}
