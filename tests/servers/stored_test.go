package servers

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/holdfast-go/holdfast"
	"github.com/holdfast-go/holdfast/internal/testenv"
)

// What a release has stored must open for ever. These tests have its keys, values and tokens as literals, which no
// change to the product may edit. A release that stores something new adds a test.

const (
	storedOwner = "web 1:~é"
	storedFence = 1767225600000001
	storedToken = "hf1:h:25D7ZIT6DLGH65CCXRSCWEBMCU:1767225600000001:3600000:0:web+1:%7E%C3%A9"
)

// writeStored runs a command for each line, whose arguments are separated by " | ". Every key that it writes lasts a
// minute less than the TTL in the tokens, so that a renewal shows. $END is that time in ms, and $NOW is the time in µs.
func writeStored(t *testing.T, rdb redis.UniversalClient, lines ...string) {
	t.Helper()
	now := time.Now()
	end := now.Add(longTTL - time.Minute).UnixMilli()
	times := strings.NewReplacer("$NOW", fmt.Sprint(now.UnixMicro()), "$END", fmt.Sprint(end))
	_, err := rdb.TxPipelined(t.Context(), func(tx redis.Pipeliner) error {
		for _, line := range lines {
			var args []any
			for arg := range strings.SplitSeq(times.Replace(line), " | ") {
				args = append(args, arg)
			}
			tx.Do(t.Context(), args...)
			tx.Do(t.Context(), "PEXPIREAT", args[1], end)
		}
		return nil
	})
	must(t, err)
}

func newStored(t *testing.T, lines ...string) (*holdfast.Client, *redis.Client) {
	t.Helper()
	rdb := testenv.NewServer(t).Client()
	writeStored(t, rdb, lines...)
	return newLocks(t, rdb, holdfast.WithPrefix("lock:"), holdfast.WithTTL(longTTL)), rdb
}

// wantStoredHolders compares all but the times.
func wantStoredHolders(t *testing.T, locks *holdfast.Client, name string, want ...holdfast.Holder) {
	t.Helper()
	got := statusOf(t, locks, name).Holders
	for i := range got {
		got[i].Held, got[i].Remaining = 0, 0
	}
	if !slices.Equal(got, want) {
		t.Fatalf("%q is held by\n%+v, want\n%+v", name, got, want)
	}
}

func wantLocked(t *testing.T, locks *holdfast.Client, name string, opts ...holdfast.Option) {
	t.Helper()
	_, err := locks.TryAcquire(t.Context(), name, opts...)
	wantError(t, err, holdfast.ErrLocked)
}

// renewStored resumes and renews a grant, and checks that its lock key lasts longer for it.
func renewStored(t *testing.T, locks *holdfast.Client, rdb *redis.Client, name, token string) *holdfast.Lease {
	t.Helper()
	before := rdb.PTTL(t.Context(), "lock:"+name).Val()
	lease, err := locks.Resume(t.Context(), name, token)
	must(t, err)
	must(t, lease.Renew(t.Context()))
	if after := rdb.PTTL(t.Context(), "lock:"+name).Val(); after <= before {
		t.Errorf("the key's TTL was %s, and is %s after a renewal", before, after)
	}
	return lease
}

func TestStoredExclusiveLock(t *testing.T) {
	t.Parallel()
	locks, rdb := newStored(t, "SET | lock:job | "+storedToken)
	wantStoredHolders(t, locks, "job", holdfast.Holder{Owner: storedOwner, Mode: holdfast.ModeExclusive, Permits: 1, Fence: storedFence})
	var listed []string
	for status, err := range locks.List(t.Context(), "") {
		must(t, err)
		listed = append(listed, status.Name)
	}
	if !slices.Equal(listed, []string{"job"}) {
		t.Errorf("List gave %q", listed)
	}
	wantLocked(t, locks, "job")

	lease := renewStored(t, locks, rdb, "job", storedToken)
	if lease.Fence() != storedFence {
		t.Errorf("the fence is %d", lease.Fence())
	}
	must(t, lease.Release(t.Context()))
	hold(t, locks, "job")
}

func TestStoredRevokedLock(t *testing.T) {
	t.Parallel()
	locks, _ := newStored(t, "SET | lock:job | hf1:r:25D7ZIT6DLGH65CCXRSCWEBMCU:1767225600000001:3600000:0:web+1:%7E%C3%A9")
	wantStoredHolders(t, locks, "job", holdfast.Holder{Owner: storedOwner, Mode: holdfast.ModeExclusive, Permits: 1, Fence: storedFence, Revoked: true})
	wantLocked(t, locks, "job")
	_, err := locks.Resume(t.Context(), "job", storedToken)
	wantError(t, err, holdfast.ErrRevoked)
	must(t, locks.Release(t.Context(), "job", storedToken))
	hold(t, locks, "job")
}

