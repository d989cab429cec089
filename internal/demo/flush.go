package demo

import (
	"context"
	"time"

	"github.com/holdfast-go/holdfast/internal/embedded"
	"github.com/holdfast-go/holdfast/internal/store"
)

// flushedServer has a server of its own, since the user's is not the demo's to flush.
func (d *demo) flushedServer(_ context.Context, s stage) error {
	server, err := embedded.Start("127.0.0.1:0")
	if err != nil {
		return err
	}
	defer server.Close()
	server.SeemStarted(time.Hour) // as a real server, and not one that dies with its clients
	s.Server = server.Addr()

	holder, rival := d.workers[1], d.workers[3]
	hold, write := order{Do: orderHold, stage: s}, order{Do: orderWrite, stage: s}
	first, err := holder.ask(hold, reportHeld)
	if err != nil {
		return err
	}
	if _, err := rival.ask(hold, reportWaiting); err != nil {
		return err
	}
	d.sayf("%s holds the lock, and %s waits. The recovery window is %v here, and %v by default.", holder.name, rival.name, shortTTL, store.DefaultRecovery)

	flushed := time.Now()
	server.Flush()
	restored, err := holder.ask(order{Do: orderAwaitRestore}, reportHeld)
	if err != nil {
		return err
	} else if restored.Fence != first.Fence {
		return brokenf("fence %d came back as %d", first.Fence, restored.Fence)
	}
	d.sayf("FLUSHALL deletes every key. %s puts its lock back %.2fs later, with the same fence.", holder.name, restored.At.Sub(flushed).Seconds())

	time.Sleep(time.Until(restored.At.Add(shortTTL))) // the holder works on, past the window
	finished := time.Now()
	if wrote, err := holder.ask(write, reportDone); err != nil {
		return err
	} else if wrote.LeaseErr != "" {
		return brokenf("%s did not keep its lock: %s", holder.name, wrote.LeaseErr)
	}
	second, err := rival.await(reportHeld)
	if err != nil {
		return err
	} else if second.At.Before(finished) {
		return brokenf("%s got the lock while %s held it", rival.name, holder.name)
	}
	d.sayf("%s works on undisturbed. %s gets the lock when %[1]s is done, %.2[3]fs after the flush.", holder.name, rival.name, second.At.Sub(flushed).Seconds())
	_, err = rival.ask(write, reportDone)
	return err
}
