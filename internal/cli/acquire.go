package cli

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/holdfast-go/holdfast"
	"github.com/holdfast-go/holdfast/internal/retry"
)

type acquireCommand struct{ acquiring }

func newAcquire() *cobra.Command {
	c := acquireCommand{acquiring{leavesHeld: true}}
	cmd := &cobra.Command{
		Use:   "acquire --ttl DURATION [flags] NAME",
		Short: "Take a lock for a fixed time, and print its token",
		Long: `Wait for the lock, print its token, and exit. The lock is held until
'holdfast release', or until its TTL runs out. Nothing renews it and nothing
stops your work when it ends, so prefer 'holdfast run' where one command will do.

` + windowHelp,
		Example: `  token=$(holdfast acquire --ttl 10m deploy) || exit
  ./deploy.sh
  holdfast release deploy "$token"
  token=$(holdfast acquire --ttl 30m --limit 2 reboot)    # two hosts at a time`,
		Args: operands("NAME"),
		RunE: lockingAction(c.run),
	}
	c.registerTaking(cmd, "how long to hold the lock (required)")
	c.register(cmd)
	return cmd
}

func (c *acquireCommand) run(cmd *cobra.Command, args []string) error {
	if !cmd.Flags().Changed("ttl") {
		return misuse(cmd, errors.New("--ttl is required: nothing renews this lock, so say how long the work may take"))
	}
	contender, err := c.contend(cmd, args, holdfast.WithAutoRenew(false))
	if err != nil {
		return err
	}
	defer contender.close()

	var lease *holdfast.Lease
	if err := contender.take(func(opts ...holdfast.Option) (err error) {
		lease, err = contender.locks.Acquire(contender.ctx, args[0], opts...)
		return err
	}); err != nil {
		return err
	}
	token := lease.Detach()
	// If nobody gets the token, nobody else can release the lock.
	if err := printToken(contender.ctx, token); err != nil {
		return errors.Join(err, contender.locks.Release(contender.ctx, args[0], token))
	}
	return nil
}

// tokenPatience is how long stdout has to take the token.
const tokenPatience = 5 * time.Second

func printToken(ctx context.Context, token string) error {
	ctx, cancel := context.WithTimeout(ctx, tokenPatience)
	defer cancel()
	_, err := retry.Interruptibly(ctx, func() (int, error) { return fmt.Println(token) })
	if errors.Is(err, context.DeadlineExceeded) {
		return fmt.Errorf("stdout did not take the token within %v, so the lock was released", tokenPatience)
	}
	return err
}