func TestStoredCoolingLock(t *testing.T) {
	t.Parallel()
	locks, _ := newStored(t, "SET | lock:job | hf1:c:KFU2SPSX4FZTRYP5TOXOX64CUG:1767225600000001:3600000:3600000:cron")
	wantStoredHolders(t, locks, "job", holdfast.Holder{Owner: "cron", Mode: holdfast.ModeExclusive, Permits: 1, Fence: storedFence, Cooling: true})
	wantLocked(t, locks, "job")
	_, err := locks.Resume(t.Context(), "job", "hf1:h:KFU2SPSX4FZTRYP5TOXOX64CUG:1767225600000001:3600000:3600000:cron")
	wantError(t, err, holdfast.ErrLost)
	must(t, locks.ForceRelease(t.Context(), "job"))
	hold(t, locks, "job")
}

func TestStoredMinimumHold(t *testing.T) {
	t.Parallel()
	locks, rdb := newStored(t, "SET | lock:job | hf1:h:KFU2SPSX4FZTRYP5TOXOX64CUG:$NOW:20000:3600000:cron")
	must(t, locks.Release(t.Context(), "job", rdb.Get(t.Context(), "lock:job").Val()))
	if holders := statusOf(t, locks, "job").Holders; len(holders) != 1 || !holders[0].Cooling {
		t.Errorf("after its release it is held by %+v", holders)
	}
}

func TestStoredReadLock(t *testing.T) {
	t.Parallel()
	const (
		held    = "hf1:s:YW4LC653JICMAC66DNMKD542RW:1767225600000001:3600000:0:web+1:%7E%C3%A9"
		revoked = "hf1:s:555OWRCJD6V55I2VYZ4L2VJYJW:1767225600000002:3600000:0:other"
	)
	locks, rdb := newStored(t,
		"SET | lock:doc | hf1:shared",
		"ZADD | lock:doc:~hf:holders:1nv | $END | YW4LC653JICMAC66DNMKD542RW | $END | 555OWRCJD6V55I2VYZ4L2VJYJW",
		"HSET | lock:doc:~hf:shares:1Oe | YW4LC653JICMAC66DNMKD542RW | h 1767225600000001 1 0 3600000:0:web+1:%7E%C3%A9",
		"HSET | lock:doc:~hf:shares:1Oe | 555OWRCJD6V55I2VYZ4L2VJYJW | r 1767225600000002 1 0 3600000:0:other",
	)
	wantStoredHolders(t, locks, "doc",
		holdfast.Holder{Owner: storedOwner, Mode: holdfast.ModeShared, Permits: 1, Fence: storedFence},
		holdfast.Holder{Owner: "other", Mode: holdfast.ModeShared, Permits: 1, Fence: storedFence + 1, Revoked: true},
	)
	_, err := locks.Resume(t.Context(), "doc", revoked)
	wantError(t, err, holdfast.ErrRevoked)
	lease := renewStored(t, locks, rdb, "doc", held)
	must(t, hold(t, locks, "doc", holdfast.Shared()).Release(t.Context()))

	must(t, lease.Release(t.Context()))
	wantLocked(t, locks, "doc")
	must(t, locks.Release(t.Context(), "doc", revoked))
	hold(t, locks, "doc")
}

