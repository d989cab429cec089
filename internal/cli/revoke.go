package cli

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/holdfast-go/holdfast"
)

// What revoke did, as its JSON says it.
const (
	didNothing = "none"
	didRevoke  = "revoked"
	didFree    = "freed"
)

type revocationJSON struct {
	Name    string       `json:"name"`
	Action  string       `json:"action"`
	Holders []holderJSON `json:"holders"`
}

type revokeCommand struct {
	connection
	force, foreign, json bool
}

func newRevoke() *cobra.Command {
	var c revokeCommand
	cmd := &cobra.Command{
		Use:   "revoke [flags] NAME",
		Short: "Take a lock from its holders",
		Long: `Make the holders' next renewal fail, which stops their work. The lock stays taken
until they release it or it expires, so the next holder cannot overlap them.

--force frees the lock now, while its holders may still be working.`,
		Example: `  holdfast revoke nightly
  holdfast revoke --force nightly            # its holder is known to be dead
  holdfast revoke --force --foreign nightly  # a SETNX client left it behind`,
		Args: operands("NAME"),
		RunE: action(func(cmd *cobra.Command, args []string) error { return c.run(cmd.Context(), args[0]) }),
	}
	cmd.Flags().BoolVar(&c.force, "force", false, "free the lock now, even if that overlaps its holders")
	cmd.Flags().BoolVar(&c.foreign, "foreign", false, "with --force, also delete a string key that holdfast did not write")
	cmd.Flags().BoolVar(&c.json, "json", false, "print JSON")
	c.register(cmd)
	return cmd
}

func (c *revokeCommand) run(ctx context.Context, name string) error {
	if c.foreign && !c.force {
		return usagef("--foreign needs --force")
	}
	locks, err := c.open(ctx, name)
	if err != nil {
		return err
	}
	defer locks.Close()

	holders, err := locks.RevokeHolders(ctx, name, holdfast.Revocation{Force: c.force, SpareForeign: !c.foreign})
	did := didNothing
	switch {
	case errors.Is(err, holdfast.ErrLocked):
		return exitWith(exitHeld, fmt.Errorf("holdfast did not write the key of %q, so it was left alone", name),
			"It may be somebody's data. If it is a stale lock, --force --foreign deletes it.")
	case err != nil:
		return err
	case len(holders) == 0:
	case c.force:
		did = didFree
	case !holders[0].Cooling:
		did = didRevoke
	}
	if c.json {
		return printJSON(revocationJSON{Name: name, Action: did, Holders: asJSON(holdfast.Status{Holders: holders}).Holders})
	}
	if len(holders) == 0 {
		fmt.Printf("%q is free: nothing to do\n", name)
	}
	for _, holder := range holders {
		fmt.Println(escape(revocationText(did, name, holder)))
	}
	return nil
}

func revocationText(did, name string, h holdfast.Holder) string {
	switch {
	case did == didNothing:
		return fmt.Sprintf("%q has been released, and its minimum hold ends in %s: nothing to do without --force", name, leftText(h))
	case did == didRevoke:
		return fmt.Sprintf("revoked %q from %s; it passes on when that holder lets go, or in %s", name, h.Owner, leftText(h))
	case h.Foreign:
		return fmt.Sprintf("freed %q by deleting a key that holdfast did not write", name)
	case h.Cooling:
		return fmt.Sprintf("freed %q from the minimum hold of %s", name, h.Owner)
	}
	return fmt.Sprintf("freed %q from %s, who may work on until its next renewal", name, h.Owner)
}
