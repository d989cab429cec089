package simulation

import (
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/holdfast-go/holdfast"
	"github.com/holdfast-go/holdfast/internal/testenv"
)

func (w *world) restartAllWithTheirData() {
	for server := range w.servers {
		w.restart(server, func() {})
	}
}

// newPatientHost has a lease outlast the 20 s for which a request is barred.
func (w *world) newPatientHost() *host {
	return w.newHost(holdfast.WithRecovery(3*time.Minute), holdfast.WithTTL(3*time.Minute))
}

// A release by force, by token or of a resumed lease writes the key ended. That key outlasts every handle, and a
// restore looks at it.
func TestReleaseThroughAnotherHandleSurvivesARestart(t *testing.T) {
	for name, release := range map[string]func(w *world, other *host, token string){
		"resumed": func(w *world, other *host, token string) {
			lease, err := other.Resume(w.Context(), "job", token)
			w.must(err)
			w.must(lease.Release(w.Context()))
		},
		"by token": func(w *world, other *host, token string) { w.must(other.Release(w.Context(), "job", token)) },
		"forced":   func(w *world, other *host, _ string) { w.must(other.ForceRelease(w.Context(), "job")) },
	} {
		t.Run(name, func(t *testing.T) {
			onEachTopology(t, func(w *world) {
				first, other := w.newPatientHost(), w.newPatientHost()
				first.onEveryLink((*testenv.Proxy).BlackHoleSubscribers)
				lease := w.hold(first, "job")
				release(w, other, lease.Token())
				w.pass(30 * time.Second)
				w.restartAllWithTheirData()
				w.pass(time.Minute)
				w.wantError(lease.Err(), holdfast.ErrLost, "lost")
				w.wantFree("job")
			})
		})
	}
}

// The release of a lease whose token was handed out writes the key ended.
func TestFirstHandlesReleaseIsFinalOnceItsTokenIsOut(t *testing.T) {
	for mode, opts := range modes {
		t.Run(string(mode), func(t *testing.T) {
			simulate(t, 1, func(w *world) {
				lease := w.hold(w.newRecoveringHost(), "job", opts...)
				resumed, err := w.newRecoveringHost().Resume(w.Context(), "job", lease.Token())
				w.must(err)
				w.wipe(0)
				w.must(lease.Release(w.Context()))
				w.pass(ttl / 2)
				w.wantError(resumed.Err(), holdfast.ErrLost, "lost")
				w.wantFree("job")
			})
		})
	}
}

// A release marks the id as ended also where the grant is missing. A merged restore looks at the key ended.
func TestMergedRestoreLeavesOutAReleasedGrant(t *testing.T) {
	simulate(t, 1, func(w *world) {
		h := w.newRecoveringHost()
		names := numbered(20)
		group, err := h.AcquireAll(w.Context(), names)
		w.must(err)
		w.pass(time.Second)
		outage := h.link.BlackHoleSubscribers()
		w.wipe(0)
		w.holders(h, "job") // so that the client knows the window
		_ = w.newRecoveringHost().Release(w.Context(), names[7], group.Lease(names[7]).Token())
		w.pass(ttl / 2)
		outage.Lift()
		for i, name := range names {
			if isHeld := group.Lease(name).Err() == nil; isHeld != (i != 7) || isHeld != w.servers[0].Exists(name) {
				w.Errorf("the lease on %s has %v", name, group.Lease(name).Err())
			}
		}
	})
}

// A forced holder cannot restore its lock to write.
func TestForcedHolderCannotWriteOverItsSuccessorAfterARestart(t *testing.T) {
	simulate(t, 1, func(w *world) {
		first, other := w.newPatientHost(), w.newPatientHost()
		write := func(lease *holdfast.Lease, value string) error {
			return errOf(lease.TxPipelined(w.Context(), func(pipe redis.Pipeliner) error { return pipe.Set(w.Context(), "data", value, 0).Err() }))
		}
		stale := w.hold(first, "job")
		outage := first.link.BlackHole()
		w.must(other.ForceRelease(w.Context(), "job"))
		w.must(other.Do(w.Context(), "job", func(_ context.Context, lease *holdfast.Lease) error { return write(lease, "newer") }))
		w.pass(30 * time.Second)
		w.restartAllWithTheirData()
		outage.Lift()
		w.wantError(write(stale, "older"), holdfast.ErrLost, "lost")
		if data, _ := w.servers[0].Get("data"); data != "newer" {
			w.Errorf("the data is %q", data)
		}
	})
}

