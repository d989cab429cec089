package cli

import (
	"context"
	"errors"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/holdfast-go/holdfast"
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
	b, err := c.connect(ctx, "")
	if err != nil {
		return err
	}
	if b.slotsHidden {
		return exitWith(exitUnavailable, errors.New("this user may not see the cluster's nodes, so locks would be missed"), showSlotsRemedy)
	}
	locks, err := b.newClient()
	if err != nil {
		return err
	}
	defer locks.Close()

	var scanErr error // set before found is closed
	found := make(chan holdfast.Status)
	go func() {
		defer close(found)
		for status, err := range locks.List(ctx, pattern) {
			if scanErr = err; err != nil {
				return
			}
			found <- status
		}
	}()
	count, err := c.print(found, searchedText(ctx, b))
	if err != nil {
		return err
	}
	if scanErr == nil && count == 0 && !c.json {
		notef("no locks match %q", pattern)
	}
	return scanErr
}

// searchedText says how much there is to scan, if somebody is watching.
func searchedText(ctx context.Context, b *backend) string {
	if watched() && !b.Quorum {
		if keys, err := b.clients[0].DBSize(ctx).Result(); err == nil {
			return strconv.FormatInt(keys, 10) + " keys"
		}
	}
	return "the database"
}

// print prints the locks as they come, with a line of progress below them.
func (c *listCommand) print(found <-chan holdfast.Status, searched string) (count int, err error) {
	var progress statusLine
	rows := newTable("STATE", "MODE", "LEFT", "WAITING", "OWNER", "NAME")
	rows.widths = []int{7, 9, 9, 7, 24, 4} // room for later rows, since printed ones cannot move
	began := time.Now()
	refresh := time.Tick(listRefresh)
	for err == nil {
		select {
		case status, more := <-found:
			if !more {
				progress.close()
				return count, rows.flush()
			}
			count++
			if c.json {
				progress.erase()
				err = printJSON(asJSON(status))
			} else {
				addLock(rows, status)
			}
		case <-refresh:
			if len(rows.rows) > 0 {
				progress.erase()
				err = rows.flush()
			}
			progress.showf("scanning %s for %v, %d found so far", searched, time.Since(began).Truncate(time.Second), count)
		}
	}
	progress.close()
	return count, err
}

func addLock(rows *table, status holdfast.Status) {
	waiting := strconv.Itoa(len(status.Waiters))
	for _, h := range status.Holders {
		rows.add(stateText(h), modeText(h.Mode, h.Permits), leftText(h), waiting, ownerText(h), status.Name)
	}
}
