package history

import (
	"math/rand/v2"
	"os"
	"runtime"
	"strconv"
	"testing"
	"time"
)

func liveHeap() int64 {
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func TestTimelineGivesEachRunOnceAndNewestFirstInBoundedMemory(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("TMPDIR", dir)
	const count = 4*runsInMemory + 123
	runAt := func(i int) Run {
		return Run{Name: "job\xff" + strconv.Itoa(i%1000), Fence: int64(i + 1), Started: time.UnixMilli(int64(i)), Outcome: OK, ExitCode: int64(i % 3)}
	}
	order := rand.New(rand.NewPCG(1, 2)).Perm(count)
	order = append(order, order[:1000]...) // as a scan may repeat keys
	var timeline Timeline
	var withFirstPile int64
	for added, i := range order {
		if err := timeline.Add(runAt(i)); err != nil {
			t.Fatal(err)
		}
		if added == runsInMemory {
			withFirstPile = liveHeap()
		}
	}

	next := count - 1
	if err := timeline.Each(func(run Run) error {
		if run != runAt(next) {
			t.Fatalf("got %+v, want %+v", run, runAt(next))
		}
		if next == count/2 {
			if growth := liveHeap() - withFirstPile; growth > 2<<20 {
				t.Errorf("the heap has grown by %d bytes since the first pile", growth)
			}
		}
		next--
		return nil
	}); err != nil || next != -1 {
		t.Errorf("%d runs are missing (%v)", next+1, err)
	}
	timeline.Close()
	if left, _ := os.ReadDir(dir); len(left) > 0 {
		t.Errorf("%v is left", left)
	}
}
