//go:build unix

package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/rogpeppe/go-internal/testscript"

	"github.com/holdfast-go/holdfast/internal/testenv"
)

// holdScript is on the scripts' PATH as "hold". "hold X" creates X.started, and
// runs until X.end exists.
const holdScript = `#!/bin/sh
: >"$1.started"
until [ -e "$1.end" ]; do sleep 0.05; done
`

func TestScripts(t *testing.T) {
	tools := t.TempDir()
	if err := os.WriteFile(filepath.Join(tools, "hold"), []byte(holdScript), 0o755); err != nil {
		t.Fatal(err)
	}
	t.Parallel()
	testscript.Run(t, testscript.Params{
		Dir: "testdata",
		Setup: func(env *testscript.Env) error {
			env.Setenv("PATH", tools+":"+env.Getenv("PATH"))
			env.Setenv("HOLDFAST_REDIS", nowhere)
			t := env.T().(testenv.T)
			env.Setenv("DOWN", testenv.UnusedAddr(t))
			env.Values[worldKey{}] = &world{t: t, servers: map[string]*testenv.Server{}}
			return nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			"exits":   exits,
			"await":   await,
			"capture": capture,
			"touch":   touch,
			"start":   startServers,
			"server":  controlServer,
			"redis":   sendToServer,
		},
	})
}

// world holds a script's servers, by the variables that hold their addresses.
type world struct {
	t       testenv.T
	servers map[string]*testenv.Server
}

type worldKey struct{}

func worldOf(ts *testscript.TestScript) *world { return ts.Value(worldKey{}).(*world) }

// exits CODE PROGRAM [ARG...] runs a program that must exit with CODE.
func exits(ts *testscript.TestScript, _ bool, args []string) {
	code := 0
	err := ts.Exec(args[1], args[2:]...)
	var failed *exec.ExitError
	if errors.As(err, &failed) {
		code = failed.ExitCode()
	} else {
		ts.Check(err)
	}
	if strconv.Itoa(code) != args[0] {
		ts.Fatalf("exit code %d, want %s", code, args[0])
	}
}

// await FILE waits until a file exists. await PATTERN PROGRAM [ARG...] runs a
// program until its stdout matches.
func await(ts *testscript.TestScript, _ bool, args []string) {
	testenv.Eventually(worldOf(ts).t, strings.Join(args, " "), func() bool {
		if len(args) == 1 {
			_, err := os.Stat(ts.MkAbs(args[0]))
			return err == nil
		}
		time.Sleep(20 * time.Millisecond) // each try costs a process
		return ts.Exec(args[1], args[2:]...) == nil && regexp.MustCompile("(?m)"+args[0]).MatchString(ts.ReadFile("stdout"))
	})
}

// capture VAR sets a variable to the last stdout, newline and all.
func capture(ts *testscript.TestScript, _ bool, args []string) {
	ts.Setenv(args[0], ts.ReadFile("stdout"))
}

// touch FILE... creates empty files.
func touch(ts *testscript.TestScript, _ bool, args []string) {
	for _, file := range args {
		ts.Check(os.WriteFile(ts.MkAbs(file), nil, 0o644))
	}
}

// start KIND VAR [CONFIG...] starts servers, and puts an address in VAR. More
// go in VAR1, VAR2 and so on.
func startServers(ts *testscript.TestScript, _ bool, args []string) {
	w, kind, name, config := worldOf(ts), args[0], args[1], args[2:]
	add := func(name string, server *testenv.Server) {
		w.servers[name] = server
		ts.Setenv(name, server.Addr())
	}
	switch kind {
	case "server":
		add(name, testenv.NewServer(w.t, config...))
	case "unix":
		add(name, testenv.NewUnixServer(w.t, config...))
	case "password":
		add(name, testenv.NewPasswordServer(w.t, config[0]))
	case "replica":
		add(name, w.servers[config[0]].NewReplica())
	case "slow": // a link to a server, with a round trip of 100 ms
		proxy := testenv.NewProxy(w.t, ts.Getenv(config[0]))
		proxy.Delay(50 * time.Millisecond)
		ts.Setenv(name, proxy.Addr())
	case "tls":
		server, files := testenv.NewTLSServer(w.t)
		add(name, server)
		ts.Setenv("CA", files.CA)
		ts.Setenv("CERT", files.Cert)
		ts.Setenv("KEY", files.Key)
	case "cluster":
		for i, node := range testenv.NewCluster(w.t).Nodes {
			add(name+strconv.Itoa(i+1), node)
		}
	default:
		ts.Fatalf("unknown kind %q", kind)
	}
}

// server kill|restart|age|freeze|thaw VAR [PREFIX]
func controlServer(ts *testscript.TestScript, _ bool, args []string) {
	server := worldOf(ts).servers[args[1]]
	age := func() { server.Age(strings.Join(args[2:], "")) }
	map[string]func(){"kill": server.Kill, "restart": server.Restart, "age": age, "freeze": server.Freeze, "thaw": server.Thaw}[args[0]]()
}

// redis VAR COMMAND [ARG...] prints a server's reply.
func sendToServer(ts *testscript.TestScript, _ bool, args []string) {
	var command []any
	for _, arg := range args[1:] {
		command = append(command, arg)
	}
	reply, err := worldOf(ts).servers[args[0]].Client().Do(context.Background(), command...).Result()
	if !errors.Is(err, redis.Nil) {
		ts.Check(err)
	}
	fmt.Fprintln(ts.Stdout(), reply)
}
