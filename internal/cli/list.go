package cli

import (
	"context"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/holdfast-go/holdfast"
	"github.com/holdfast-go/holdfast/internal/connect"
	"github.com/holdfast-go/holdfast/internal/display"
)

// listRefresh is how long rows gather, so that they line up, before they are printed.
const listRefresh = 250 * time.Millisecond

type listCommand struct {
	connection
	json bool
}

func newList() *cobra.Command {
	var c listCommand
	cmd := &cobra.Command{
		Use:   "list [flags] [PATTERN]",
		Short: "List the locks that are held",
		Long: `List holdfast's locks as they are found, in no particular order. PATTERN is a
Redis glob over names; --prefix and --suffix are taken literally. The whole
database is scanned, without blocking the server. Other keys are never shown.`,
		Example: `  holdfast list
  holdfast list --prefix lock: 'user:*'
  holdfast list --json | jq -r .name`,
		Args: cobra.MaximumNArgs(1),
		RunE: action(func(cmd *cobra.Command, args []string) error {
			return c.run(cmd.Context(), append(args, "*")[0])
		}),
	}
	cmd.Flags().BoolVar(&c.json, "json", false, "print JSON, one line for each lock")
	c.register(cmd)
	return cmd
}

func (c *listCommand) run(ctx context.Context, pattern string) error {
	b, locks, err := c.open(ctx, "")
	if err != nil {
		return err
	}
	defer locks.Close()

	recovering := recoveryLeft(ctx, b, locks)
	if recovering > 0 {
		display.Notef("%s; holders may be missing here", display.RecoveringText(recovering))
	}

	var scanErr error // set before found is closed
	found := make(chan holdfast.Status)
	go func() {
		defer close(found)
		for status, err := range locks.List(ctx, pattern) {
			if err != nil {
				scanErr = err
				return
			}
			found <- status
		}
	}()
	count, err := c.print(found, searchedText(ctx, b))
	if err != nil {
		return err
	}
	surelyNone := scanErr == nil && count == 0 && recovering == 0
	if surelyNone && !c.json {
		display.Notef("no locks match %q", pattern)
	}
	return scanErr
}

// recoveryLeft is the longest that any primary's recovery window lasts. The scan reports a server that fails.
func recoveryLeft(ctx context.Context, b *connect.Backend, locks *holdfast.Client) (left time.Duration) {
	if b.Window() == 0 {
		return 0
	}
	for _, name := range b.NameOnEachPrimary(ctx) {
		status, _ := locks.Status(ctx, name)
		left = max(left, status.Recovering)
	}
	return left
}

// searchedText says how much there is to scan, if somebody is watching.
func searchedText(ctx context.Context, b *connect.Backend) string {
	if display.Watched() && !b.Quorum {
		if keys, err := b.Clients[0].DBSize(ctx).Result(); err == nil {
			return strconv.FormatInt(keys, 10) + " keys"
		}
	}
	return "the database"
}

func showScanning(line *display.StatusLine, searched string, began time.Time, found int) {
	line.Showf("scanning %s for %v, %d found so far", searched, time.Since(began).Truncate(time.Second), found)
}

// print prints the locks as they come, with a line of progress below them.
func (c *listCommand) print(found <-chan holdfast.Status, searched string) (count int, err error) {
	var progress display.StatusLine
	rows := display.NewLockList()
	began := time.Now()
	refresh := time.Tick(listRefresh)
	for err == nil {
		select {
		case status, more := <-found:
			if !more {
				progress.Close()
				return count, rows.Flush()
			}
			count++
			if c.json {
				progress.Erase()
				err = display.PrintJSON(display.AsJSON(status))
			} else {
				rows.AddLock(status)
			}
		case <-refresh:
			if rows.Pending() > 0 {
				progress.Erase()
				err = rows.Flush()
			}
			showScanning(&progress, searched, began, count)
		}
	}
	progress.Close()
	return count, err
}
