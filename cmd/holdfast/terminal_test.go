//go:build unix

package main

import (
	"io"
	"os"
	"strings"
	"testing"

	"github.com/creack/pty"

	"github.com/holdfast-go/holdfast/internal/testenv"
)

const (
	ctrlC = "\x03"
	ctrlZ = "\x1a"
)

// console is a program on a pseudo-terminal, which echoes what is typed. So
// that an echo never passes for output, commands print sums such as $((1+1)).
type console struct {
	*program
	keyboard *os.File
}

func startOnTerminal(t *testing.T, addr, name string, args ...string) console {
	t.Helper()
	keyboard, tty, err := pty.Open()
	if err != nil {
		t.Fatal(err)
	}
	defer tty.Close()
	p := prepare(t, addr, name, args...)
	p.Env = append(p.Env, "PS1=prompt> ", "TERM=dumb", "HISTFILE=", "LC_ALL=C")
	p.Stdin, p.Stdout, p.Stderr = tty, tty, tty
	p.SysProcAttr.Setctty = true
	p.start()
	t.Cleanup(func() { keyboard.Close() })
	go io.Copy(&p.output, keyboard) //nolint:errcheck // a closed terminal is an error
	return console{p, keyboard}
}

func startShell(t *testing.T, server *testenv.Server) console {
	t.Helper()
	c := startOnTerminal(t, server.Addr(), "bash", "--norc", "--noediting", "-i")
	c.expect("prompt> ")
	return c
}

func (c console) send(keys string) {
	c.t.Helper()
	if _, err := c.keyboard.WriteString(keys); err != nil {
		c.t.Fatal(err)
	}
}

func (c console) lastExitCodeIs(want string) {
	c.t.Helper()
	c.expect("prompt> ")
	c.send("echo code=$?\n")
	if code := c.expect(`code=(\d+)\s`); code != want {
		c.t.Fatalf("exit code %s, want %s", code, want)
	}
	c.expect("prompt> ")
}

// asks prints "ready2", reads a line and prints it back.
const asks = `-c 'echo ready$((1+1)); read answer </dev/tty; echo "got-$answer"'`

// Whether holdfast hands the terminal over at once, or keeps it until asked.
var redirections = map[string]string{"interactive": "", "stdin redirected": " </dev/null"}

func TestCommandReadsTheTerminalAndGivesItBack(t *testing.T) {
	t.Parallel()
	server := testenv.NewServer(t)
	for _, redirection := range redirections {
		// A script, unlike an interactive shell, does not take the terminal back itself.
		c := startOnTerminal(t, server.Addr(), "sh", "-c", "holdfast run job "+asks+redirection+`; read more; echo "then-$more"`)
		c.expect("ready2")
		c.send("one\n")
		c.expect("got-one")
		c.send("two\n")
		c.expect("then-two")
		c.exits(0)
	}
}

func TestInteractiveCommandStartsInTheForeground(t *testing.T) {
	t.Parallel()
	c := startShell(t, testenv.NewServer(t))
	c.send("holdfast run job -c 'echo groups=$(ps -o pgid= -o tpgid= -p $$)'\n")
	if groups := strings.Fields(c.expect(`groups= *(\d+ \d+)\s`)); groups[0] != groups[1] {
		t.Fatalf("the command's group is %s, and the terminal's %s", groups[0], groups[1])
	}
}

func TestPagerInAPipelineKeepsTheTerminal(t *testing.T) {
	t.Parallel()
	c := startShell(t, testenv.NewServer(t))
	c.send(`holdfast run job -c 'echo go; until [ -e end ]; do sleep 0.05; done' | { read go; echo ready$((1+1)); read key </dev/tty; echo "got-$key"; : >end; }` + "\n")
	c.expect("ready2")
	c.send("q\n")
	c.expect("got-q")
	c.lastExitCodeIs("0")
}

func TestCtrlCEndsTheCommandAndTheScriptAroundIt(t *testing.T) {
	t.Parallel()
	server := testenv.NewServer(t)
	c := startShell(t, server)
	for name, redirection := range redirections {
		c.send(`bash -c 'holdfast run job -c "echo ready$((1+1)); exec sleep 90"` + redirection + "; touch went-on'\n")
		c.expect("ready2")
		c.send(ctrlC)
		c.lastExitCodeIs("130")
		if jobIsHeld(t, server) || c.created("went-on") {
			t.Fatalf("%s: still held: %v, the script went on: %v", name, jobIsHeld(t, server), c.created("went-on"))
		}
	}
}

func TestCtrlCEndsTheWaitForLeftovers(t *testing.T) {
	t.Parallel()
	// The leftover speaks once holdfast has the terminal back.
	c := startOnTerminal(t, testenv.NewServer(t).Addr(), "holdfast", "run", "--leftovers", "wait", "job", "-c",
		`sh -c 'while [ $(ps -o tpgid= -p $$) = $0 ]; do sleep 0.02; done; echo ready; exec sleep 90' $$ &`)
	c.expect("ready")
	c.send(ctrlC)
	c.expect("they were stopped")
	c.exits(0)
}

func TestCtrlZSuspendsAndFgResumes(t *testing.T) {
	t.Parallel()
	c := startShell(t, testenv.NewServer(t))
	for _, redirection := range redirections {
		c.send(`holdfast run --ttl 1h job -c 'echo ready$((1+1)); exec sed -n "s/^/got-/p;q" /dev/tty'` + redirection + "\n")
		c.expect("ready2")
		c.send(ctrlZ)
		c.expect("resume within")
		c.expect("Stopped")
		c.expect("prompt> ")
		c.send("fg\n")
		c.expect("holdfast run")
		c.send("one\n")
		c.expect("got-one")
		c.lastExitCodeIs("0")
	}
}

