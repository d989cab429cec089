package protocol

import (
	"strings"
	"sync"
)

// A cluster puts a key in the slot of its hash tag, or of the whole key if it has none. A tag cannot be
// appended to every key (think of "{" or "{}"), so side keys get three characters that steer their checksum.

const slotCount = 16384

func slot(key string) uint16 {
	if tag, tagged := hashTag(key); tagged {
		key = tag
	}
	return crc16(0, key) % slotCount
}

func hashTag(key string) (tag string, ok bool) {
	_, rest, _ := strings.Cut(key, "{")
	tag, _, closed := strings.Cut(rest, "}")
	return tag, closed && tag != ""
}

// padToSlot extends stem, which has no hash tag, by a separator and then to a key in the given slot.
func padToSlot(stem, separator string, slot uint16) string {
	return stem + separator + string(pad(crc16(crc16(0, stem), separator), slot)[:])
}

// pad takes a stem with the given checksum to slot. The checksum is linear, so the pad is looked up by the
// difference that it has to make.
func pad(sum, slot uint16) *[3]byte {
	return &pads()[(crc16(sum, "\x00\x00\x00")^slot)%slotCount]
}

// pads holds, for each slot, the first three-character string in ASCII order that hashes to it.
// It is part of the stored format.
var pads = sync.OnceValue(func() *[slotCount][3]byte {
	const alphabet = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"
	var table [slotCount][3]byte
	for _, a := range []byte(alphabet) {
		for _, b := range []byte(alphabet) {
			sum := crcStep(crcStep(0, a), b)
			for _, c := range []byte(alphabet) {
				if entry := &table[crcStep(sum, c)%slotCount]; entry[0] == 0 {
					*entry = [3]byte{a, b, c}
				}
			}
		}
	}
	return &table
})

// crc16 continues a CRC-16/XMODEM, the checksum of Redis Cluster.
func crc16(sum uint16, text string) uint16 {
	for i := range len(text) {
		sum = crcStep(sum, text[i])
	}
	return sum
}

func crcStep(sum uint16, b byte) uint16 {
	x := sum>>8 ^ uint16(b)
	x ^= x >> 4
	return sum<<8 ^ x<<12 ^ x<<5 ^ x
}
