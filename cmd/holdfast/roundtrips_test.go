//go:build unix

package main

import (
	"bytes"
	"io"
	"net"
	"sync"
	"testing"

	"github.com/holdfast-go/holdfast/internal/testenv"
)

// A dialogue counts how often the client of one connection speaks after the server has.
type dialogue struct {
	mu                   sync.Mutex
	turns                int
	speaking, subscribed bool
}

type writerFunc func([]byte)

func (f writerFunc) Write(p []byte) (int, error) {
	f(p)
	return len(p), nil
}

func (d *dialogue) request(p []byte) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if !d.speaking {
		d.turns++
	}
	d.speaking = true
	d.subscribed = d.subscribed || bytes.Contains(p, []byte("subscribe\r\n"))
}

func (d *dialogue) reply([]byte) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.speaking = false
}

// roundTrips runs holdfast through a relay to addr. It leaves out the connection on which a run that takes long, as
// on a busy machine, listens for its revocation.
func roundTrips(t *testing.T, addr string, args ...string) (count int) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	var dialogues []*dialogue
	var relaying sync.WaitGroup
	relaying.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			server, err := net.Dial("tcp", addr)
			if err != nil {
				t.Error(err)
				return
			}
			d := new(dialogue)
			dialogues = append(dialogues, d)
			relaying.Go(func() {
				_, _ = io.Copy(server, io.TeeReader(client, writerFunc(d.request)))
				server.Close()
			})
			relaying.Go(func() {
				_, _ = io.Copy(client, io.TeeReader(server, writerFunc(d.reply)))
				client.Close()
			})
		}
	})
	start(t, listener.Addr().String(), args...).exits(0)
	listener.Close()
	relaying.Wait()
	for _, d := range dialogues {
		if !d.subscribed {
			count += d.turns
		}
	}
	return count
}

func TestRunTakesFewRoundTrips(t *testing.T) {
	t.Parallel()
	proxy := testenv.NewProxy(t, testenv.NewServer(t).Addr())
	proxy.HoldSubscribers().MayMiss() // a subscription that stands is followed by a renewal

	start(t, proxy.Addr(), "run", "--history", "1h", "job", "true").exits(0) // loads the scripts
	for most, args := range map[int][]string{
		4: {"run", "--ttl", "1h", "job", "true"},
		8: {"run", "--ttl", "1h", "--history", "1h", "job", "true"},
	} {
		sent := proxy.Record(nil)
		if got := roundTrips(t, proxy.Addr(), args...); got < 2 || got > most {
			t.Errorf("%q took %d round trips, want at most %d, for %.12q", args, got, most, sent.Requests())
		}
	}
}