// The name has a hash tag, so its side keys have no padding.
func TestStoredSemaphore(t *testing.T) {
	t.Parallel()
	const name = "{db}pool"
	locks, rdb := newStored(t,
		"SET | lock:{db}pool | hf1:semaphore",
		"ZADD | lock:{db}pool:~hf:holders | $END | VEXD6LJHLUFYBNNTI32KOAECZ6 | $END | 7XXSUBJ3YYXN7MBVQTJX6PSOK6",
		"HSET | lock:{db}pool:~hf:shares | -limits | 3=1,4=2",
		"HSET | lock:{db}pool:~hf:shares | VEXD6LJHLUFYBNNTI32KOAECZ6 | h 1767225600000001 1 3 3600000:0:strict",
		"HSET | lock:{db}pool:~hf:shares | 7XXSUBJ3YYXN7MBVQTJX6PSOK6 | h 1767225600000002 2 4 3600000:0:wide",
	)
	wantStoredHolders(t, locks, name,
		holdfast.Holder{Owner: "strict", Mode: holdfast.ModeSemaphore, Permits: 1, Fence: storedFence},
		holdfast.Holder{Owner: "wide", Mode: holdfast.ModeSemaphore, Permits: 2, Fence: storedFence + 1},
	)
	wantLocked(t, locks, name, holdfast.Semaphore(4)) // the smallest limit counts

	strict := renewStored(t, locks, rdb, name, "hf1:s:VEXD6LJHLUFYBNNTI32KOAECZ6:1767225600000001:3600000:0:strict")
	must(t, strict.Release(t.Context()))
	wantLocked(t, locks, name, holdfast.Semaphore(4), holdfast.WithPermits(3))
	must(t, hold(t, locks, name, holdfast.Semaphore(4), holdfast.WithPermits(2)).Release(t.Context()))

	must(t, locks.Release(t.Context(), name, "hf1:s:7XXSUBJ3YYXN7MBVQTJX6PSOK6:1767225600000002:3600000:0:wide"))
	hold(t, locks, name)
}

// The last to arrive has a head start of a minute. The reader polls, and the others listen.
func TestStoredQueue(t *testing.T) {
	t.Parallel()
	const inbox = "lock::~hf:inbox:QAN7KINSSKGZCP7COVBPJLFULG"
	locks, rdb := newStored(t,
		"SET | lock:job | "+storedToken,
		"ZADD | lock:job:~hf:queue:0Az | 1767225601000000 | RPK5KCADZ6CJSHH2MMUYI3OAGX | 1767225602000000 | 555OWRCJD6V55I2VYZ4L2VJYJW",
		"ZADD | lock:job:~hf:queue:0Az | 1767225543000000 | PA2TYZWW55HHBSIHC7JLF76NMW",
		"ZADD | lock:job:~hf:places:1oU | $END | RPK5KCADZ6CJSHH2MMUYI3OAGX | $END | 555OWRCJD6V55I2VYZ4L2VJYJW | $END | PA2TYZWW55HHBSIHC7JLF76NMW",
		"HSET | lock:job:~hf:requests:0FS | RPK5KCADZ6CJSHH2MMUYI3OAGX | 1767225601000000 $END 1 semaphore 2 3 3600000:0:counter "+inbox,
		"HSET | lock:job:~hf:requests:0FS | 555OWRCJD6V55I2VYZ4L2VJYJW | 1767225602000000 $END 1 shared 1 0 3600000:0:reader ",
		"HSET | lock:job:~hf:requests:0FS | PA2TYZWW55HHBSIHC7JLF76NMW | 1767225603000000 $END 3 exclusive 1 0 3600000:0:urgent "+inbox,
	)
	listener := rdb.Subscribe(t.Context(), inbox)
	defer listener.Close()
	_, err := listener.Receive(t.Context())
	must(t, err)

	got := statusOf(t, locks, "job").Waiters
	for i := range got {
		got[i].Waited = 0
	}
	want := []holdfast.Waiter{
		{Owner: "urgent", Mode: holdfast.ModeExclusive, Permits: 1},
		{Owner: "counter", Mode: holdfast.ModeSemaphore, Permits: 2},
		{Owner: "reader", Mode: holdfast.ModeShared, Permits: 1},
	}
	if !slices.Equal(got, want) {
		t.Fatalf("the waiters are\n%+v, want\n%+v", got, want)
	}

	must(t, locks.Release(t.Context(), "job", storedToken))
	wantHeldBy(t, locks, "job", "urgent")
	must(t, locks.ForceRelease(t.Context(), "job"))
	wantHeldBy(t, locks, "job", "counter")
}

// Ids are random, so the mark takes the place of a waiter of today's.
func TestStoredSpentMarkBarsItsID(t *testing.T) {
	t.Parallel()
	const queue, requests = "lock:job:~hf:queue:0Az", "lock:job:~hf:requests:0FS"
	ctx := t.Context()
	locks, rdb := newStored(t, "SET | lock:job | "+storedToken)
	waiter := startAcquire(t, locks, "job")
	awaitNotifiable(t, rdb, "lock:job", 1)
	id := rdb.ZRange(ctx, queue, 0, 0).Val()[0]
	place := strings.Fields(rdb.HGet(ctx, requests, id).Val())

	writeStored(t, rdb, "ZREM | "+queue+" | "+id, "ZADD | lock:job:~hf:places:1oU | $END | "+id, "HSET | "+requests+" | "+id+" | spent")
	must(t, rdb.Publish(ctx, place[len(place)-1], id).Err()) // which makes it ask again
	must(t, locks.Release(ctx, "job", storedToken))
	if token := waiter.granted().Token(); strings.Contains(token, id) {
		t.Errorf("the barred id was granted: %s", token)
	}
}

