package cli

import (
	"time"

	"github.com/spf13/cobra"

	"github.com/holdfast-go/holdfast"
	"github.com/holdfast-go/holdfast/internal/display"
)

func newRenew() *cobra.Command {
	var (
		c        connection
		replicas int
	)
	cmd := &cobra.Command{
		Use:   "renew [flags] NAME TOKEN",
		Short: "Give a lock its full TTL again",
		Long: `Extend a lock from 'holdfast acquire' to the TTL that it was acquired with,
counted from now. The exit code is 75 if the token is no longer the holder's.
While the server is recovering, it keeps the lock from expiring, and waits.`,
		Example: `  holdfast renew deploy "$token" || exit`,
		Args:    operands("NAME", "TOKEN"),
		RunE: lockingAction(func(cmd *cobra.Command, args []string) error {
			_, locks, err := c.open(cmd.Context(), args[0], holdfast.WithAutoRenew(false), holdfast.WithReplicas(replicas))
			if err != nil {
				return err
			}
			defer locks.Close()
			lease, err := locks.Resume(cmd.Context(), args[0], args[1])
			if err == nil && c.verbose {
				display.Notef("renewed %q for %v", args[0], display.Rounded(time.Until(lease.Expiry())))
			}
			return err
		}),
	}
	registerReplicas(cmd, &replicas)
	c.registerVerbose(cmd)
	c.register(cmd)
	return cmd
}
