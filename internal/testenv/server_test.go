package testenv_test

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/holdfast-go/holdfast/internal/testenv"
)

func ok(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantValue(t *testing.T, rdb redis.Cmdable, key, want string) {
	t.Helper()
	if got, err := rdb.Get(t.Context(), key).Result(); got != want {
		t.Fatalf("%s is %q (%v), want %q", key, got, err, want)
	}
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Fatalf("got error %v, want one with %q", err, text)
	}
}

// bare returns a client that never resends.
func bare(t *testing.T, options *redis.Options) *redis.Client {
	options.MaxRetries, options.DialerRetries = -1, 1
	rdb := redis.NewClient(options)
	t.Cleanup(func() { rdb.Close() })
	return rdb
}

func TestRestartKeepsDataOnlyWithAppendOnly(t *testing.T) {
	t.Parallel()
	for appendOnly, want := range map[string]string{"no": "", "yes": "v"} {
		server := testenv.NewServer(t, "--appendonly", appendOnly, "--appendfsync", "always")
		rdb := server.Client()
		ok(t, rdb.Set(t.Context(), "k", "v", 0).Err())
		server.Restart()
		ok(t, rdb.Ping(t.Context()).Err())
		wantValue(t, rdb, "k", want)
	}
}

func TestFrozenServerAnswersOnlyAfterThaw(t *testing.T) {
	t.Parallel()
	server := testenv.NewServer(t)
	server.Freeze()
	wantError(t, bare(t, &redis.Options{Addr: server.Addr(), ReadTimeout: 100 * time.Millisecond}).Ping(t.Context()).Err(), "timeout")
	server.Thaw()
	ok(t, server.Client().Ping(t.Context()).Err())
}

func TestGuardedServersAdmitOnlyTheirOwnClients(t *testing.T) {
	t.Parallel()
	tlsServer, _ := testenv.NewTLSServer(t)
	for _, server := range []*testenv.Server{tlsServer, testenv.NewPasswordServer(t, "secret"), testenv.NewUnixServer(t)} {
		ok(t, server.Client().Ping(t.Context()).Err())
		if bare(t, &redis.Options{Network: "tcp", Addr: server.Addr()}).Ping(t.Context()).Err() == nil {
			t.Errorf("%s admitted a plain TCP client", server.Addr())
		}
	}
}

func TestPromotedReplicaHasConfirmedWrites(t *testing.T) {
	t.Parallel()
	primary := testenv.NewPasswordServer(t, "secret")
	replica := primary.NewReplica()
	setReplicated(t, primary, "k")
	primary.Kill()
	replica.Promote()
	ok(t, replica.Client().Append(t.Context(), "k", "2").Err())
	wantValue(t, replica.Client(), "k", "v2")
}

func setReplicated(t *testing.T, primary *testenv.Server, key string) {
	t.Helper()
	conn := primary.Client().Conn()
	defer conn.Close()
	ok(t, conn.Set(t.Context(), key, "v", 0).Err())
	if n, err := conn.Wait(t.Context(), 1, time.Minute).Result(); n != 1 {
		t.Fatalf("%d replicas have the write: %v", n, err)
	}
}

func TestServerDiesWithItsProcess(t *testing.T) {
	t.Parallel()
	const childVariable = "TESTENV_CHILD"
	if os.Getenv(childVariable) != "" {
		fmt.Println(testenv.NewServer(new(testenv.Scope)).Addr())
		_, _ = io.Copy(io.Discard, os.Stdin)
		return
	}
	child := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
	child.Env = append(os.Environ(), childVariable+"=1")
	_, err := child.StdinPipe()
	ok(t, err)
	stdout, err := child.StdoutPipe()
	ok(t, err)
	ok(t, child.Start())
	addr, err := bufio.NewReader(stdout).ReadString('\n')
	ok(t, err)
	conn, err := net.Dial("tcp", strings.TrimSpace(addr))
	ok(t, err)
	defer conn.Close()

	ok(t, child.Process.Kill())
	_ = child.Wait()
	ok(t, conn.SetReadDeadline(time.Now().Add(time.Minute)))
	if _, err := conn.Read(make([]byte, 1)); os.IsTimeout(err) {
		t.Fatal("the server outlived the process that started it")
	}
}
