package history

import (
	"context"
	_ "embed" // for the script
	"regexp"
	"slices"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/holdfast-go/holdfast"
)

//go:embed read.lua
var readScript string

var entryPattern = regexp.MustCompile(`(?s)^(\d+) (\d+) (\d+) (\d+) ([a-z]+) (\S+) (.*)$`)

// A History is the runs under one lock, newest first.
type History struct {
	Runs []Run
	now  time.Time // the server's
}

// SinceSuccess returns how long ago the last successful run ended, by the server's clock.
func (h History) SinceSuccess() (age time.Duration, found bool) {
	for _, run := range h.Runs {
		if run.Outcome == OK {
			return max(h.now.Sub(run.Started)-run.Duration, 0), true
		}
	}
	return 0, false
}

// Read returns the history of the lock that has that name in locks, and that key in rdb.
func Read(ctx context.Context, rdb redis.Cmdable, locks *holdfast.Client, name, lockKey string) (History, error) {
	// A run has died if it had no end both before and after a moment at which it did not hold the lock.
	before, err := readStored(ctx, rdb, lockKey)
	if err != nil {
		return History{}, err
	}
	status, err := locks.Status(ctx, name)
	if err != nil {
		return History{}, err
	}
	h, err := readStored(ctx, rdb, lockKey)
	for i, run := range h.Runs {
		begunBefore := slices.ContainsFunc(before.Runs, func(r Run) bool { return r.Fence == run.Fence })
		holds := slices.ContainsFunc(status.Holders, func(h holdfast.Holder) bool { return h.Fence == run.Fence && !h.Cooling })
		mayReturn := i == 0 && status.Recovering > 0
		if run.Outcome == Running && begunBefore && !holds && !mayReturn {
			h.Runs[i].Outcome, h.Runs[i].Duration = Died, 0
		}
	}
	return h, err
}

func readStored(ctx context.Context, rdb redis.Cmdable, lockKey string) (History, error) {
	reply, err := rdb.Eval(ctx, readScript, []string{keyOf(lockKey)}).StringSlice()
	if err != nil {
		return History{}, unavailable("read", err)
	}
	slices.Reverse(reply)
	h := History{now: parseTime(reply[0])}
	for _, entry := range reply[1:] {
		fields := entryPattern.FindStringSubmatch(entry)
		if fields == nil || !parseTime(fields[4]).After(h.now) {
			continue
		}
		run := Run{Fence: parseInt(fields[1]), Started: parseTime(fields[2]), Outcome: Outcome(fields[5]), Owner: fields[7]}
		end := h.now
		if run.Reported() {
			end, run.ExitCode = parseTime(fields[3]), parseInt(fields[6])
		}
		run.Duration = max(end.Sub(run.Started), 0)
		h.Runs = append(h.Runs, run)
	}
	return h, nil
}

func parseInt(text string) int64 {
	n, _ := strconv.ParseInt(text, 10, 64)
	return n
}

func parseTime(text string) time.Time { return time.UnixMilli(parseInt(text)) }
