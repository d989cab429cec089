package transport

import (
	"context"
	"errors"
	"maps"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/holdfast-go/holdfast/internal/retry"
	"github.com/holdfast-go/holdfast/internal/store"
)

// stragglerPatience is how long the other nodes of a cluster get once one has answered, beyond the time that it took.
const stragglerPatience = 50 * time.Millisecond

// A Peeker queues plain reads of keys that are on one node, and returns what makes sense of the replies. slotted says
// that the keys of one command must share a cluster slot. A reply may be an error of the server's, such as a redirect.
type Peeker[T any] func(pipe redis.Pipeliner, keys []string, slotted bool) (interpret func() map[string]T)

// Peek reads many keys in one round trip to each node. Unlike a script, a plain command finds its keys also behind a
// sharding proxy. Peek leaves out a node that fails or lags, and gives a fault only if none has answered.
func Peek[T any](ctx context.Context, t *Transport, keys []string, peeker Peeker[T]) (map[string]T, *store.Fault) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	byNode, err := t.groupByNode(ctx, keys)
	if err != nil {
		return nil, classify(err)
	}
	type answer struct {
		found map[string]T
		err   error
	}
	began, answers := time.Now(), make(chan answer, len(byNode))
	for n, keys := range byNode {
		go func() {
			found, err := retry.Interruptibly(ctx, func() (map[string]T, error) { return peekAt(ctx, n, keys, peeker) })
			answers <- answer{found, err}
		}()
	}

	var all map[string]T
	for range byNode {
		switch a := <-answers; {
		case a.err != nil:
			err = a.err
		case all == nil:
			all = a.found
			patience := time.AfterFunc(stragglerPatience+time.Since(began), cancel)
			defer patience.Stop()
		default:
			maps.Copy(all, a.found)
		}
	}
	if all == nil {
		return nil, classify(err)
	}
	return all, nil
}

func (t *Transport) groupByNode(ctx context.Context, keys []string) (map[*node][]string, error) {
	if t.only != nil {
		return map[*node][]string{t.only: keys}, nil
	}
	return retry.Interruptibly(ctx, func() (map[*node][]string, error) {
		byNode := make(map[*node][]string)
		for _, key := range keys {
			n, err := t.nodeWith(ctx, key)
			if err != nil {
				return nil, err
			}
			byNode[n] = append(byNode[n], key)
		}
		return byNode, nil
	})
}

// peekAt counts as a transaction, so that many peeks leave connections for acquires and releases.
func peekAt[T any](ctx context.Context, n *node, keys []string, peeker Peeker[T]) (map[string]T, error) {
	giveBack, err := n.budget.takeForTransaction(ctx)
	if err != nil {
		return nil, err
	}
	defer giveBack()
	return read(ctx, n.connections, func(via commander) (map[string]T, error) {
		pipe := via.Pipeline()
		interpret := peeker(pipe, keys, n.transport.slotted.Load())
		if _, err := pipe.Exec(ctx); err != nil && !errors.Is(err, redis.Nil) && !fromServer(err) {
			return nil, err
		}
		return interpret(), nil
	})
}
