// Package shards divides a list of names, such as partitions or tenants, among the workers that are alive.
package shards

import (
	"context"
	"fmt"
	"slices"

	"github.com/holdfast-go/holdfast"
	"github.com/holdfast-go/holdfast/internal/dryrun"
)

const maxNames = 1000

// Run makes this process a worker of group, and calls fn for each of the names that it comes to own, each on a
// goroutine of its own and under the exclusive lock of that name. There are up to 1,000 names, all different.
//
// When the workers give the same names, in any order, their shares differ by one at most. When a worker joins, the
// others give up only their surplus: fn's context ends, and the name moves once fn has returned. When one leaves or
// dies, only its names move. When their names differ, as in a deploy, each name is served within a few seconds by
// a worker that lists it, and the shares may be uneven. A surplus name stays for as long as its server is recovering
// or out of reach, since nobody else could take it.
//
// fn's context also ends if the lock is lost. If fn has not returned by the time that the lock is free, and a tenth
// of the TTL has passed, the name goes to another worker. One that hangs while it holds the lock keeps its name. A name
// that the server refuses, as for a key of another type, shows only as [holdfast.EventGaveUp].
//
// Run rides out any outage. It returns fn's result if fn returns while it still owns its name, and otherwise when
// ctx ends or the client is closed. By then every fn has returned. It returns [holdfast.ErrRejected] only if the
// server has never taken one of its requests, as with a wrong password.
//
// The workers hold a read lock on group, so [holdfast.Client.Status] lists them, and a quorum gives
// [errors.ErrUnsupported]. There each owner's label is followed by a digest of the worker's list, as in
// "pod-7 (list 5d41402abc4b2a76, kept 3)". opts apply to that lock and to the names.
func Run(ctx context.Context, locks *holdfast.Client, group string, names []string,
	fn func(context.Context, *holdfast.Lease) error, opts ...holdfast.Option) error {
	if len(names) == 0 {
		return fmt.Errorf("%w: there are 0 names, and must be from 1 to %d", holdfast.ErrInvalid, maxNames)
	}
	lists := make(chan []string, 1)
	lists <- names
	return Follow(ctx, locks, group, lists, fn, opts...)
}

// Follow is [Run] for a list that changes. Each value from lists replaces the last, and may be empty. If the channel
// is closed, the last list stays. A change stops only the names that it drops, and those that even shares need.
//
// A worker is in the group only while it has names. A list that Run would refuse, other than an empty one, ends
// Follow with [holdfast.ErrInvalid]. A slice must not be changed once it has been sent. Nobody reads the channel once
// Follow has returned, so the sender should select on ctx too.
func Follow(ctx context.Context, locks *holdfast.Client, group string, lists <-chan []string,
	fn func(context.Context, *holdfast.Lease) error, opts ...holdfast.Option) error {
	if locks == nil || lists == nil || fn == nil {
		return fmt.Errorf("%w: shards need a client, names and a function", holdfast.ErrInvalid)
	}
	owner, err := checkOptions(locks, group, opts)
	if err != nil {
		return err
	}
	return newWorker(ctx, locks, group, owner, fn, opts).run(lists)
}

// checkOptions checks the name of the group too, and returns the worker's label.
func checkOptions(locks *holdfast.Client, group string, opts []holdfast.Option) (owner string, _ error) {
	terms, err := dryrun.Of(locks.Do, group, opts)
	if err != nil {
		return "", err
	}
	if !terms.Exclusive {
		return "", fmt.Errorf("%w: shards are exclusive locks", holdfast.ErrInvalid)
	}
	return terms.Owner, nil
}

// checkNames is given the names in order.
func checkNames(locks *holdfast.Client, group string, names []string) error {
	if len(names) > maxNames {
		return fmt.Errorf("%w: there are %d names, and may be %d at most", holdfast.ErrInvalid, len(names), maxNames)
	}
	for i, name := range names {
		if name == group {
			return fmt.Errorf("%w: the name %q is the lock of the group itself", holdfast.ErrInvalid, name)
		}
		if _, err := dryrun.Of(locks.Do, name, nil); err != nil {
			return err
		}
		if i > 0 && name == names[i-1] {
			return fmt.Errorf("%w: the name %q is given twice", holdfast.ErrInvalid, name)
		}
	}
	return nil
}

// with leaves opts as they are.
func with(opts []holdfast.Option, more ...holdfast.Option) []holdfast.Option {
	return slices.Concat(opts, more)
}
