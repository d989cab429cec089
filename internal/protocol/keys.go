package protocol

import (
	"strings"
)

// Reserved marks the keys and channels that holdfast adds. No lock key may contain it.
const Reserved = ":~hf:"

// SideKey names a key of some kind that belongs to a lock, and is in its cluster slot.
func SideKey(key, kind string) string { return newSideKeys(key).of(kind) }

// sideKeys has what the names of all of one lock's side keys share.
type sideKeys struct {
	lock          string
	tagged        bool
	slot, stemSum uint16
}

func newSideKeys(key string) sideKeys {
	if _, tagged := hashTag(key); tagged {
		return sideKeys{lock: key, tagged: true}
	}
	sum := crc16(0, key)
	return sideKeys{lock: key, slot: sum % slotCount, stemSum: crc16(sum, Reserved)}
}

func (k sideKeys) of(kind string) string {
	var name strings.Builder
	name.Grow(k.length(kind))
	k.write(&name, kind)
	return name.String()
}

func (k sideKeys) length(kind string) int {
	return len(k.lock) + len(Reserved) + len(kind) + len(":PAD")
}

func (k sideKeys) write(name *strings.Builder, kind string) {
	name.WriteString(k.lock)
	name.WriteString(Reserved)
	name.WriteString(kind)
	if !k.tagged {
		name.WriteByte(':')
		name.Write(pad(crc16(crc16(k.stemSum, kind), ":"), k.slot)[:])
	}
}

// keyKinds are the kinds of a lock's keys in the order of the scripts' KEYS, which start with the lock key.
var keyKinds = [...]string{"", "holders", "shares", "marker", "fence", "places", "queue", "requests", "done", "ended"}

// How many of those a script is given.
const (
	exclusiveKeys = 1 // that an exclusive grant has
	shareKeys     = 3
	usualKeys     = 8
	withRecord    = 9 // of a run-once job
	allKeys       = len(keyKinds)
)

func (s *Server) scriptKeys(key string, slotted bool, count int) []string {
	side := newSideKeys(key)
	keys := make([]string, count)
	var names strings.Builder // one allocation for them all
	names.Grow(max(count-3, 0) * side.length("requests"))
	for i, kind := range keyKinds[:count] {
		switch kind {
		case "":
			keys[i] = key
		case "fence":
			keys[i] = s.fenceKey(key, slotted)
		case "marker":
			keys[i] = s.markerKey(key, slotted)
		default:
			start := names.Len()
			side.write(&names, kind)
			keys[i] = names.String()[start:]
		}
	}
	return keys
}

// fenceKey is one key for all of a prefix's locks, or one for each slot where a script's keys must share one.
func (s *Server) fenceKey(key string, slotted bool) string {
	if slotted {
		if own := slot(key); own != slot(s.fence) {
			return padToSlot(s.fence, ":", own)
		}
	}
	return s.fence
}

// QuoteGlob returns the Redis pattern that matches just text.
func QuoteGlob(text string) string {
	return strings.NewReplacer(`\`, `\\`, `*`, `\*`, `?`, `\?`, `[`, `\[`, `]`, `\]`).Replace(text)
}
