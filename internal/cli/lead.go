package cli

import (
	"github.com/spf13/cobra"

	"github.com/holdfast-go/holdfast"
	"github.com/holdfast-go/holdfast/internal/process"
)

type leadCommand struct {
	holding
	supervising
}

func newLead() *cobra.Command {
	c := &leadCommand{holding: holding{ttl: duration(defaultTTL)}}
	cmd := &cobra.Command{
		Use:   "lead [flags] NAME [--] COMMAND [ARG...]",
		Short: "Run a daemon on one host, with the others standing by",
		Long: `Wait for the lock, through any outage, and run the command while holding it. If
the lock is lost, stop the command as 'holdfast run' does, wait again, and start
it again. Each term, from a start of the command to its end, is logged on stderr.

HUP, USR1 and USR2 go to the command, and are ignored while there is none.
After INT, TERM or QUIT the command is not started again.

The exit code is the command's if that ends while leading, or: 64 bad usage,
69 the server refuses, 126 cannot run, 127 not found, 128+N signal N.`,
		Example: `  holdfast lead scheduler ./scheduler --port 8080    # on every host
  holdfast lead --ttl 10 --stop-timeout 30 --history 30d mailer ./mailer`,
		Args: c.parse,
		RunE: action(c.run),
	}
	c.registerSupervising(cmd)
	c.registerHolding(cmd, renewedTTLUsage)
	c.register(cmd)
	return cmd
}

func (c *leadCommand) run(cmd *cobra.Command, _ []string) error {
	ctx := endOn(cmd, process.NotifyStopping())
	j, err := c.newJob(c.ttl)
	if err != nil {
		return err
	}
	j.Signals, j.Reloads = process.NotifyStopping(), true

	s := &standby{name: c.name, job: j, verbose: c.verbose}
	opts := c.options(holdfast.WithGrace(j.Grace), holdfast.WithObserver(j.observe), holdfast.WithObserver(s.observe))
	b, err := c.prepare(c.name, opts...)
	if err != nil {
		return err
	}
	if err := s.awaitServer(ctx, b); err != nil {
		return err
	}
	locks, err := b.newClient(opts...)
	if err != nil {
		return err
	}
	defer locks.Close()
	j.rdb = b.clients[0]
	return s.campaign(ctx, locks)
}