// The restore inside a release looks at the key ended.
func TestReleaseOfAForcedLeaseRestoresNothing(t *testing.T) {
	simulate(t, 1, func(w *world) {
		h := w.newRecoveringHost()
		lease := w.hold(h, "job", holdfast.WithMinHold(time.Hour))
		w.must(w.newRecoveringHost().ForceRelease(w.Context(), "job"))
		w.restartAllWithTheirData()
		w.holders(h, "job") // which uses up the connections that were cut
		w.wantError(lease.Release(w.Context()), holdfast.ErrLost, "lost")
		w.wantFree("job")
	})
}

// A quorum writes the key ended also without recovery.
func TestQuorumDoesNotPutBackAReleasedGrant(t *testing.T) {
	simulate(t, 3, func(w *world) {
		first, other := w.newHost(holdfast.WithTTL(time.Hour)), w.newHost()
		lease := w.hold(first, "job")
		w.pass(time.Second)
		// A renewal is carried by two servers, and reaches the third only after the release, which misses the first.
		late := first.links[2].HoldRequests(testenv.First(1, testenv.Script))
		w.must(lease.Renew(w.Context()))
		other.links[0].BlackHole()
		w.must(other.Release(w.Context(), "job", lease.Token()))
		late.Lift()
		w.pass(time.Second)
		w.wantError(lease.Renew(w.Context()), holdfast.ErrLost, "lost")
	})
}

// isAdoption matches the one script that has all ten keys, and five arguments and a stamp of which the fourth is terms.
func isAdoption(args []string) bool {
	return testenv.Script(args) && args[2] == "10" && len(args) == 3+10+6 && strings.Count(args[16], ":") >= 2
}

// strandAPutBack has the third server lose a lease's key, and holds up the request that would put it back.
func (w *world) strandAPutBack(h *host) (*holdfast.Lease, *testenv.Rule) {
	lease := w.hold(h, "job")
	w.pass(time.Second)
	late := h.links[2].Strand(testenv.First(1, isAdoption), "upstream failure")
	w.servers[2].Del("job")
	w.must(lease.Renew(w.Context()))
	w.pass(0)
	return lease, late
}

// A quorum's server does not put back a grant that is barred or has ended.
func TestLatePutBackOfAQuorumTakesNothing(t *testing.T) {
	for name, release := range map[string]func(*world) (late *testenv.Rule){
		"released by its holder": func(w *world) *testenv.Rule {
			lease, late := w.strandAPutBack(w.newHost())
			w.must(lease.Release(w.Context()))
			return late
		},
		"released by token, longer ago than a bar lasts": func(w *world) *testenv.Rule {
			lease, late := w.strandAPutBack(w.newPatientHost())
			w.must(w.newPatientHost().Release(w.Context(), "job", lease.Token()))
			w.pass(30 * time.Second)
			return late
		},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, 3, func(w *world) {
				late := release(w)
				w.pass(time.Second)
				late.Lift()
				w.pass(time.Second)
				w.wantFree("job")
			})
		})
	}
}

// A quorum's server does not agree to a grant that has ended. A forced release writes the key ended also where it
// frees nothing.
func TestQuorumServerDoesNotAgreeToAForcedGrant(t *testing.T) {
	simulate(t, 3, func(w *world) {
		first, other := w.newHost(holdfast.WithTTL(time.Hour)), w.newHost()
		w.warmUp(first)
		// The third server keeps a fence of its own, so the forced release frees nothing there. It also misses the first.
		w.must(w.servers[0].Set(":~hf:fence", "4000000000000000"))
		w.must(w.servers[1].Set(":~hf:fence", "4000000000000000"))
		late := first.links[2].Strand(testenv.First(1, isAdoption), "upstream failure")
		lease := w.hold(first, "job")
		isForce := func(args []string) bool { return slices.Contains(args, "force") }
		other.links[0].Reject(isForce, "upstream failure").MayMiss()
		other.links[2].Reject(func(args []string) bool { return testenv.Script(args) && !isForce(args) }, "upstream failure").MayMiss()
		w.must(other.ForceRelease(w.Context(), "job"))
		w.pass(0)
		late.Lift()
		w.pass(0)
		w.wantError(lease.Renew(w.Context()), holdfast.ErrLost, "lost")
	})
}

// A release ends the client's other handles at once, however the token came to be known.
func TestHandleFromTheKeysValueEndsWithTheFirst(t *testing.T) {
	simulate(t, 1, func(w *world) {
		h := w.newHost()
		first := w.hold(h, "job")
		second, err := h.Resume(w.Context(), "job", h.rdb.Get(w.Context(), "job").Val())
		w.must(err)
		w.must(first.Release(w.Context()))
		w.wantError(second.Err(), holdfast.ErrLost, "another handle")
	})
}

