//go:build unix

package main

import (
	"context"
	"encoding/json"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/holdfast-go/holdfast"
	"github.com/holdfast-go/holdfast/internal/testenv"
)

// price is what the migrations leave if each runs once.
const price = 30

// customers place the orders 1, 2, 3 and so on. Each order goes to one instance after another until it is placed.
type customers struct {
	t             *testing.T
	begun, placed atomic.Int64
	stop          func() // returns once every order that was begun has been placed
}

// Neighbouring orders have one user, so that the instances contend for that user's lock.
const ordersPerUser = 20

func userOf(order int) string { return "user" + strconv.Itoa(order/ordersPerUser) }

func startCustomers(t *testing.T, addrs []string) *customers {
	ordering, stopOrdering := context.WithCancel(t.Context())
	var running sync.WaitGroup
	c := &customers{t: t}
	c.stop = func() {
		stopOrdering()
		testenv.Eventually(t, "the last orders", func() bool { return c.placed.Load() == c.begun.Load() })
		running.Wait()
	}
	t.Cleanup(running.Wait)
	for range 4 {
		running.Go(func() {
			for ordering.Err() == nil {
				c.place(int(c.begun.Add(1)), addrs)
			}
		})
	}
	return c
}

func (c *customers) place(order int, addrs []string) {
	for try := order; c.t.Context().Err() == nil; try++ {
		time.Sleep(20 * time.Millisecond) // leaves the machine to the service
		if status, _ := sendOrder(addrs[try%len(addrs)], userOf(order), order); status == http.StatusOK {
			c.placed.Add(1)
			return
		}
	}
}

func (c *customers) awaitProgress() {
	c.t.Helper()
	goal := c.placed.Load() + 2*ordersPerUser
	testenv.Eventually(c.t, "more orders", func() bool { return c.placed.Load() >= goal })
}

func newLocks(t *testing.T, rdb *redis.Client) *holdfast.Client {
	locks, err := holdfast.New(rdb, holdfast.WithPrefix("lock:"))
	must(t, err)
	t.Cleanup(func() { _ = locks.Close() })
	return locks
}

func checkpointOf(t *testing.T, rdb *redis.Client, partition string) (saved tally) {
	t.Helper()
	must(t, rdb.HGetAll(t.Context(), "checkpoint:"+partition).Scan(&saved))
	return saved
}

func TestNothingIsLostOrDoubledByADeployAKillAndARestartOfRedis(t *testing.T) {
	t.Parallel()
	const oldPartitions, newPartitions = 2, 4
	server := testenv.NewServer(t, "--appendonly", "yes", "--appendfsync", "no") // which outlasts the process
	rdb := server.Client()
	addrs := []string{testenv.UnusedAddr(t), testenv.UnusedAddr(t)}
	launch := func(addr string, partitions int) *instance {
		return start(t, addr, "-redis", "redis://"+server.Addr(), "-recovery", "3s", "-checkpoint", "500ms", "-partitions", strconv.Itoa(partitions))
	}
	instances := []*instance{launch(addrs[0], oldPartitions), launch(addrs[1], oldPartitions)}
	for _, i := range instances {
		i.awaitReady()
	}
	customers := startCustomers(t, addrs)
	customers.awaitProgress()

	for n, old := range instances {
		old.terminate()
		old.wantCleanExit()
		instances[n] = launch(old.addr, newPartitions)
		instances[n].awaitReady()
		customers.awaitProgress()
	}

	for _, i := range instances {
		i.awaitLog("counted") // so the kill comes after the partitions have been divided
	}
	instances[0].kill()
	customers.awaitProgress()
	instances[0] = launch(addrs[0], newPartitions)
	instances[0].awaitReady()
	customers.awaitProgress()

	server.Restart()
	customers.awaitProgress()
	customers.stop()

	timesSold := map[string]int{}
	for n := range newPartitions {
		partition := partitionName(n)
		entries, err := rdb.LRange(t.Context(), partition, 0, -1).Result()
		must(t, err)
		for _, entry := range entries {
			var sold sale
			must(t, json.Unmarshal([]byte(entry), &sold))
			timesSold[sold.Order]++
		}
		want := tally{Sales: int64(len(entries)), Total: price * len(entries)}
		testenv.Eventually(t, partition+" to be counted", func() bool { return checkpointOf(t, rdb, partition).Sales >= want.Sales })
		if saved := checkpointOf(t, rdb, partition); saved.Sales != want.Sales || saved.Total != want.Total {
			t.Errorf("%s has the checkpoint %+v, want %+v", partition, saved, want)
		}
	}
	owed := map[string]int{}
	for order := 1; order <= int(customers.placed.Load()); order++ {
		owed[userOf(order)] += price
		if times := timesSold[strconv.Itoa(order)]; times != 1 {
			t.Errorf("order %d was sold %d times", order, times)
		}
	}
	for user, want := range owed {
		if spent, err := rdb.Get(t.Context(), "spent:"+user).Int(); spent != want {
			t.Errorf("%s has spent %d (%v), want %d", user, spent, err, want)
		}
	}
	for _, i := range instances {
		i.terminate()
		i.wantCleanExit()
	}
}

