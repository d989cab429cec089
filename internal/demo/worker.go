package demo

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"time"
)

// The demo and a worker talk in JSON: orders on its stdin, reports on its stdout.
type (
	orderKind  string
	reportKind string
)

const (
	orderCountUnlocked orderKind = "count unlocked"
	orderCountLocked   orderKind = "count locked"
	orderHold          orderKind = "hold"  // acquire, and read the counter
	orderWrite         orderKind = "write" // write the counter with the fence, and release
	orderAwaitRestore  orderKind = "await restore"

	reportReady   reportKind = "ready"
	reportWaiting reportKind = "waiting"
	reportHeld    reportKind = "held"
	reportDone    reportKind = "done"
	reportFailed  reportKind = "failed"
)

type order struct {
	Do orderKind
	stage
}

type report struct {
	Kind       reportKind
	At, Expiry time.Time // held
	Fence      int64     // held
	Turns      []turn    // done counting
	Accepted   bool      // done writing
	LeaseErr   string    // done writing
	Err        string    // failed
}

// worker is the demo's handle on a worker process.
type worker struct {
	ctx     context.Context // kills the process when it ends
	name    string
	cmd     *exec.Cmd
	orders  *json.Encoder
	reports *json.Decoder
}

func startWorker(ctx context.Context, name string, cmd *exec.Cmd) (*worker, error) {
	cmd.Stderr = os.Stderr
	stdin, inErr := cmd.StdinPipe()
	stdout, outErr := cmd.StdoutPipe()
	if err := errors.Join(inErr, outErr); err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	return &worker{ctx: ctx, name: name, cmd: cmd, orders: json.NewEncoder(stdin), reports: json.NewDecoder(stdout)}, nil
}

// tell leaves it to await to notice a worker that has died.
func (w *worker) tell(o order) { _ = w.orders.Encode(o) }

func (w *worker) ask(o order, want reportKind) (report, error) {
	w.tell(o)
	return w.await(want)
}

func (w *worker) await(want reportKind) (report, error) {
	var r report
	err := w.reports.Decode(&r)
	switch {
	case w.ctx.Err() != nil:
		return r, context.Cause(w.ctx)
	case err != nil:
		return r, fmt.Errorf("worker %s ended early: %w", w.name, err)
	case r.Kind == reportFailed:
		return r, fmt.Errorf("worker %s: %s", w.name, r.Err)
	case r.Kind != want:
		return r, brokenf("worker %s reports %q instead of %q", w.name, r.Kind, want)
	}
	return r, nil
}

func (w *worker) stop() {
	_ = w.cmd.Process.Kill() // it may be dead already
	_ = w.cmd.Wait()
}