func TestStoredOnceRecord(t *testing.T) {
	t.Parallel()
	locks, rdb := newStored(t, "SET | lock:report:~hf:done:4NE | $NOW")
	began, err := rdb.Get(t.Context(), "lock:report:~hf:done:4NE").Int64()
	must(t, err)
	if got := statusOf(t, locks, "report").LastSuccess; got.UnixMicro() != began {
		t.Errorf("the last success was at %s, want %s", got, time.UnixMicro(began))
	}
	runs := func() bool {
		ran, err := locks.Once(t.Context(), "report", longTTL, func(context.Context, *holdfast.Lease) error { return nil })
		must(t, err)
		return ran
	}
	if runs() {
		t.Error("it ran again")
	}
	must(t, locks.Forget(t.Context(), "report"))
	if !runs() {
		t.Error("it did not run once it was forgotten")
	}
}

// The stored fence is ahead of the clock, as after that has stepped back.
func TestStoredFenceIsCountedOnFrom(t *testing.T) {
	t.Parallel()
	check := func(t *testing.T, rdb redis.UniversalClient, key string) {
		writeStored(t, rdb, "SET | "+key+" | 4102444800000000")
		if fence := hold(t, newLocks(t, rdb, holdfast.WithPrefix("lock:")), "job").Fence(); fence <= 4102444800000000 {
			t.Errorf("the next fence is %d", fence)
		}
	}
	t.Run("server", func(t *testing.T) { check(t, testenv.NewServer(t).Client(), "lock::~hf:fence") })
	t.Run("cluster", func(t *testing.T) { check(t, testenv.NewCluster(t).Client(), "lock::~hf:fence:2Fy") })
}

// startedLongAgo is the record of a server that has been the primary for longer than any window.
func startedLongAgo(t *testing.T, rdb *redis.Client) string {
	info, err := rdb.InfoMap(t.Context()).Result()
	must(t, err)
	return info["Server"]["run_id"] + " " + info["Replication"]["master_replid"] + " - 0 1767225600000"
}

// A new server would otherwise be in its window.
func TestStoredStartSparesAWindow(t *testing.T) {
	t.Parallel()
	options := []holdfast.ClientOption{holdfast.WithPrefix("lock:"), holdfast.WithRecovery(longTTL)}
	t.Run("server", func(t *testing.T) {
		rdb := testenv.NewServer(t).Client()
		writeStored(t, rdb, "SET | lock::~hf:started | "+startedLongAgo(t, rdb))
		hold(t, newLocks(t, rdb, options...), "job")
	})
	t.Run("cluster", func(t *testing.T) {
		cluster := testenv.NewCluster(t)
		node := cluster.NodeFor("lock:job").Client()
		for _, n := range []string{"2", "3", "6", "7"} { // the first four whose slots that node has
			writeStored(t, node, "SET | lock::~hf:started:"+n+" | "+startedLongAgo(t, node))
		}
		hold(t, newLocks(t, cluster.Client(), options...), "job")
	})
}

// The server comes back from a snapshot that has neither lock, and says that one of them was released.
func TestStoredEndIsNotRestored(t *testing.T) {
	t.Parallel()
	ctx, server := t.Context(), testenv.NewServer(t)
	rdb := server.Client()
	writeStored(t, rdb, "ZADD | lock:job:~hf:ended:3PT | $END | 25D7ZIT6DLGH65CCXRSCWEBMCU")
	must(t, rdb.Save(ctx).Err())
	must(t, rdb.Del(ctx, "lock:job:~hf:ended:3PT").Err())

	writeStored(t, rdb, "SET | lock::~hf:started | "+startedLongAgo(t, rdb), "SET | lock:job | "+storedToken, "SET | lock:kept | "+storedToken)
	locks := newLocks(t, rdb, holdfast.WithPrefix("lock:"), holdfast.WithRecovery(longTTL))
	ended, kept := renewStored(t, locks, rdb, "job", storedToken), renewStored(t, locks, rdb, "kept", storedToken)

	server.RestartWith(func() {})
	must(t, kept.Renew(ctx))
	wantHeldBy(t, locks, "kept", storedOwner)
	wantError(t, ended.Renew(ctx), holdfast.ErrLost)
	wantStoredHolders(t, locks, "job")
}
