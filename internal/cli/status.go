package cli

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/holdfast-go/holdfast"
	"github.com/holdfast-go/holdfast/internal/display"
	"github.com/holdfast-go/holdfast/internal/process"
	"github.com/holdfast-go/holdfast/internal/retry"
)

type statusCommand struct {
	connection
	watch, json bool
	recovering  bool // as the last status that was printed said
}

func newStatus() *cobra.Command {
	var c statusCommand
	cmd := &cobra.Command{
		Use:   "status [flags] NAME",
		Short: "Show who holds a lock and who waits for it",
		Long: `Show who holds a lock, for how long it has held it, how long it has left unless
it is renewed, and who waits for it, in order. It also shows the last success
of 'run --once', for as long as that makes others skip the command.

The exit code is 0 whether it is held or free.`,
		Example: `  holdfast status nightly
  holdfast status --watch leader
  holdfast status --json nightly | jq .held`,
		Args: operands("NAME"),
		RunE: action(func(cmd *cobra.Command, args []string) error { return c.run(cmd.Context(), args[0]) }),
	}
	cmd.Flags().BoolVar(&c.watch, "watch", false, "print again whenever the holders change, or a recovery window begins or ends")
	cmd.Flags().BoolVar(&c.json, "json", false, "print JSON, one line for each status")
	c.register(cmd)
	return cmd
}

func (c *statusCommand) run(ctx context.Context, name string) error {
	_, locks, err := c.open(ctx, name)
	if err != nil {
		return err
	}
	defer locks.Close()

	if c.watch {
		process.ReapOrphans()
		return c.follow(ctx, locks, name)
	}
	status, err := locks.Status(ctx, name)
	if err != nil {
		return err
	}
	if len(status.Holders) == 0 {
		noteIfPattern(name, "holdfast list")
	}
	return c.print(status)
}

// follow outlasts an outage, but not a refusal.
func (c *statusCommand) follow(ctx context.Context, locks *holdfast.Client, name string) error {
	for status, err := range locks.Watch(ctx, name) {
		if err == nil {
			err = c.print(status)
		}
		if retry.MayPass(err, false) {
			display.Notef("%v; still watching", err)
		} else if err != nil {
			return err
		}
	}
	return nil
}

func (c *statusCommand) print(status holdfast.Status) error {
	if c.json {
		return display.PrintJSON(display.AsJSON(status))
	}
	if c.watch {
		fmt.Printf("\n%s\n", time.Now().Format(time.DateTime))
	}
	if status.Recovering > 0 {
		fmt.Printf("%s; a holder may be missing here\n", display.RecoveringText(status.Recovering))
	} else if c.recovering {
		fmt.Println("the recovery window has ended")
	}
	c.recovering = status.Recovering > 0
	if err := display.PrintLock(status); err != nil || status.LastSuccess.IsZero() {
		return err
	}
	_, err := fmt.Printf("the last successful --once run began at %s\n", display.TimeText(status.LastSuccess))
	return err
}
