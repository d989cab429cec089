package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/holdfast-go/holdfast"
	"github.com/holdfast-go/holdfast/internal/display"
)

// What revoke did, as its JSON says it.
const (
	didNothing = "none"
	didRevoke  = "revoked"
	didFree    = "freed"
)

type revocationJSON struct {
	Name    display.Text         `json:"name"`
	Action  string               `json:"action"`
	Holders []display.HolderJSON `json:"holders"`
}

type revokeCommand struct {
	connection
	which         holdfast.Revocation
	wait          duration
	foreign, json bool
}

func newRevoke() *cobra.Command {
	var c revokeCommand
	cmd := &cobra.Command{
		Use:   "revoke [flags] NAME",
		Short: "Take a lock from its holders",
		Long: `Tell the holders to stop their work. A holder that is at work keeps the lock
until it has stopped, however long that takes, so the next cannot overlap it.
Nothing watches a lock from 'holdfast acquire', so that stays taken until it is
released or expires.

A holder that hangs takes --force, which frees the lock now. The next holder
then works beside it, and only the fence keeps the old one's writes out.

--fence and --owner choose among the holders, as 'holdfast status' shows them.
The exit code is 1 if the lock is held and no holder matches, or if one is still
there after --wait. It is 69 while the server is recovering, since a holder may
then be missing from it.`,
		Example: `  holdfast revoke nightly
  holdfast revoke --wait 1m nightly          # and see that it has stopped
  holdfast revoke --owner web-2:913 encoders # one holder of several
  holdfast revoke --force nightly            # its holder is known to be dead
  holdfast revoke --force --foreign nightly  # a SETNX client left it behind`,
		Args: operands("NAME"),
		RunE: action(c.run),
	}
	cmd.Flags().Var(integer[int64]{&c.which.Fence, 1, math.MaxInt64}, "fence", "only the holder whose fence is `N`")
	cmd.Flags().StringVar(&c.which.Owner, "owner", "", "only the holders with exactly this `label`")
	cmd.Flags().VarP(&c.wait, "wait", "w", "wait at most this long for the holders to leave")
	cmd.Flags().BoolVar(&c.which.Force, "force", false, "free the lock now, at the risk of two holders at work")
	cmd.Flags().BoolVar(&c.foreign, "foreign", false, "with --force, also delete a string key that holdfast did not write")
	cmd.Flags().BoolVar(&c.json, "json", false, "print JSON")
	c.register(cmd)
	return cmd
}

func (c *revokeCommand) run(cmd *cobra.Command, args []string) error {
	ctx, name := cmd.Context(), args[0]
	switch {
	case c.foreign && !c.which.Force:
		return usagef("--foreign needs --force")
	case c.which.Owner == "" && cmd.Flags().Changed("owner"): // as from a variable that is not set
		return usagef("--owner is empty: leave it out to revoke every holder")
	}
	_, locks, err := c.open(ctx, name)
	if err != nil {
		return err
	}
	defer locks.Close()

	c.which.SpareForeign = !c.foreign
	holders, err := locks.RevokeHolders(ctx, name, c.which)
	var missed error // a holder may have been
	did := didNothing
	if errors.Is(err, holdfast.ErrRecovering) {
		missed = missedHolders(name, len(holders), windowLeft(err))
		if len(holders) == 0 {
			return missed
		}
		err = nil
	}
	switch {
	case errors.Is(err, holdfast.ErrLocked):
		return exitWith(exitHeld, fmt.Errorf("holdfast did not write the key of %q, so it was left alone", name),
			"It may be somebody's data. If it is a stale lock, --force --foreign deletes it.")
	case err != nil:
		return err
	case len(holders) == 0:
		if err := c.checkNoneSpared(ctx, locks, name); err != nil {
			return err
		}
	case c.which.Force:
		did = didFree
	case !holders[0].Cooling:
		did = didRevoke
	}
	if err := c.report(name, did, holders); err != nil || missed != nil {
		return cmp.Or(err, missed)
	}
	if did == didRevoke && cmd.Flags().Changed("wait") {
		return c.awaitLeaving(ctx, locks, name, holders)
	}
	return nil
}

