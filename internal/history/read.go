package history

import (
	"cmp"
	"context"
	_ "embed" // for the scripts
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/holdfast-go/holdfast"
)

//go:embed read.lua
var readScript string

var entryPattern = regexp.MustCompile(`(?s)^(\d+) (\d+) (\d+) (\d+) ([a-z]+) (\S+) (.*)$`)

// A History is the runs under one lock, newest first.
type History struct {
	Name string
	Runs []Run
	now  time.Time // the server's
}

// SinceSuccess returns how long ago the last successful run ended, by the server's clock.
func (h History) SinceSuccess() (age time.Duration, found bool) {
	for _, run := range h.Runs {
		if run.Outcome == OK {
			return max(h.now.Sub(run.Ended()), 0), true
		}
	}
	return 0, false
}

// Within returns the runs that were going on within the last span. Nobody knows when a run Died, so it counts as
// going on until the next began.
func (h History) Within(span time.Duration) (runs []Run) {
	next := h.now
	for _, run := range h.Runs {
		end := run.Ended()
		if run.Outcome == Died {
			end = next
		}
		if h.now.Sub(end) <= span {
			runs = append(runs, run)
		}
		next = run.Started
	}
	return runs
}

// A Reader reads the histories of one lock client's locks.
type Reader struct {
	Redis          redis.UniversalClient
	Locks          *holdfast.Client
	Prefix, Suffix string // as Locks has them
}

func (r Reader) lockKey(name string) string { return r.Prefix + name + r.Suffix }

// Read returns the history of each name. It takes a few round trips, however many names there are.
func (r Reader) Read(ctx context.Context, names ...string) ([]History, error) {
	histories := make([]History, len(names))
	all := make([]*History, len(names))
	for i, name := range names {
		histories[i].Name = name
		all[i] = &histories[i]
	}
	if err := r.readEntries(ctx, all); err != nil {
		return nil, err
	}
	if err := r.markDied(ctx, having(isRunning, all)); err != nil {
		return nil, err
	}
	return histories, r.readReasons(ctx, having(lacksReason, all))
}

func isRunning(run Run) bool   { return run.Outcome == Running }
func lacksReason(run Run) bool { return run.Outcome == Lost && run.Reason == "" }

func having(such func(Run) bool, histories []*History) []*History {
	return slices.DeleteFunc(slices.Clone(histories), func(h *History) bool { return !slices.ContainsFunc(h.Runs, such) })
}

// readEntries replaces the runs of each history with those that are stored now.
func (r Reader) readEntries(ctx context.Context, histories []*History) error {
	pipe := r.Redis.Pipeline()
	replies := make([]*redis.Cmd, len(histories))
	for i, h := range histories {
		replies[i] = pipe.Eval(ctx, readScript, []string{keyOf(r.lockKey(h.Name))})
	}
	if _, err := pipe.Exec(ctx); err != nil {
		return unavailable("read", err)
	}
	for i, h := range histories {
		reply, err := replies[i].StringSlice()
		if err != nil {
			return unavailable("read", err)
		}
		*h = parse(h.Name, reply)
	}
	return nil
}

// markDied finds the runs that have died: those that had no end both before and after a moment at which they did
// not hold the lock.
func (r Reader) markDied(ctx context.Context, histories []*History) error {
	before := make([][]Run, len(histories))
	statuses := make([]holdfast.Status, len(histories))
	errs := make([]error, len(histories))
	var asking sync.WaitGroup
	for i, h := range histories {
		before[i] = h.Runs
		asking.Go(func() { statuses[i], errs[i] = r.Locks.Status(ctx, h.Name) })
	}
	asking.Wait()
	if err := cmp.Or(errs...); err != nil {
		return err
	}
	if err := r.readEntries(ctx, histories); err != nil {
		return err
	}
	for i, h := range histories {
		h.markDied(before[i], statuses[i])
	}
	return nil
}

func (h *History) markDied(before []Run, status holdfast.Status) {
	for i, run := range h.Runs {
		begunBefore := slices.ContainsFunc(before, func(r Run) bool { return r.Fence == run.Fence })
		holds := slices.ContainsFunc(status.Holders, func(h holdfast.Holder) bool { return h.Fence == run.Fence && !h.Cooling })
		mayReturn := i == 0 && status.Recovering > 0
		gone := begunBefore && !holds && !mayReturn
		if run.Outcome == Running && gone {
			h.Runs[i].Outcome = Died
			h.Runs[i].Duration = 0
		}
	}
}

// readReasons fills in the reasons that are stored beside the entries.
func (r Reader) readReasons(ctx context.Context, histories []*History) error {
	pipe := r.Redis.Pipeline()
	replies := make([]*redis.StringSliceCmd, len(histories))
	for i, h := range histories {
		replies[i] = pipe.ZRange(ctx, reasonsKeyOf(r.lockKey(h.Name)), 0, -1)
	}
	if _, err := pipe.Exec(ctx); err != nil {
		return unavailable("read", err)
	}
	for i, h := range histories {
		reasons := map[int64]Reason{}
		for _, entry := range replies[i].Val() {
			fence, reason, _ := strings.Cut(entry, " ")
			reasons[parseInt(fence)] = Reason(reason)
		}
		for j, run := range h.Runs {
			if lacksReason(run) {
				h.Runs[j].Reason = reasons[run.Fence]
			}
		}
	}
	return nil
}

// parse takes the reply of read.lua.
func parse(name string, reply []string) History {
	slices.Reverse(reply)
	h := History{Name: name, now: parseTime(reply[0])}
	for _, entry := range reply[1:] {
		fields := entryPattern.FindStringSubmatch(entry)
		if fields == nil || !parseTime(fields[4]).After(h.now) {
			continue
		}
		run := Run{Name: name, Fence: parseInt(fields[1]), Started: parseTime(fields[2]), Outcome: Outcome(fields[5]), Owner: fields[7]}
		end := h.now
		if run.Reported() {
			end = parseTime(fields[3])
			code, reason, _ := strings.Cut(fields[6], ":")
			run.ExitCode, run.Reason = parseInt(code), Reason(reason)
		}
		run.Duration = max(end.Sub(run.Started), 0)
		h.Runs = append(h.Runs, run)
	}
	return h
}

func parseInt(text string) int64 {
	n, _ := strconv.ParseInt(text, 10, 64)
	return n
}

func parseTime(text string) time.Time { return time.UnixMilli(parseInt(text)) }
