package main

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/holdfast-go/holdfast"
)

// migrations only ever grows. The previous release must keep working after each, since it runs on during a deploy.
var migrations = []func(context.Context, redis.Pipeliner){
	func(ctx context.Context, tx redis.Pipeliner) { tx.Set(ctx, "price", 25, 0) },
	func(ctx context.Context, tx redis.Pipeliner) { tx.IncrBy(ctx, "price", 5) },
}

// migrate uses Do and not Once, whose record expires: the data itself says which steps have run.
func (s *shop) migrate(ctx context.Context) error {
	return s.locks.Do(ctx, "migration", func(ctx context.Context, lease *holdfast.Lease) error {
		version, err := s.rdb.Get(ctx, "version").Int()
		if err != nil && !errors.Is(err, redis.Nil) {
			return err
		}
		for ; version < len(migrations); version++ {
			_, err := lease.TxPipelined(ctx, func(tx redis.Pipeliner) error {
				migrations[version](ctx, tx)
				tx.Set(ctx, "version", version+1, 0)
				return nil
			})
			if err != nil {
				return err
			}
		}
		return nil
	})
}

// checkData sets the shop up anew if Redis has lost its data.
func (s *shop) checkData(ctx context.Context) error {
	version, err := s.rdb.Get(ctx, "version").Int()
	if err != nil && !errors.Is(err, redis.Nil) {
		return err
	}
	if version >= len(migrations) {
		return nil
	}
	slog.Error("Redis has lost the shop's data: starting again without it")
	return s.migrate(ctx)
}

// reportDaily has one instance report at midnight, UTC, or at its start if none was running then.
func (s *shop) reportDaily(ctx context.Context) error {
	const day = 24 * time.Hour
	for ctx.Err() == nil {
		today := time.Now().UTC().Truncate(day)
		report := func(ctx context.Context) error {
			// Each day has its own name, so the window can cover the whole day.
			_, err := s.locks.Once(ctx, "report:"+today.Format(time.DateOnly), 2*day, s.writeReport)
			return err
		}
		if err := retry(ctx, "report", report); err != nil {
			return err
		}
		slog.Info("the report is done", "day", today.Format(time.DateOnly))
		pause(ctx, time.Until(today.Add(day)))
	}
	return ctx.Err()
}

// writeReport keeps the first report of a day, since a crash repeats a run.
func (s *shop) writeReport(ctx context.Context, lease *holdfast.Lease) error {
	total := 0
	for _, partition := range s.partitionNames() {
		var counted tally
		if err := s.rdb.HGetAll(ctx, "checkpoint:"+partition).Scan(&counted); err != nil {
			return err
		}
		total += counted.Total
	}
	slog.Info("reporting", "name", lease.Name(), "total", total)
	return s.rdb.SetNX(ctx, lease.Name(), total, 0).Err()
}
