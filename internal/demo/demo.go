// Package demo shows holdfast's promises at work among real processes, and
// checks them. Every figure that it prints is measured as it runs.
package demo

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	workerCount = 4
	rounds      = 5                     // updates by each worker
	updateTime  = 20 * time.Millisecond // between an update's read and its write
	shortTTL    = 2 * time.Second       // of the locks whose holders come to grief
	timeLimit   = time.Minute
)

// ErrBroken says that a promise did not hold.
var ErrBroken = errors.New("a promise was broken")

type demo struct {
	out     io.Writer
	rdb     redis.UniversalClient
	prefix  string // of the keys, as the workers' lock clients have it
	run     string // sets this run's names apart
	workers []*worker
}

// Run plays the demo against rdb, under prefix. Each command that newWorker
// returns must call Work, on the same server and with the same prefix.
func Run(ctx context.Context, out io.Writer, rdb redis.UniversalClient, prefix string, newWorker func(context.Context) *exec.Cmd) error {
	began := time.Now()
	ctx, cancel := context.WithTimeoutCause(ctx, timeLimit, fmt.Errorf("the demo was stuck for %v", timeLimit))
	defer cancel()

	d := &demo{out: out, rdb: rdb, prefix: prefix, run: rand.Text()[:8]}
	for i := range workerCount {
		w, err := startWorker(ctx, string(rune('A'+i)), newWorker(ctx))
		if err != nil {
			return err
		}
		defer w.stop()
		d.workers = append(d.workers, w)
	}
	for _, w := range d.workers {
		if _, err := w.await(reportReady); err != nil {
			return err
		}
	}

	for i, scene := range []struct {
		title string
		play  func(context.Context, stage) error
	}{
		{"Without a lock", d.withoutLock},
		{"With the lock", d.withLock},
		{"A holder is killed", d.killedHolder},
		{"A holder is paused, and wakes up late", d.pausedHolder},
		{"The server is flushed under a holder", d.flushedServer},
	} {
		fmt.Fprintf(out, "\n%d. %s\n", i+1, scene.title)
		if err := d.play(ctx, i, scene.play); err != nil {
			return err
		}
	}
	fmt.Fprintf(out, "\nEvery promise held. That took %.1fs.\n", time.Since(began).Seconds())
	return nil
}

// stage is what one scene fights over.
type stage struct {
	Lock    string // a name
	Counter string // a key
	Server  string // if set, the lock is there instead
}

func (d *demo) play(ctx context.Context, index int, scene func(context.Context, stage) error) error {
	name := fmt.Sprintf("%s:%d", d.run, index)
	s := stage{Lock: name, Counter: d.prefix + name + ":counter"}
	defer d.rdb.Del(ctx, s.Counter) // or it expires
	return scene(ctx, s)
}

func (d *demo) sayf(format string, args ...any) { fmt.Fprintf(d.out, "   "+format+"\n", args...) }

func brokenf(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrBroken, fmt.Sprintf(format, args...))
}
