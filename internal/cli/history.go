package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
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
	Owner      display.Text    `json:"owner"`
	Fence      int64           `json:"fence"`
	Started    time.Time       `json:"started"`
	DurationMS *int64          `json:"duration_ms"` // null if it died
	ExitCode   *int64          `json:"exit_code"`   // null if it died or still runs
	Outcome    history.Outcome `json:"outcome"`
	Name       display.Text    `json:"name"`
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
	r := report{
		maxAge: c.maxAge, checksAge: cmd.Flags().Changed("max-age"), overdue: map[string]string{},
		since: c.since, onlyRecent: cmd.Flags().Changed("since"),
	}
	defer r.runs.Close()
	if err := read(cmd.Context(), operand, r.add); err != nil {
		return err
	}
	if !r.hasRuns && !c.json {
		c.explainNoRuns(r.hasHistory, operand)
	}
	if err := c.print(&r.runs); err != nil || !r.checksAge {
		return err
	}
	if c.all && !r.hasHistory {
		return exitWith(exitOverdue, fmt.Errorf("no job that matches %q has a successful run on record", operand), "")
	}
	return r.nameOverdue()
}

// report gathers what is to be said of the jobs, as they are read.
type report struct {
	maxAge, since         duration
	checksAge, onlyRecent bool

	runs                history.Timeline
	hasHistory, hasRuns bool              // some job has; and some of them are to be shown
	overdue             map[string]string // what to say, by the job's name
}

func (r *report) add(job history.History) error {
	r.hasHistory = r.hasHistory || len(job.Runs) > 0
	if r.checksAge {
		r.checkAge(job)
	}
	if r.onlyRecent {
		job.Runs = job.Within(time.Duration(r.since))
	}
	r.hasRuns = r.hasRuns || len(job.Runs) > 0
	return r.runs.Add(job.Runs...)
}

func (r *report) checkAge(job history.History) {
	switch age, found := job.SinceSuccess(); {
	case !found:
		r.overdue[job.Name] = fmt.Sprintf("%q has no successful run on record", job.Name)
	case age > time.Duration(r.maxAge):
		r.overdue[job.Name] = fmt.Sprintf("the last successful run of %q ended %v ago, which is over --max-age %v", job.Name, display.Rounded(age), &r.maxAge)
	}
}

// nameOverdue names each job that lacks a recent success, on a line of its own.
func (r *report) nameOverdue() error {
	if len(r.overdue) == 0 {
		return nil
	}
	for _, name := range slices.Sorted(maps.Keys(r.overdue)) {
		display.Notef("%s", r.overdue[name])
	}
	return exitWith(exitOverdue, nil, "")
}

func (c *historyCommand) readOne(ctx context.Context, name string, take func(history.History) error) error {
	b, locks, err := c.open(ctx, name)
	if err != nil {
		return err
	}
	defer locks.Close()
	if _, err := locks.Status(ctx, name); err != nil { // which refuses a name that no lock can have
		return err
	}
	jobs, err := c.reader(b, locks).Read(ctx, name)
	if err != nil {
		return err
	}
	if len(jobs[0].Runs) == 0 {
		noteIfPattern(name, "holdfast history --all")
	}
	return take(jobs[0])
}

func (c *historyCommand) readAll(ctx context.Context, pattern string, take func(history.History) error) error {
	b, locks, err := c.open(ctx, "")
	if err != nil {
		return err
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
	for job, err := range c.reader(b, locks).ReadAll(ctx, pattern, func(count int) { found.Store(int64(count)) }) {
		if err == nil {
			err = take(job)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (c *historyCommand) reader(b *connect.Backend, locks *holdfast.Client) history.Reader {
	return history.Reader{Redis: b.Clients[0], Locks: locks, Prefix: c.Prefix, Suffix: c.Suffix}
}

func (c *historyCommand) explainNoRuns(hasHistory bool, operand string) {
	switch {
	case hasHistory:
		display.Notef("no run was going on within the last %v", &c.since)
	case c.all:
		display.Notef("no job that matches %q has a history: 'holdfast run --history' records one", operand)
	default:
		display.Notef("%q has no history: 'holdfast run --history' records one", operand)
	}
}

// tableBatch is how many rows gather, so that they line up, before they are printed.
const tableBatch = 10_000

func (c *historyCommand) print(runs *history.Timeline) error {
	if c.json {
		return runs.Each(func(run history.Run) error { return display.PrintJSON(runAsJSON(run)) })
	}
	header := []string{"STARTED", "OUTCOME", "EXIT", "TOOK", "FENCE", "OWNER"}
	if c.all {
		header = append(header, "NAME")
	}
	rows := display.NewTable(header...)
	if err := runs.Each(func(run history.Run) error {
		rows.Add(runAsCells(run)[:len(header)]...)
		if rows.Pending() < tableBatch {
			return nil
		}
		return rows.Flush()
	}); err != nil {
		return err
	}
	return rows.Flush()
}

func runAsJSON(run history.Run) runJSON {
	line := runJSON{
		Name: display.Text(run.Name), Owner: display.Text(run.Owner), Fence: run.Fence, Started: display.JSONTime(run.Started),
		Outcome: run.Outcome, Reason: run.Reason,
	}
	if run.Reported() {
		line.Ended = new(display.JSONTime(run.Ended()))
		line.ExitCode = &run.ExitCode
	}
	if run.Outcome != history.Died {
		line.DurationMS = display.Milliseconds(run.Duration)
	}
	return line
}

func runAsCells(run history.Run) []string {
	outcome, code, took := string(run.Outcome), display.Blank, display.Blank
	if run.Reason != "" {
		outcome += " (" + string(run.Reason) + ")"
	}
	if run.Reported() {
		code = strconv.FormatInt(run.ExitCode, 10)
	}
	if run.Outcome != history.Died {
		took = display.Rounded(run.Duration).String()
	}
	return []string{display.TimeText(run.Started), outcome, code, took, strconv.FormatInt(run.Fence, 10), run.Owner, run.Name}
}