// startReady starts an instance, and waits until it takes orders.
func startReady(t *testing.T, redisAddr string, flags ...string) *instance {
	t.Helper()
	i := start(t, testenv.UnusedAddr(t), append(flags, "-redis", "redis://"+redisAddr)...)
	i.awaitReady()
	return i
}

func wantAnswer(t *testing.T, i *instance, order, wantStatus int, wantText string) {
	t.Helper()
	if status, body := sendOrder(i.addr, "ann", order); status != wantStatus || !strings.Contains(body, wantText) {
		t.Errorf("order %d got %d %q, want %d %q", order, status, body, wantStatus, wantText)
	}
}

func TestAShutdownFinishesItsRequestsSavesItsCountAndLeavesNoLock(t *testing.T) {
	t.Parallel()
	ctx, server := t.Context(), testenv.NewServer(t)
	rdb := server.Client()
	locks := newLocks(t, rdb)
	service := startReady(t, server.Addr(), "-partitions", "1", "-checkpoint", "1h")
	wantAnswer(t, service, 1, http.StatusOK, "placed")
	service.awaitLog("counted")

	obstacle, err := locks.Acquire(ctx, "user:ann")
	must(t, err)
	var inFlight sync.WaitGroup
	defer inFlight.Wait()
	inFlight.Go(func() { wantAnswer(t, service, 2, http.StatusOK, "placed") })
	testenv.Eventually(t, "the request to wait", func() bool {
		status, err := locks.Status(ctx, "user:ann")
		return err == nil && len(status.Waiters) == 1
	})
	service.terminate()
	testenv.Eventually(t, "the service to stop listening", func() bool { return service.probe() == 0 })
	must(t, obstacle.Release(ctx))
	service.wantCleanExit()

	if saved := checkpointOf(t, rdb, partitionName(0)); saved.Sales == 0 {
		t.Error("there is no last checkpoint")
	}
	for status, err := range locks.List(ctx, "*") {
		must(t, err)
		if len(status.Holders) > 0 {
			t.Errorf("%s is left", status.Name)
		}
	}
}

func TestAnOrderInDoubtIsChargedOnceWhenItIsSentAgain(t *testing.T) {
	t.Parallel()
	server := testenv.NewServer(t)
	proxy := testenv.NewProxy(t, server.Addr())
	service := startReady(t, proxy.Addr(), "-checkpoint", "1h")

	proxy.DropReply(testenv.First(1, testenv.Commit()))
	wantAnswer(t, service, 1, http.StatusServiceUnavailable, "may have been placed")
	wantAnswer(t, service, 1, http.StatusOK, "placed")
	if spent, err := server.Client().Get(t.Context(), "spent:ann").Int(); spent != price {
		t.Errorf("spent %d (%v), want %d", spent, err, price)
	}
}

func TestTheProbeSeesAServerThatAnswersAndGrantsNothing(t *testing.T) {
	t.Parallel()
	ctx, server := t.Context(), testenv.NewServer(t)
	rdb := server.Client()
	service := startReady(t, server.Addr())

	must(t, rdb.ConfigSet(ctx, "maxmemory", "1").Err())
	must(t, rdb.Ping(ctx).Err())
	if status := service.probe(); status != http.StatusServiceUnavailable {
		t.Errorf("the probe of a full server got %d", status)
	}
	must(t, rdb.ConfigSet(ctx, "maxmemory", "0").Err())
	service.awaitReady()
}

func TestTheShopOpensAgainOnAServerThatKeepsNoData(t *testing.T) {
	t.Parallel()
	server := testenv.NewServer(t)
	rdb := server.Client()
	service := startReady(t, server.Addr(), "-recovery", "3s", "-partitions", "1", "-checkpoint", "100ms")
	sell := func(orders ...int) {
		for _, order := range orders {
			wantAnswer(t, service, order, http.StatusOK, "placed")
		}
		testenv.Eventually(t, "the sales to be counted", func() bool {
			return checkpointOf(t, rdb, partitionName(0)).Total == price*len(orders)
		})
	}
	sell(1, 2, 3)

	server.Restart()
	service.awaitReady()
	service.awaitLog("lost the shop's data")
	sell(4)
}

func TestASecondInstanceOnTheEmbeddedServerRepeatsNeitherMigrationNorReport(t *testing.T) {
	t.Parallel()
	first := start(t, testenv.UnusedAddr(t))
	first.awaitLog("reporting")
	redisAddr := regexp.MustCompile(`redis://(\S+)`).FindStringSubmatch(first.log())[1]
	report := regexp.MustCompile(`report:\S+`).FindString(first.log())

	second := start(t, testenv.UnusedAddr(t), "-redis", "redis://"+redisAddr)
	second.awaitLog("the report is done")
	if strings.Contains(second.log(), "reporting name="+report) {
		t.Errorf("both instances wrote %s", report)
	}
	second.awaitReady()
	for order := range creditLimit / price {
		wantAnswer(t, second, order, http.StatusOK, "placed")
	}
	wantAnswer(t, first, creditLimit/price, http.StatusPaymentRequired, "credit limit")
}
