package embedded

import "strings"

// A Policy is a maxmemory-policy. The server never fills up, so all that counts is which keys [Server.Evict] may take.
type Policy string

// There is one policy of each kind.
const (
	NoEviction  Policy = "noeviction"
	VolatileLRU Policy = "volatile-lru" // keys with a TTL
	AllKeysLRU  Policy = "allkeys-lru"  // any key
)

// SetPolicy outlasts [Server.SeemStarted], as a line in the configuration file would.
func (s *Server) SetPolicy(policy Policy) { s.policy.Store(&policy) }

// Wipe is what a restart without persistence is to locks. Connections stay open.
func (s *Server) Wipe() {
	s.SeemStarted(0)
	s.FlushAll()
}

// Flush is FLUSHALL, and INFO counts it. It must follow [Server.SeemStarted].
func (s *Server) Flush() {
	s.life.Load().flushes.Add(1)
	s.abortWatchers()
	s.FlushAll()
}

// Swap is SWAPDB, and INFO counts it. It must follow [Server.SeemStarted].
func (s *Server) Swap(db, other int) {
	s.life.Load().swaps.Add(1)
	s.abortWatchers()
	s.SwapDB(db, other)
}

// abortWatchers does for the keys with a TTL, and so for locks, what Redis does at a flush or a swap and miniredis leaves out.
func (s *Server) abortWatchers() {
	for _, key := range s.Keys() {
		if left := s.TTL(key); left > 0 {
			s.SetTTL(key, left)
		}
	}
}

// Evictable returns the keys that the policy lets a full server take, in order.
func (s *Server) Evictable() (keys []string) {
	for _, key := range s.Keys() {
		if s.mayEvict(key) {
			keys = append(keys, key)
		}
	}
	return keys
}

// Evict takes a key if the policy allows that, and INFO counts it. It must follow [Server.SeemStarted].
func (s *Server) Evict(key string) (evicted bool) {
	if !s.mayEvict(key) {
		return false
	}
	s.life.Load().evictions.Add(1)
	return s.Del(key)
}

func (s *Server) mayEvict(key string) bool {
	switch kind, _, _ := strings.Cut(string(*s.policy.Load()), "-"); kind {
	case "volatile":
		return s.TTL(key) > 0
	case "allkeys":
		return s.Exists(key)
	}
	return false
}
