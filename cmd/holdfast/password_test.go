//go:build unix

package main

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/holdfast-go/holdfast/internal/testenv"
)

func TestOnceSuccessOutlastsAPasswordThatIsChangedInTwoSteps(t *testing.T) {
	t.Parallel()
	server := testenv.NewServer(t)
	admin, file := server.Client(), filepath.Join(t.TempDir(), "password")
	require := func(password string) {
		if err := admin.Do(t.Context(), "acl", "setuser", "app", "reset", "on", ">"+password, "~*", "&*", "+@all").Err(); err != nil {
			t.Fatal(err)
		}
	}
	write := func(password string) {
		if err := os.WriteFile(file, []byte(password), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	require("old")
	write("old")
	proxy := testenv.NewProxy(t, server.Addr())
	once := func(text string) *program {
		return start(t, "redis://app@"+proxy.Addr(), "run", "--password-file", file, "--ttl", "1h", "--once", "1h", "job", "-c", text)
	}
	p := once(untilTold)
	p.expect("ready")

	require("new")
	proxy.Cut()
	p.askToEnd()
	refused := proxy.Record(testenv.Command("auth"))
	testenv.Eventually(t, "more refusals than one release meets", func() bool { return refused.Count() > 5 || p.hasEnded() })
	write("new")
	p.exits(0)
	if jobIsHeld(t, server) {
		t.Fatal("the lock was left")
	}
	once("exit 3").exits(0)
}

// stalledPipe returns a FIFO, and a function that waits until it is being read. Nothing is ever written.
func stalledPipe(t *testing.T) (path string, awaitReader func()) {
	path = filepath.Join(t.TempDir(), "pipe")
	if err := syscall.Mkfifo(path, 0o600); err != nil {
		t.Fatal(err)
	}
	return path, func() {
		testenv.Eventually(t, "the pipe to be opened", func() bool {
			writer, err := os.OpenFile(path, os.O_WRONLY|syscall.O_NONBLOCK, 0)
			if err == nil {
				t.Cleanup(func() { writer.Close() })
			}
			return err == nil
		})
	}
}

func TestSignalEndsTheWaitForAFileThatBlocks(t *testing.T) {
	t.Parallel()
	for _, args := range [][]string{{"run", "job", "true"}, {"lead", "job", "true"}, {"doctor"}} {
		for _, flag := range []string{"--password-file=", "--tls-ca="} {
			pipe, awaitReader := stalledPipe(t)
			p := start(t, nowhere, append([]string{args[0], flag + pipe}, args[1:]...)...)
			awaitReader()
			p.signal(syscall.SIGTERM)
			p.exits(143)
		}
	}
}

func TestLimitedWaitCoversAPasswordFileThatBlocks(t *testing.T) {
	t.Parallel()
	pipe, _ := stalledPipe(t)
	p := start(t, nowhere, "run", "-w", "0.1", "--password-file", pipe, "job", "true")
	p.exits(69)
	p.expect("while reading the password file")
}
