package doctor

import (
	"context"

	"github.com/holdfast-go/holdfast/internal/protocol"
)

// witness says what would stop this primary once a replica has replaced it. The verdict is OK if anything would.
func (s server) witness(ctx context.Context) Finding {
	const orElse = "Otherwise guard writes with the fence."
	switch {
	case s.Recovery == 0:
		return found(Warn, "recovery is off").remedy(leaveRecoveryOn)
	case s.lacks.info:
		return found(Warn, "scripts cannot read INFO replication").remedy("Allow +info. " + orElse)
	case s.info["cluster_enabled"] == "1":
		if err := s.eval(ctx, `return redis.call('CLUSTER', 'NODES')`).Err(); err != nil {
			return found(Warn, "the other primaries cannot be asked (%v)", err).remedy("Allow +cluster|nodes. " + orElse)
		}
		return found(OK, "the other primaries")
	}

	sentinels, err := s.eval(ctx, `return redis.call('PUBSUB', 'NUMSUB', ARGV[1])[2]`, protocol.HelloChannel).Int()
	if err != nil {
		return found(Warn, "Sentinels cannot be counted (%v)", err).remedy("Allow +pubsub|numsub. " + orElse)
	} else if sentinels == 0 {
		return found(Warn, "no Sentinel watches it")
	}
	subscription := s.rdb.PSubscribe(ctx, protocol.HelloChannel)
	defer subscription.Close()
	if _, err := subscription.ReceiveTimeout(ctx, checkTimeout/4); err != nil {
		return found(Warn, "the Sentinels cannot be heard (%v)", err).remedy("Allow +psubscribe and the channel &%s. "+orElse, protocol.HelloChannel)
	}
	return found(OK, "%d Sentinels", sentinels)
}
