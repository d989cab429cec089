// Package dryrun lets a package that is built on the API learn what the options of an acquiring call come to.
// Such a call checks its arguments, sends nothing, tells no observer and returns [context.Canceled].
package dryrun

import "context"

// Terms are what a call would have asked for.
type Terms struct {
	Owner     string
	Exclusive bool
}

type termsKey struct{}

// Context makes a call a dry run, which fills in terms. The context has ended, so that only a call that is about to
// give up needs to look for it.
func Context(terms *Terms) context.Context {
	ctx, cancel := context.WithCancel(context.WithValue(context.Background(), termsKey{}, terms))
	cancel()
	return ctx
}

// Report passes terms to the maker of ctx, and reports false if the call is no dry run.
func Report(ctx context.Context, terms Terms) bool {
	wanted, isDryRun := ctx.Value(termsKey{}).(*Terms)
	if isDryRun {
		*wanted = terms
	}
	return isDryRun
}
