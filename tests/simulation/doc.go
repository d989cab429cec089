// Package simulation holds only tests. They run the real client, go-redis and Lua scripts on testing/synctest's
// clock, against an in-process server and through links that fail, so that minutes pass in milliseconds.
//
//	go test ./tests/simulation -sim.seeds 2000   # search
//	go test ./tests/simulation -sim.seed 17      # repeat a failure
//
// A seed fixes the faults and what each caller does, but not how goroutines interleave. The server has no
// replication or slots: package chaos covers those on real ones.
package simulation
