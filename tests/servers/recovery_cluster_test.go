package servers

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/holdfast-go/holdfast"
	"github.com/holdfast-go/holdfast/internal/testenv"
)

// moveMarker migrates the slot of each copy of a node's marker to the next node, and calls meanwhile at each step.
func moveMarker(t *testing.T, c *testenv.Cluster, node *testenv.Server, meanwhile func()) {
	t.Helper()
	keys := node.Client().Keys(t.Context(), ":~hf:marker:*").Val()
	slices.SortFunc(keys, func(a, b string) int { return cmp.Or(len(b)-len(a), strings.Compare(b, a)) }) // the home goes last
	for _, key := range keys {
		migration := c.BeginMigration(key)
		migration.MoveAll()
		outlastRecheck()
		meanwhile()
		migration.Finish()
		meanwhile()
	}
}

func tagOn(c *testenv.Cluster, node *testenv.Server) string { return "{" + nameOn(c, node, true) + "}" }

func TestMarkerFollowsAResharding(t *testing.T) {
	t.Parallel()
	for _, policy := range []string{"noeviction", "volatile-lru"} {
		t.Run(policy, func(t *testing.T) {
			t.Parallel()
			c := testenv.NewCluster(t, append(calmCluster, "--maxmemory-policy", policy)...)
			from, to := c.Nodes[0], c.Nodes[1]
			// Without its marker, a node with this trace of a promotion would begin a window.
			promoted := editInfo("master_replid2:0", "master_replid2:1")
			connect := func() *holdfast.Client {
				return newRecovering(t, hookedCluster(c, promoted))
			}
			here, there := tagOn(c, from), tagOn(c, to)
			locks := connect()
			leases := holdEveryMode(t, locks, here)
			moveMarker(t, c, from, func() {
				newcomer := connect()
				for _, tag := range []string{here, there} {
					wantFree(t, newcomer, tag)
					wantFree(t, locks, tag)
				}
			})

			if policy == "noeviction" {
				runWords(t, from, "flushall")
			} else {
				evictAll(t, from)
				outlastRecheck()
			}
			wantRecovering(t, connect(), here+"shared")
			wantAllKept(t, locks, leases)
			wantFree(t, locks, there)
		})
	}
}

func hookedCluster(c *testenv.Cluster, hook redis.Hook) *redis.ClusterClient {
	rdb := c.Client()
	rdb.OnNewNode(func(node *redis.Client) { node.AddHook(hook) })
	return rdb
}

// Another node's record says nothing of the node that it has moved to.
func TestMarkerMovesOntoANodeThatHasNone(t *testing.T) {
	t.Parallel()
	c := testenv.NewCluster(t, calmCluster...)
	from, to := c.Nodes[0], c.Nodes[1]
	empty := func() {
		for _, key := range to.Client().Keys(t.Context(), "*").Val() {
			must(t, to.Client().Del(t.Context(), key).Err())
		}
	}
	empty()
	moveMarker(t, c, from, func() {})
	wantRecovering(t, newLocks(t, c.Client(), holdfast.WithRecovery(longTTL)), tagOn(c, to))

	empty()
	wantFree(t, newRecovering(t, hookedCluster(c, asIfOld)), tagOn(c, from))
	moveMarker(t, c, from, func() {})
	wantFree(t, newRecovering(t, hookedCluster(c, asIfOld)), tagOn(c, to))
}

func TestWindowMovesWithTheSlotOfATaggedPrefix(t *testing.T) {
	t.Parallel()
	c := testenv.NewCluster(t, calmCluster...)
	connect := func() *holdfast.Client {
		return newRecovering(t, hookedCluster(c, asIfOld), holdfast.WithPrefix("{app}"))
	}
	locks := connect()
	c.BeginMigration("{app}").Finish()
	leases := holdEveryMode(t, locks, "")
	runWords(t, c.NodeFor("{app}"), "flushall")
	wantRecovering(t, connect(), "free")
	c.BeginMigration("{app}").Finish()
	wantRecovering(t, connect(), "free")
	wantAllKept(t, locks, leases)
}

// Such a cluster has a marker for each slot.
func TestClusterThatForbidsUndeclaredKeys(t *testing.T) {
	t.Parallel()
	strict := mockServer(`if command == 'INFO' then
		return (string.gsub(call(command, ...), 'uptime_in_seconds:', 'uptime_in_seconds:8640'))
	elseif args[1] and not string.find(command, 'PUB') and not string.find(table.concat(KEYS, ' ') .. ' ', args[1] .. ' ', 1, true) then
		return fail('ERR script tried accessing undeclared key')
	end`)
	c := testenv.NewCluster(t, calmCluster...)
	connect := func() *holdfast.Client { return newRecovering(t, hookedCluster(c, strict)) }
	useNewSlots := func(locks *holdfast.Client, stem string) {
		t.Helper()
		for i := range 12 {
			wantFree(t, locks, fmt.Sprint(stem, i))
		}
	}
	locks := connect()
	useNewSlots(locks, "first")
	checkEveryKind(t, locks, connect(), "")

	for _, node := range c.Nodes {
		tag := tagOn(c, node)
		leases := holdEveryMode(t, locks, tag)
		runWords(t, node, "flushall")
		wantRecovering(t, connect(), tag+"semaphore")
		wantRecovering(t, locks, tag+"shared")
		wantAllKept(t, locks, leases)
		backdateWindow(t, node.Client())
	}
	useNewSlots(connect(), "second")

	// Where a marker can be evicted, another slot's does not speak for it.
	node := c.Nodes[0]
	tag := tagOn(c, node)
	runWords(t, node, "config set maxmemory-policy allkeys-lru")
	evictAll(t, node)
	rival := connect()
	wantRecovering(t, rival, otherSlotOn(c, node, tag))
	backdateWindow(t, node.Client())
	wantRecovering(t, rival, tag+"semaphore")
}

func otherSlotOn(c *testenv.Cluster, node *testenv.Server, tag string) string {
	for i := 0; ; i++ {
		if other := fmt.Sprint("{other", i, "}"); c.NodeFor(other) == node && c.Slot(other) != c.Slot(tag) {
			return other
		}
	}
}
