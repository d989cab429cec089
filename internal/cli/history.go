package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/spf13/cobra"

	"github.com/holdfast-go/holdfast"
	"github.com/holdfast-go/holdfast/internal/connect"
	"github.com/holdfast-go/holdfast/internal/display"
	"github.com/holdfast-go/holdfast/internal/history"
)

// exitOverdue says that no run has succeeded within --max-age.
const exitOverdue = 1

// runJSON is a line of history --json. Its fields are permanent.
type runJSON struct {
	Owner      string          `json:"owner"`
	Fence      int64           `json:"fence"`
	Started    time.Time       `json:"started"`
	DurationMS *int64          `json:"duration_ms"` // null if it died
	ExitCode   *int64          `json:"exit_code"`   // null if it died or still runs
	Outcome    history.Outcome `json:"outcome"`
	Name       string          `json:"name"`
	Ended      *time.Time      `json:"ended"` // null if it died or still runs
	Reason     history.Reason  `json:"reason,omitempty"`
}

type historyCommand struct {
	connection
	maxAge, since duration
	all, json     bool
}

func newHistory() *cobra.Command {
	var c historyCommand
	cmd := &cobra.Command{
		Use:   "history [flags] {NAME | --all [PATTERN]}",
		Short: "Show the recorded runs under a lock, or under all",
		Long: `Show the runs that 'holdfast run --history' has recorded, newest first. A run is
running, ok, failed, stopped (it exited 0 after it was told to stop), lost (it
lost the lock: revoked, max-hold or expired) or died (it never reported its end).

--all scans the database for the jobs whose names match PATTERN, a Redis glob.
With --max-age the exit code is 1 unless each job succeeded that recently.`,
		Example: `  holdfast history nightly
  holdfast history --all --since 12h    # what ran last night?
  holdfast history --all --max-age 26h 'nightly-*' >/dev/null || ./page-someone.sh
  holdfast history --json nightly | jq -r .outcome`,
		Args: c.checkOperands,
		RunE: action(c.run),
	}
	cmd.Flags().BoolVar(&c.all, "all", false, "show every job that matches PATTERN (default: all)")
	cmd.Flags().Var(&c.since, "since", "show only the runs that were going on within this long")
	cmd.Flags().Var(&c.maxAge, "max-age", "exit 1 unless a successful run ended within this long")
	cmd.Flags().BoolVar(&c.json, "json", false, "print JSON, one line for each run")
	c.register(cmd)
	return cmd
}

func (c *historyCommand) checkOperands(cmd *cobra.Command, args []string) error {
	switch {
	case c.all && len(args) > 1:
		return fmt.Errorf("unexpected argument %q: give one PATTERN, in quotes so that the shell leaves it alone", args[1])
	case c.all:
		return nil
	case len(args) == 0:
		return errors.New("NAME is missing: give one, or --all")
	}
	return operands("NAME")(cmd, args)
}

func (c *historyCommand) run(cmd *cobra.Command, args []string) error {
	if c.Quorum {
		return usagef("history cannot be used with --quorum: a quorum keeps no record of runs")
	}
	read, operand := c.readOne, strings.Join(args, "")
	if c.all {
		read, operand = c.readAll, cmp.Or(operand, "*")
	}
	jobs, err := read(cmd.Context(), operand)
	if err != nil {
		return err
	}

	var runs []history.Run
	for _, job := range jobs {
		if cmd.Flags().Changed("since") {
			job.Runs = job.Within(time.Duration(c.since))
		}
		runs = append(runs, job.Runs...)
	}
	if c.all {
		slices.SortStableFunc(runs, func(a, b history.Run) int { return b.Started.Compare(a.Started) })
	}
	if len(runs) == 0 && !c.json {
		c.explainNoRuns(jobs, operand)
	}
	if err := c.print(runs); err != nil || !cmd.Flags().Changed("max-age") {
		return err
	}
	return c.checkAges(jobs, operand)
}

