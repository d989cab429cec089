package cli

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"os/signal"

	"github.com/spf13/cobra"

	"github.com/holdfast-go/holdfast/internal/connect"
	"github.com/holdfast-go/holdfast/internal/demo"
	"github.com/holdfast-go/holdfast/internal/display"
	"github.com/holdfast-go/holdfast/internal/embedded"
	"github.com/holdfast-go/holdfast/internal/process"
)

const (
	// demoPrefix is a hash tag too, so that a cluster keeps the demo on one node.
	demoPrefix = "{holdfast-demo}:"

	demoWorker = "demo-worker"
	// demoConnection is the variable that tells a worker where the server is.
	// Arguments would show the password to ps.
	demoConnection = "HOLDFAST_DEMO_CONNECTION"
)

func newDemo() *cobra.Command {
	var c connection
	cmd := &cobra.Command{
		Use:   "demo [flags]",
		Short: "Watch the lock at work; needs no server",
		Long: `Show, with real worker processes: updates lost without a lock, none lost with it,
a killed holder replaced, a paused holder's late write refused by its fence, and
a holder that carries on when its server is flushed (always an embedded one).
The exit code is 70 if a promise is broken.

The demo starts a server of its own unless --redis names one; it ignores
$HOLDFAST_REDIS and $REDIS_URL. Its keys start with ` + demoPrefix + ` and all expire.`,
		Example: `  holdfast demo
  holdfast demo --redis localhost:6379`,
		Args: operands(),
		RunE: action(func(cmd *cobra.Command, _ []string) error { return runDemo(catchSignals(cmd), c) }),
	}
	c.registerServer(cmd)
	c.recovery.given = true // off, so that a new server holds up no scene; the one with a flush has its own
	cmd.Flags().Lookup("redis").Usage = "use the server at this `URL` or HOST[:PORT]"
	return cmd
}

func runDemo(ctx context.Context, c connection) error {
	kind := "Redis"
	if len(c.Addresses) == 0 {
		if c.Sentinel+c.CA+c.Cert != "" || c.PasswordFile.Given {
			return usagef("--sentinel, --password-file and the --tls flags need --redis")
		}
		os.Unsetenv(connect.PasswordFileVariable) // it is another server's
		server, err := embedded.Start("127.0.0.1:0")
		if err != nil {
			return err
		}
		defer server.Close()
		c.Addresses, kind = []string{server.Addr()}, "an embedded server"
	}
	c.Prefix += demoPrefix
	b, err := c.prepare(ctx, "")
	if err != nil {
		return err
	}
	if err := b.Probe(ctx); err != nil {
		return err
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}
	settings, err := json.Marshal(c.Config)
	if err != nil {
		return err
	}
	// A worker that the demo has paused would stay so for ever, if a stalled or closed stdout took the demo down.
	process.SurviveWrites()
	out := display.NewOutlet(os.Stdout)
	defer out.Flush()
	fmt.Fprintf(out, "Using %s at %s.\n", kind, display.Escape(b.Labels[0]))
	return demo.Run(ctx, out, b.Clients[0], c.Prefix, func(ctx context.Context) *exec.Cmd {
		worker := exec.CommandContext(ctx, self, demoWorker)
		worker.Env = append(os.Environ(), demoConnection+"="+string(settings))
		return worker
	})
}

func newDemoWorker() *cobra.Command {
	return &cobra.Command{
		Use:    demoWorker,
		Hidden: true,
		Args:   operands(),
		RunE: action(func(cmd *cobra.Command, _ []string) error {
			var c connection
			if err := json.Unmarshal([]byte(os.Getenv(demoConnection)), &c.Config); err != nil {
				return usagef("only 'holdfast demo' starts its workers")
			}
			c.recovery.given = true
			signal.Ignore(os.Interrupt) // Ctrl-C is for the demo, which then ends its workers
			b, locks, err := c.open(cmd.Context(), "")
			if err != nil {
				return err
			}
			defer locks.Close()
			return demo.Work(cmd.Context(), os.Stdin, os.Stdout, b.Clients[0], locks)
		}),
	}
}