// A release, forced or not, ends the client's other handles at once.
func TestHandlesOnTheSameClientEndAtOnce(t *testing.T) {
	onEachTopology(t, func(w *world) {
		h := w.newHost(holdfast.WithTTL(time.Hour))
		byToken, forced, first := w.hold(h, "a"), w.hold(h, "b"), w.hold(h, "c")
		second, err := h.Resume(w.Context(), "c", first.Token())
		w.must(err)
		w.must(h.Release(w.Context(), "a", byToken.Token()))
		w.must(h.ForceRelease(w.Context(), "b"))
		w.must(first.Release(w.Context()))
		for _, lease := range []*holdfast.Lease{byToken, forced, second} {
			w.wantError(context.Cause(lease.Context()), holdfast.ErrLost, lease.Name())
		}
		w.must(h.Shutdown(w.Context()))
		w.wantNow(0)
	})
}

// A detached handle releases nothing.
func TestDetachLeavesTheLockToWhoeverHasTheToken(t *testing.T) {
	onEachTopology(t, func(w *world) {
		h, events := w.newObservedHost()
		var token string
		w.must(h.Do(w.Context(), "job", func(ctx context.Context, lease *holdfast.Lease) error {
			token = lease.Detach()
			w.wantError(context.Cause(ctx), holdfast.ErrReleased, "released")
			return nil
		}))
		w.must(h.Shutdown(w.Context()))
		w.wantNow(0)
		w.pass(ttl / 2)
		events.want(holdfast.EventReleased, 0)
		events.want(holdfast.EventRenewed)
		resumed, err := w.newHost().Resume(w.Context(), "job", token)
		w.must(err)

		resumed.Detach()
		w.must(resumed.Release(w.Context()))
		w.pass(ttl - time.Second)
		if !w.servers[0].Exists("job") {
			w.Error("a detached handle has released the lock")
		}
		w.pass(2 * time.Second)
		w.wantFree("job")
	})
}

// A huge token is refused by its length.
func TestHugeTokenIsRefusedByItsLength(t *testing.T) {
	simulate(t, 1, func(w *world) {
		token := "hf1:h:" + strings.Repeat("A", 1<<20) + ":1:20000:0:me" // which is well formed
		w.wantError(w.newHost().Release(w.Context(), "job", token), holdfast.ErrInvalid, "not a token")
	})
}

func TestHandleThatIsBeingResumedEndsWithARelease(t *testing.T) {
	simulate(t, 1, func(w *world) {
		h := w.newHost()
		first := w.hold(h, "job")
		w.must(first.Renew(w.Context())) // teaches the script
		slow := h.link.HoldReplies(testenv.First(1, testenv.Script))
		resuming := start(w, func() (*holdfast.Lease, error) { return h.Resume(w.Context(), "job", first.Token()) })
		w.must(first.Release(w.Context()))
		rival := w.hold(w.newHost(), "job")
		slow.Lift()
		if second, err := resuming.result(w); err == nil && second.Err() == nil && rival.Err() == nil {
			w.Error("two live leases, one of them on a grant that this client has released")
		}
	})
}

func TestResumeRefusesAGrantWhoseReleaseMayYetTakeEffect(t *testing.T) {
	onEachTopology(t, func(w *world) {
		h := w.newHost()
		lease := w.hold(h, "job", holdfast.WithTTL(time.Hour))
		token := lease.Token()
		lift := h.onEveryLink(func(link *testenv.Proxy) *testenv.Rule { return link.Reject(testenv.Script, "LOADING now") })
		w.wantError(lease.Release(w.Context()), holdfast.ErrUnavailable, "job")
		w.pass(5 * time.Second)
		lift()

		// The release goes on, and would free the lock under the new lease.
		resumed, err := h.Resume(w.Context(), "job", token)
		if err == nil {
			resumed.Detach()
		}
		w.wantError(err, holdfast.ErrLost, "tried to release")
		w.must(h.Shutdown(w.Context()))
		w.wantFree("job")
	})
}

func TestLateRequestAfterAStrangersReleaseIsClearedByTheFirstLease(t *testing.T) {
	simulate(t, 1, func(w *world) {
		// With recovery the stranger's release bars the id itself.
		h, stranger := w.newHost(holdfast.WithTTL(ttl), holdfast.WithRecovery(0)), w.newHost(holdfast.WithRecovery(0))
		w.warmUp(h)
		late := h.link.HoldRequests(testenv.First(1, testenv.Script))
		lease, err := h.Acquire(w.Context(), "job")
		w.must(err)
		w.must(stranger.Release(w.Context(), "job", lease.Token()))
		late.Lift()
		w.pass(time.Millisecond)
		if w.taken([]string{"job"}) != 1 {
			w.Error("the late request took nothing")
		}
		w.wantError(lease.Release(w.Context()), holdfast.ErrLost, "job")
		w.wantFree("job")
	})
}