func (c *revokeCommand) report(name, did string, holders []holdfast.Holder) error {
	if c.json {
		return display.PrintJSON(revocationJSON{Name: display.Text(name), Action: did, Holders: display.AsJSON(holdfast.Status{Holders: holders}).Holders})
	}
	if len(holders) == 0 {
		fmt.Printf("%q is free: nothing to do\n", name)
		display.Notef("no lock is at the key %q: if its holder has a prefix or a suffix, give the same --prefix or --suffix", c.LockKey(name))
		noteIfPattern(name, "holdfast list")
	}
	for _, holder := range holders {
		fmt.Println(display.Escape(revocationText(did, name, holder)))
	}
	// Most holders let go by themselves, and --force would only overlap them. Nothing that is stored tells them from
	// one that will not, except that the other is still there after an earlier revocation.
	if did == didRevoke && slices.ContainsFunc(holders, func(h holdfast.Holder) bool { return h.Revoked }) {
		fmt.Println("It was revoked before. " + forceAdvice)
	}
	return nil
}

const forceAdvice = "If its holder hangs, or is a 'holdfast acquire', --force frees it; work that still goes on then overlaps the next holder's."

// awaitLeaving knows the holders by their fences, so that it does not wait for a successor.
func (c *revokeCommand) awaitLeaving(ctx context.Context, locks *holdfast.Client, name string, revoked []holdfast.Holder) error {
	isRevoked := map[int64]bool{}
	for _, h := range revoked {
		isRevoked[h.Fence] = true
	}
	patience := patience{began: time.Now(), limited: true, limit: time.Duration(c.wait)}
	asking, cancel := patience.bound(ctx, maxOverrun)
	defer cancel()
	look := func() error {
		status, err := locks.Status(asking, name)
		if err != nil {
			return err
		}
		staying := slices.DeleteFunc(status.Holders, func(h holdfast.Holder) bool { return !isRevoked[h.Fence] || h.Cooling })
		switch {
		case len(staying) > 0:
			return exitWith(exitHeld, fmt.Errorf("after %v, %q is still held by %s", &c.wait, name, display.HoldersText(staying)), forceAdvice)
		case status.Recovering > 0:
			return exitWith(exitUnavailable, fmt.Errorf("cannot tell whether the holders of %q have left: %s", name, display.RecoveringText(status.Recovering)), "")
		}
		return nil
	}
	mayPass := func(err error) bool { return !errors.Is(err, holdfast.ErrRejected) }
	return patience.persist(ctx, look, mayPass, func(error) {})
}

func missedHolders(name string, found int, left time.Duration) error {
	did := "nothing was done to"
	if found > 0 {
		did = "there may be more holders of"
	}
	return exitWith(exitUnavailable, fmt.Errorf("%s %q: %s", did, name, display.RecoveringText(left)),
		"A holder that the server has lost may yet put its lock back. Revoke again after that time.")
}

// checkNoneSpared tells a free lock from one whose holders do not match.
func (c *revokeCommand) checkNoneSpared(ctx context.Context, locks *holdfast.Client, name string) error {
	if c.which.Fence == 0 && c.which.Owner == "" {
		return nil
	}
	status, err := locks.Status(ctx, name)
	if err != nil || len(status.Holders) == 0 {
		return err
	}
	return exitWith(exitHeld, fmt.Errorf("no holder of %q matches, so nothing was revoked: it is held by %s", name, display.HoldersText(status.Holders)),
		"'holdfast status' shows the fence and the owner of each holder.")
}

func revocationText(did, name string, h holdfast.Holder) string {
	switch {
	case did == didNothing:
		return fmt.Sprintf("%q has been released, and its minimum hold ends in %s: nothing to do without --force", name, display.LeftText(h))
	case did == didRevoke:
		return fmt.Sprintf("revoked %q from %s; it passes on when that holder has stopped, or in %s if nothing renews it", name, h.Owner, display.LeftText(h))
	case h.Foreign:
		return fmt.Sprintf("freed %q by deleting a key that holdfast did not write", name)
	case h.Cooling:
		return fmt.Sprintf("freed %q from the minimum hold of %s", name, h.Owner)
	}
	return fmt.Sprintf("freed %q from %s, who may work on until it finds out", name, h.Owner)
}