func (c *historyCommand) readOne(ctx context.Context, name string) ([]history.History, error) {
	b, locks, err := c.open(ctx, name)
	if err != nil {
		return nil, err
	}
	defer locks.Close()
	if _, err := locks.Status(ctx, name); err != nil { // which refuses a name that no lock can have
		return nil, err
	}
	jobs, err := c.reader(b, locks).Read(ctx, name)
	if err == nil && len(jobs[0].Runs) == 0 {
		noteIfPattern(name, "holdfast history --all")
	}
	return jobs, err
}

func (c *historyCommand) readAll(ctx context.Context, pattern string) ([]history.History, error) {
	b, locks, err := c.open(ctx, "")
	if err != nil {
		return nil, err
	}
	defer locks.Close()

	var found atomic.Int64
	var progress display.StatusLine
	defer progress.Close()
	searched, began := searchedText(ctx, b), time.Now()
	go func() {
		for range time.Tick(listRefresh) {
			if progress.Closed() {
				return
			}
			showScanning(&progress, searched, began, int(found.Load()))
		}
	}()
	return c.reader(b, locks).ReadAll(ctx, pattern, func(count int) { found.Store(int64(count)) })
}

func (c *historyCommand) reader(b *connect.Backend, locks *holdfast.Client) history.Reader {
	return history.Reader{Redis: b.Clients[0], Locks: locks, Prefix: c.Prefix, Suffix: c.Suffix}
}

func (c *historyCommand) explainNoRuns(jobs []history.History, operand string) {
	switch {
	case len(jobs) == 0:
		display.Notef("no job that matches %q has a history: 'holdfast run --history' records one", operand)
	case len(jobs[0].Runs) == 0:
		display.Notef("%q has no history: 'holdfast run --history' records one", operand)
	default:
		display.Notef("no run was going on within the last %v", &c.since)
	}
}

// checkAges names each job that lacks a recent success, on a line of its own.
func (c *historyCommand) checkAges(jobs []history.History, operand string) error {
	if len(jobs) == 0 {
		return exitWith(exitOverdue, fmt.Errorf("no job that matches %q has a successful run on record", operand), "")
	}
	var verdict error
	for _, job := range jobs {
		switch age, found := job.SinceSuccess(); {
		case !found:
			display.Notef("%q has no successful run on record", job.Name)
		case age > time.Duration(c.maxAge):
			display.Notef("the last successful run of %q ended %v ago, which is over --max-age %v", job.Name, display.Rounded(age), &c.maxAge)
		default:
			continue
		}
		verdict = exitWith(exitOverdue, nil, "")
	}
	return verdict
}

func (c *historyCommand) print(runs []history.Run) error {
	if !c.json {
		return c.printTable(runs)
	}
	for _, run := range runs {
		line := runJSON{
			Name: run.Name, Owner: run.Owner, Fence: run.Fence, Started: display.JSONTime(run.Started),
			Outcome: run.Outcome, Reason: run.Reason,
		}
		if run.Reported() {
			ended := display.JSONTime(run.Ended())
			line.Ended = &ended
			line.ExitCode = &run.ExitCode
		}
		if run.Outcome != history.Died {
			line.DurationMS = display.Milliseconds(run.Duration)
		}
		if err := display.PrintJSON(line); err != nil {
			return err
		}
	}
	return nil
}

func (c *historyCommand) printTable(runs []history.Run) error {
	header := []string{"STARTED", "OUTCOME", "EXIT", "TOOK", "FENCE", "OWNER"}
	if c.all {
		header = append(header, "NAME")
	}
	rows := display.NewTable(header...)
	for _, run := range runs {
		code, took := display.Blank, display.Blank
		if run.Reported() {
			code = strconv.FormatInt(run.ExitCode, 10)
		}
		if run.Outcome != history.Died {
			took = display.Rounded(run.Duration).String()
		}
		outcome := string(run.Outcome)
		if run.Reason != "" {
			outcome += ":" + string(run.Reason)
		}
		cells := []string{display.TimeText(run.Started), outcome, code, took, strconv.FormatInt(run.Fence, 10), run.Owner, run.Name}
		rows.Add(cells[:len(header)]...)
	}
	return rows.Flush()
}
