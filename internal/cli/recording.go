package cli

import (
	"context"
	"errors"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/holdfast-go/holdfast"
	"github.com/holdfast-go/holdfast/internal/history"
)

const previousVariable = "HOLDFAST_PREVIOUS"

// retention is the value of --history.
type retention struct{ duration }

// Set wants a unit, since a bare number is more likely a count of runs than seconds.
func (r *retention) Set(text string) error {
	_, notANumber := strconv.ParseFloat(strings.TrimSpace(text), 64)
	if notANumber == nil || r.duration.Set(text) != nil || time.Duration(r.duration) < time.Second {
		return errors.New("want how long to keep each run, with a unit, as in 30d: 1s at least")
	}
	return nil
}

// recordBegin tells the command how the run before it ended. Its only error is a lost lock.
func (j *job) recordBegin(lease *holdfast.Lease) error {
	if j.keep == 0 {
		_ = os.Unsetenv(previousVariable) // that of an outer run is about another lock
		return nil
	}
	j.recorder = history.NewRecorder(j.rdb, lease, j.keep)
	previous, err := j.recorder.Begin(context.Background())
	if errors.Is(err, holdfast.ErrLost) {
		return err
	} else if err != nil {
		previous = "unknown"
		noteUnrecorded("start", err)
	}
	j.Env = append(j.Env, previousVariable+"="+string(previous))
	return nil
}

func (j *job) recordEnd() {
	if j.recorder == nil {
		return
	}
	code := j.result.Code
	if j.err != nil {
		code = exitFor(context.Background(), j.err).Code
	}
	err := j.recorder.Finish(context.Background(), code)
	if errors.Is(err, holdfast.ErrLost) {
		err = j.recorder.FinishLost(context.Background(), code)
	} else {
		j.endedInTime = true
	}
	if err != nil {
		noteUnrecorded("end", err)
	}
}

func noteUnrecorded(what string, err error) {
	notef("warning: the history may lack the %s of this run: %s", what, reasonText(err))
}