func TestCtrlZReachesACommandThatNeverHadTheTerminal(t *testing.T) {
	t.Parallel()
	c := startShell(t, testenv.NewServer(t))
	c.send("holdfast run --ttl 1h job -c 'echo pid=$$; exec sleep 90' </dev/null\n")
	pid := c.expect(`pid=(\d+)\s`)
	c.send(ctrlZ)
	c.expect("Stopped")
	c.send("echo state=$(ps -o stat= -p " + pid + ")\n")
	if state := c.expect(`state=([A-Z])`); state != "T" {
		t.Fatalf("the command's state is %s, want T for stopped", state)
	}
}

func TestCommandSuspendedPastItsLeaseIsKilled(t *testing.T) {
	t.Parallel()
	server := testenv.NewServer(t)
	c := startShell(t, server)
	c.send("holdfast run --ttl 2 job " + asks + "\n")
	c.expect("ready2")
	c.send(ctrlZ)
	c.expect("Stopped")
	c.expect("prompt> ")
	start(t, server.Addr(), "run", "job", "true").exits(0)
	c.send("fg\n")
	c.lastExitCodeIs("75")
}

func TestCtrlZDoesNothingWithoutAShellToResume(t *testing.T) {
	t.Parallel()
	c := startOnTerminal(t, testenv.NewServer(t).Addr(), "sh", "-c", "exec holdfast run job "+asks)
	c.expect("ready2")
	c.send(ctrlZ)
	c.expect(`\^Z`)
	c.send("one\n")
	c.expect("got-one")
	c.exits(0)
}

func TestBackgroundRunStopsForTheTerminalUntilFg(t *testing.T) {
	t.Parallel()
	c := startShell(t, testenv.NewServer(t))
	c.send("set -b; holdfast run --ttl 1h job " + asks + " &\n")
	c.expect("Stopped")
	c.send("fg\none\n")
	c.expect("got-one")
}

func TestKilledCommandsTerminalModesAreRestored(t *testing.T) {
	t.Parallel()
	c := startOnTerminal(t, testenv.NewServer(t).Addr(), "sh", "-c", `holdfast run job -c 'stty -echo; kill -9 $$'; stty -a`)
	if echo := c.expect(`\s(-?echo)\s`); echo != "echo" {
		t.Fatal("the terminal no longer echoes")
	}
}

func TestWaiterAtATerminalSeesTheHolderAndTheTime(t *testing.T) {
	t.Parallel()
	server := testenv.NewServer(t)
	start(t, server.Addr(), "acquire", "--ttl", "1h", "--owner", "web-2\x1b[2J", "job").exits(0)
	c := startOnTerminal(t, server.Addr(), "holdfast", "run", "job", "echo", "ran")
	c.expect(`waiting [1-9]\d*s for "job", held by web-2\\x1b\[2J`)
	start(t, server.Addr(), "revoke", "--force", "job").exits(0)
	c.expect(`\r +\rran`)
	c.exits(0)
}

func TestListShowsProgressAtATerminal(t *testing.T) {
	t.Parallel()
	server := testenv.NewServer(t)
	start(t, server.Addr(), "acquire", "--ttl", "1h", "job").exits(0)
	proxy := testenv.NewProxy(t, server.Addr())
	scanning := proxy.HoldReplies(testenv.Command("scan"))
	c := startOnTerminal(t, proxy.Addr(), "holdfast", "list")
	c.expect(`scanning \d+ keys for \d+s, 0 found so far`)
	scanning.Lift()
	c.expect(`\r +\rSTATE .*\n.* job\r\n`)
	c.exits(0)
}

func TestWaiterAtATerminalSeesThatTheServerIsRecovering(t *testing.T) {
	t.Parallel()
	server := testenv.NewServer(t)
	server.Restart()
	c := startOnTerminal(t, server.Addr(), "holdfast", "run", "--recovery", "1h", "job", "true")
	c.expect(`for "job": the server is recovering, and grants nothing for (59m|1h)`)
}

func TestWaiterForSeveralNamesSeesWhichOneItWaitsFor(t *testing.T) {
	t.Parallel()
	server := testenv.NewServer(t)
	start(t, server.Addr(), "acquire", "--ttl", "1h", "--owner", "web-2", "b").exits(0)
	c := startOnTerminal(t, server.Addr(), "holdfast", "run", "a", "--and", "b", "echo", "ran")
	c.expect(`for "b", held by web-2`)
	start(t, server.Addr(), "revoke", "--force", "b").exits(0)
	c.expect(`\r +\rran`)
	c.exits(0)
}

func TestSkipIsAnnouncedAtATerminal(t *testing.T) {
	t.Parallel()
	addr := testenv.NewServer(t).Addr()
	start(t, addr, "run", "--once", "1h", "job", "true").exits(0)
	c := startOnTerminal(t, addr, "holdfast", "run", "--once", "1h", "job", "false")
	c.expect(`skipped: "job" has run already`)
	c.exits(0)
}

func TestHistoryOfAllShowsProgressAtATerminal(t *testing.T) {
	t.Parallel()
	server := testenv.NewServer(t)
	start(t, server.Addr(), "run", "--history", "1h", "job", "true").exits(0)
	proxy := testenv.NewProxy(t, server.Addr())
	reading := proxy.HoldReplies(testenv.Script)
	c := startOnTerminal(t, proxy.Addr(), "holdfast", "history", "--all")
	c.expect(`scanning \d+ keys for \d+s, 1 found so far`)
	reading.Wait()
	reading.Lift()
	c.expect(`\r +\rSTARTED .*\n.* job\r\n`)
	c.exits(0)
}
