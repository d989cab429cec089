package main

import (
	"context"
	"encoding/json"
	"errors"
	"hash/crc32"
	"log/slog"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/holdfast-go/holdfast"
	"github.com/holdfast-go/holdfast/shards"
)

// A sale is an entry of a partition, which is a Redis list. The list's key is also the name of its lock.
type sale struct {
	User, Order string
	Amount      int
}

// A tally is how far a partition has been counted. Saved, it is the partition's checkpoint.
type tally struct {
	Sales int64  `redis:"sales"`
	Total int    `redis:"total"`
	Last  string `redis:"last"` // the entry that was counted last
}

func partitionName(i int) string { return "sales:" + strconv.Itoa(i) }

func (s *shop) partitionOf(user string) string {
	return partitionName(int(crc32.ChecksumIEEE([]byte(user)) % uint32(s.partitions)))
}

func (s *shop) partitionNames() []string {
	names := make([]string, s.partitions)
	for i := range names {
		names[i] = partitionName(i)
	}
	return names
}

// countSales counts this instance's share of the partitions.
func (s *shop) countSales(ctx context.Context) error {
	return shards.Run(ctx, s.locks, "counters", s.partitionNames(), s.countPartition)
}

// countPartition returns only once ctx has ended, since an earlier return would end all of this instance's shards.
func (s *shop) countPartition(ctx context.Context, lease *holdfast.Lease) error {
	var counted tally
	load := func(ctx context.Context) error {
		return s.rdb.HGetAll(ctx, "checkpoint:"+lease.Name()).Scan(&counted)
	}
	if err := retry(ctx, "loading a checkpoint", load); err != nil {
		return err
	}

	due := time.Now().Add(s.checkpointEvery)
	for ctx.Err() == nil {
		if err := s.countNewSales(ctx, lease.Name(), &counted); err != nil && ctx.Err() == nil {
			slog.Warn("cannot count", "partition", lease.Name(), "error", err)
		}
		if time.Now().After(due) {
			checkpoint(lease, counted)
			due = time.Now().Add(s.checkpointEvery)
		}
		pause(ctx, 200*time.Millisecond)
	}
	checkpoint(lease, counted) // the last, so that the next owner starts here
	return nil
}

func (s *shop) countNewSales(ctx context.Context, partition string, counted *tally) error {
	const batch = 1000
	if err := s.checkTally(ctx, partition, counted); err != nil {
		return err
	}
	entries, err := s.rdb.LRange(ctx, partition, counted.Sales, counted.Sales+batch-1).Result()
	if err != nil || len(entries) == 0 {
		return err
	}
	for _, entry := range entries {
		var next sale
		if err := json.Unmarshal([]byte(entry), &next); err != nil {
			return err
		}
		counted.Sales++
		counted.Total += next.Amount
		counted.Last = entry
	}
	slog.Info("counted", "partition", partition, "sales", counted.Sales, "total", counted.Total)
	return nil
}

// checkTally starts the count again if Redis has lost the sales that it is of.
func (s *shop) checkTally(ctx context.Context, partition string, counted *tally) error {
	if counted.Sales == 0 {
		return nil
	}
	last, err := s.rdb.LIndex(ctx, partition, counted.Sales-1).Result()
	if err != nil && !errors.Is(err, redis.Nil) {
		return err
	}
	if last != counted.Last {
		*counted = tally{}
	}
	return nil
}

// checkpoint saves the position and the total together. So whether or not it runs, no sale counts twice: the next
// owner goes on from the last one that did.
func checkpoint(lease *holdfast.Lease, counted tally) {
	ctx := lease.Context() // outlasts the function's context, for as long as the lock is held
	_, err := lease.TxPipelined(ctx, func(tx redis.Pipeliner) error {
		tx.HSet(ctx, "checkpoint:"+lease.Name(), counted)
		return nil
	})
	if err != nil {
		slog.Warn("cannot save a checkpoint", "partition", lease.Name(), "error", err)
	}
}
