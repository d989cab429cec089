package cli

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/holdfast-go/holdfast"
	"github.com/holdfast-go/holdfast/internal/process"
)

// tenure is what a job runs under: one lease, or allLeases.
type tenure interface {
	process.Lease
	Err() error
	Release(context.Context) error
}

// allLeases lasts only as long as every lease of a group does.
type allLeases struct{ *holdfast.Group }

// Expiry is when the first of the locks can pass on.
func (a allLeases) Expiry() time.Time {
	return slices.MinFunc(a.Leases(), func(x, y *holdfast.Lease) int { return x.Expiry().Compare(y.Expiry()) }).Expiry()
}

// Release returns one error, to fit one line.
func (a allLeases) Release(ctx context.Context) (first error) {
	for _, lease := range a.Leases() {
		first = cmp.Or(first, lease.Release(ctx))
	}
	return first
}
