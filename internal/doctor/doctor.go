// Package doctor finds out whether locks work on a server, and what would
// weaken their promises there.
package doctor

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/holdfast-go/holdfast"
)

// Verdict is the outcome of one check.
type Verdict string

// The verdicts.
const (
	OK      Verdict = "ok"
	Warn    Verdict = "warn"    // locks work, with weaker promises or fewer features
	Fail    Verdict = "fail"    // locks do not work
	Unknown Verdict = "unknown" // the server would not say
)

// Finding is the result of one check. Its JSON fields are permanent.
type Finding struct {
	Check   string  `json:"check"`
	Server  string  `json:"server"` // empty for a check of the whole
	Verdict Verdict `json:"verdict"`
	Detail  string  `json:"detail"`
	Remedy  string  `json:"remedy"` // empty if there is nothing to do
}

// Setup is what to examine, and how its user means to lock.
type Setup struct {
	Clients  []redis.UniversalClient // several for a quorum
	Labels   []string                // of each client
	NewLocks func(...holdfast.ClientOption) (*holdfast.Client, error)

	Name     string // of a lock that nobody else uses
	Key      string // of that lock
	Prefix   string
	TTL      time.Duration
	Replicas int
	Recovery time.Duration // zero if off

	NameOnEachPrimary []string // of locks, which are only read
}

func (p Setup) quorum() bool { return len(p.Clients) > 1 }

// checkTimeout bounds the trial, and the questions to each server.
const checkTimeout = 8 * time.Second

// Examine runs every check. The error is the library's, about p's options.
func Examine(ctx context.Context, p Setup) ([]Finding, error) {
	findings, err := tryLocks(ctx, p)
	if err != nil {
		return nil, err
	}
	servers := primaries(ctx, p)
	results := make([][]Finding, len(servers))
	var asking sync.WaitGroup
	for i, s := range servers {
		asking.Go(func() { results[i] = s.examine(ctx) })
	}
	asking.Wait()
	findings = append(findings, slices.Concat(results...)...)
	recovery := p.recovery(ctx)
	recovery.Check = "recovery"
	return append(findings, recovery), ctx.Err()
}

// Works reports whether locks work.
func Works(findings []Finding) bool {
	return !slices.ContainsFunc(findings, func(f Finding) bool { return f.Verdict == Fail })
}

func primaries(ctx context.Context, p Setup) []server {
	var mu sync.Mutex // guards servers
	var servers []server
	add := func(label string, rdb *redis.Client) {
		mu.Lock()
		defer mu.Unlock()
		servers = append(servers, server{Setup: p, label: label, rdb: rdb})
	}
	for i, client := range p.Clients {
		switch client := client.(type) {
		case *redis.Client:
			add(p.Labels[i], client)
		case *redis.ClusterClient:
			// The trial has reported a cluster whose nodes cannot be listed.
			_ = client.ForEachMaster(ctx, func(_ context.Context, node *redis.Client) error {
				add(node.Options().Addr, node)
				return nil
			})
		}
	}
	slices.SortFunc(servers, func(a, b server) int { return strings.Compare(a.label, b.label) })
	return servers
}

func found(verdict Verdict, format string, args ...any) Finding {
	return Finding{Verdict: verdict, Detail: fmt.Sprintf(format, args...)}
}

func (f Finding) remedy(format string, args ...any) Finding {
	f.Remedy = fmt.Sprintf(format, args...)
	return f
}
