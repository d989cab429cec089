// Package dryrun lets a package that is built on the API learn what the options of an acquiring call come to.
// Such a call checks its arguments, sends nothing and tells no observer.
package dryrun

import (
	"context"
	"errors"
	"time"
)

// Terms are what a call would have asked for.
type Terms struct {
	Owner     string
	Exclusive bool
	Wait      time.Duration
}

type termsKey struct{}

// Of makes a dry run of a client's Do. The root package imports this one, so its types are parameters.
func Of[Lease, Option any](do func(context.Context, string, func(context.Context, Lease) error, ...Option) error,
	name string, opts []Option) (Terms, error) {
	var terms Terms
	// The context has ended, so that only a call that is about to give up needs to look for the key.
	ctx, cancel := context.WithCancel(context.WithValue(context.Background(), termsKey{}, &terms))
	cancel()
	err := do(ctx, name, func(context.Context, Lease) error { return nil }, opts...)
	if errors.Is(err, context.Canceled) {
		return terms, nil
	}
	return terms, err
}

// Report passes terms to the maker of ctx, and reports false if the call is no dry run.
func Report(ctx context.Context, terms Terms) bool {
	wanted, isDryRun := ctx.Value(termsKey{}).(*Terms)
	if isDryRun {
		*wanted = terms
	}
	return isDryRun
}
