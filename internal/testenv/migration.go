package testenv

import "slices"

// Migration is one slot on its way between two primaries.
type Migration struct {
	From, To *Server

	cluster *Cluster
	slot    int
}

// BeginMigration marks the key's slot as migrating to the next shard, and moves no key.
// The slot stays half-migrated until Finish.
func (c *Cluster) BeginMigration(key string) *Migration {
	c.t.Helper()
	m := &Migration{From: c.NodeFor(key), cluster: c, slot: c.Slot(key)}
	m.To = c.Nodes[(slices.Index(c.Nodes, m.From)+1)%len(c.Nodes)]
	if !m.To.isPrimary() {
		m.To = c.Partner(m.To)
	}
	m.To.mustDo("cluster", "setslot", m.slot, "importing", m.From.nodeID())
	m.From.mustDo("cluster", "setslot", m.slot, "migrating", m.To.nodeID())
	return m
}

// Keys returns the slot's keys that have not moved yet.
func (m *Migration) Keys() []string {
	m.cluster.t.Helper()
	keys, err := m.From.mustDo("cluster", "getkeysinslot", m.slot, 1<<20).StringSlice()
	must(m.cluster.t, "listing the slot's keys", err)
	return keys
}

// Move moves those of the keys that exist, one at a time.
func (m *Migration) Move(keys ...string) {
	m.cluster.t.Helper()
	for _, key := range keys {
		m.From.mustDo("migrate", loopback, m.To.port, key, 0, patience.Milliseconds())
	}
}

// MoveAll moves every key, and leaves the slot half-migrated.
func (m *Migration) MoveAll() {
	m.cluster.t.Helper()
	Eventually(m.cluster.t, "the slot to empty", func() bool {
		m.Move(m.Keys()...)
		return len(m.Keys()) == 0
	})
}

// Finish moves the remaining keys and gives the slot to its new owner.
func (m *Migration) Finish() {
	m.cluster.t.Helper()
	m.MoveAll()
	owner := m.To.nodeID()
	m.To.mustDo("cluster", "setslot", m.slot, "node", owner)
	for _, node := range m.cluster.Nodes {
		if node != m.To && node.isPrimary() {
			node.mustDo("cluster", "setslot", m.slot, "node", owner)
		}
	}
}
