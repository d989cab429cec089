package main

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"time"
)

const maxOverFlock = 4

// A wrapper is the start of a command line that runs the rest under a lock.
type wrapper []string

func (s *stage) command(w wrapper, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(s.ctx, w[0], slices.Concat(w[1:], args)...)
	cmd.Env = []string{"PATH=" + os.Getenv("PATH")} // without the user's HOLDFAST_ settings
	cmd.Stderr = os.Stderr
	return cmd
}

func runCommands(s *stage) {
	dir, err := os.MkdirTemp("", "holdfast-bench")
	s.must(err)
	s.Cleanup(func() { os.RemoveAll(dir) })
	program := filepath.Join(dir, "holdfast")
	if output, err := exec.CommandContext(s.ctx, "go", "build", "-C", "..", "-o", program, "./cmd/holdfast").CombinedOutput(); err != nil {
		s.Fatalf("building the command, which works from the bench directory: %v: %s", err, output)
	}
	near := deploy(s, oneServer).addrs[0]
	far := link{delay: farAway}.to(s, near)
	ours, flock := wrapper{program, "run", "--redis", near, "job"}, wrapper{"flock", filepath.Join(dir, "job")}

	for _, row := range []struct {
		what  string
		limit float64
		run   wrapper
	}{
		{"`holdfast run`", 4, wrapper{program, "run", "--redis", far, "job"}},
		{"`holdfast run --history`", 8, wrapper{program, "run", "--redis", far, "--history", "1h", "job"}},
	} {
		s.noteRoundTrips(row.what, row.limit, fastest(func(int) time.Duration { return s.timeOf(s.command(row.run, "true").Run) }))
	}

	compare := func(what string, measure func(wrapper) time.Duration) (ratio float64) {
		var mine, theirs []time.Duration
		for range s.rounds {
			mine, theirs = append(mine, measure(ours)), append(theirs, measure(flock))
		}
		ratio = float64(median(mine)) / float64(median(theirs))
		s.sizes.add(what, fmt.Sprintf("%s; %s as long as flock's", seconds(median(mine).Seconds()), times(ratio)))
		return ratio
	}
	compare("`holdfast run job true`", func(w wrapper) time.Duration { return s.timeOf(s.command(w, "true").Run) })
	const what = "A hand-off between two commands"
	ratio := compare(what, func(w wrapper) time.Duration { return s.handOff(w, 1) })
	s.note(what, target{"Time, against flock", fmt.Sprint("at most ", maxOverFlock, "x"), times(ratio), metIf(ratio <= maxOverFlock)})
	compare("Each hand-off along ten commands", func(w wrapper) time.Duration { return s.handOff(w, 9) })
}

// handOff returns the mean time from the end of one command to the output of the next.
func (s *stage) handOff(w wrapper, waiters int) time.Duration {
	const timeToQueue = 200 * time.Millisecond
	output, shared, err := os.Pipe()
	s.must(err)
	defer output.Close()
	defer shared.Close()
	deadline, _ := s.ctx.Deadline()
	s.must(output.SetReadDeadline(deadline))
	awaitLines := func(n int) error {
		_, err := io.ReadFull(output, make([]byte, n))
		return err
	}

	holder := s.command(w, "sh", "-c", "echo; exec cat")
	holder.Stdout = shared
	input, err := holder.StdinPipe()
	s.must(err)
	s.must(holder.Start())
	s.must(awaitLines(1))
	started := []*exec.Cmd{holder}
	for range waiters {
		waiter := s.command(w, "echo")
		waiter.Stdout = shared
		s.must(waiter.Start())
		started = append(started, waiter)
	}
	time.Sleep(timeToQueue)
	s.must(input.Close())
	took := s.timeOf(func() error { return awaitLines(waiters) })
	for _, cmd := range started {
		s.must(cmd.Wait())
	}
	return took / time.Duration(waiters)
}
