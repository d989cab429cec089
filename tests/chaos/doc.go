// Package chaos holds only tests: fault injection in the manner of Jepsen.
//
// Worker processes take locks of every kind and write to a store that checks fences, while a seeded
// schedule breaks workers, links and servers. The recorded history is then checked against the
// promises. The seed fixes the order and length of the faults, but not how processes interleave.
//
//	go test ./tests/chaos -v -chaos.for 1m -chaos.seed 7
package chaos
