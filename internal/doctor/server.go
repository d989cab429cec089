package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/holdfast-go/holdfast/internal/transport"
)

const (
	useThePrimary    = "Connect to the primary, or use --sentinel."
	useAnotherServer = "Use Redis or Valkey."
	leaveRecoveryOn  = "Outside tests, leave --recovery and HOLDFAST_RECOVERY unset."
)

// server is one primary under examination.
type server struct {
	Setup
	label string
	rdb   *redis.Client
	info  map[string]string // what INFO would reveal
	lacks gaps
}

func (s server) examine(ctx context.Context) []Finding {
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	var findings []Finding
	add := func(check string, f Finding) {
		f.Check, f.Server = check, s.label
		findings = append(findings, f)
	}

	roundTrip, err := s.roundTrip(ctx)
	if err != nil {
		add("connection", found(Warn, "no answer: %v", err).remedy("Bring this server back."))
		return findings
	}
	s.info = parseInfo(s.rdb.Info(ctx).Val())
	s.lacks = s.findGaps(ctx)
	add("version", s.version())
	add("role", s.role())
	add("eviction", s.eviction())
	add("persistence", s.persistence())
	if !s.quorum() { // whose servers stand alone, and have no queue
		add("replicas", s.replicas(ctx))
		add("channels", s.channels(ctx))
	}
	if commands := s.commands(); commands.Verdict != OK {
		add("commands", commands)
	}
	if s.lacks.info && s.Recovery > 0 {
		add("info", s.withoutInfo())
	}
	add("scan", s.scan(ctx))
	add("latency", s.latency(roundTrip))
	return findings
}

func parseInfo(text string) map[string]string {
	info := map[string]string{}
	for line := range strings.Lines(text) {
		field, value, _ := strings.Cut(strings.TrimSpace(line), ":")
		info[field] = value
	}
	return info
}

// roundTrip returns the median of a few. A refusal is an answer too.
func (s server) roundTrip(ctx context.Context) (time.Duration, error) {
	times := make([]time.Duration, 5)
	for i := range times {
		sent := time.Now()
		err := s.rdb.Ping(ctx).Err()
		var refusal redis.Error
		if err != nil && (!errors.As(err, &refusal) || redis.IsAuthError(err)) {
			return 0, err
		}
		times[i] = time.Since(sent)
	}
	slices.Sort(times)
	return times[len(times)/2], nil
}

func hidden(field string) Finding { return found(Unknown, "INFO does not reveal %s", field) }

func (s server) version() Finding {
	if garnet := s.info["garnet_version"]; garnet != "" {
		return found(Fail, "Garnet %s, whose scripts are not atomic, could grant a lock twice", garnet).remedy(useAnotherServer)
	}
	if valkey := s.info["valkey_version"]; valkey != "" { // its redis_version is always 7.2.4
		misloadsSlots := valkey == "9.0.0" || valkey == "9.0.1"
		if misloadsSlots && s.info["cluster_enabled"] == "1" && s.info["aof_enabled"] == "1" {
			return found(Warn, "Valkey %s can load an append-only file's transactions into the wrong slots, and then fail to start", valkey).
				remedy("Upgrade to Valkey 9.0.2 or later.")
		}
		return found(OK, "Valkey %s", valkey)
	}
	version := s.info["redis_version"]
	var major, minor int
	if _, err := fmt.Sscanf(version, "%d.%d", &major, &minor); err != nil {
		return hidden("redis_version")
	}
	if major < 6 || major == 6 && minor < 2 {
		return found(Warn, "Redis %s is not supported", version).remedy("Upgrade to Redis 6.2 or later, or to Valkey.")
	}
	return found(OK, "Redis %s", version)
}

func (s server) role() Finding {
	switch {
	case s.info["role"] == "":
		return hidden("role")
	case s.info["role"] == "master":
		return found(OK, "a primary")
	case s.info["slave_read_only"] == "0":
		return found(Fail, "a writable replica, which would grant a lock beside its primary").remedy(useThePrimary)
	}
	return found(Warn, "a read-only replica, which cannot grant locks").remedy(useThePrimary)
}

func (s server) eviction() Finding {
	switch policy := s.info["maxmemory_policy"]; {
	case policy == "":
		return hidden("maxmemory_policy")
	case policy == "noeviction":
		return found(OK, "maxmemory-policy is noeviction")
	case s.info["maxmemory"] == "0":
		return found(OK, "maxmemory-policy is %s, but there is no memory limit", policy)
	case s.Recovery == 0: // under the volatile policies too, since every lock has a TTL
		return found(Warn, "maxmemory-policy %s can evict a held lock, and recovery is off", policy).remedy(leaveRecoveryOn)
	case strings.HasPrefix(policy, "allkeys-"):
		return found(Warn, "maxmemory-policy %s can evict holdfast's marker while it is idle, and the next caller then waits %v", policy, s.Recovery).
			remedy("If that wait matters, set maxmemory-policy to volatile-lru or noeviction.")
	default:
		return found(OK, "maxmemory-policy is %s, and a holder puts back a lock that is evicted", policy)
	}
}

// persistence is about what recovery cannot put back, since no holder remembers it.
func (s server) persistence() Finding {
	switch s.info["aof_enabled"] {
	case "":
		return hidden("aof_enabled")
	case "0":
		if s.Recovery == 0 {
			return found(Warn, "no append-only file, and recovery is off: a restart forgets held locks").remedy(leaveRecoveryOn)
		}
		return found(OK, "no append-only file: holders put their locks back after a restart, but locks from 'holdfast acquire', --once and --history can be forgotten")
	}
	return found(OK, "an append-only file")
}

func (s server) replicas(ctx context.Context) Finding {
	connected, err := strconv.Atoi(s.info["connected_slaves"])
	switch {
	case err != nil:
		return hidden("connected_slaves")
	case connected < s.Replicas:
		return found(Warn, "%d connected, but --replicas asks for %d", connected, s.Replicas).remedy("Add replicas, or ask for fewer.")
	case connected == 0:
		return found(Warn, "none: locks are unavailable while this server is down").remedy("Add a replica and Sentinel, or use --quorum.")
	case s.Replicas > 0 && !s.lacks.wait:
		return found(OK, "%d connected, and a lock waits for %d", connected, s.Replicas)
	}
	witness := s.witness(ctx)
	if witness.Verdict == OK {
		return found(OK, "%d connected, and %s are witnesses: once replaced, this primary stops in time", connected, witness.Detail)
	}
	remedy := fmt.Sprintf("Lock with --replicas %d (WithReplicas in Go), or guard writes with the fence.", connected)
	if s.lacks.wait {
		remedy = "Guard writes with the fence."
	}
	return found(Warn, "%d connected, and no witness, since %s: a primary that has been replaced can go on granting", connected, witness.Detail).
		remedy("%s", cmp.Or(witness.Remedy, remedy))
}

// gaps are what some managed servers and look-alikes leave out.
type gaps struct {
	time, wait bool
	info       bool // in scripts, also for want of a permission
}

// findGaps leaves a user who is merely denied TIME or WAIT to the other checks.
func (s server) findGaps(ctx context.Context) gaps {
	var lacks gaps
	lacks.time = missing(s.eval(ctx, `return redis.call('TIME')`).Err()) && s.runsScripts(ctx)
	replication, _ := s.eval(ctx, `return redis.call('INFO', 'replication')`).Text()
	lacks.info = parseInfo(replication)["master_replid"] == "" && s.runsScripts(ctx)
	if !s.quorum() && s.info["role"] != "slave" {
		lacks.wait = missing(s.rdb.Wait(ctx, 1, time.Millisecond).Err()) // Kvrocks refuses to wait for no replica
	}
	return lacks
}

// commands names the gaps before the user comes to rely on what is missing.
func (s server) commands() Finding {
	if s.lacks.time {
		return found(Fail, "scripts cannot use TIME, which every grant needs").remedy("Use a server, or a plan, whose scripts can.")
	}
	if s.lacks.wait {
		return found(Warn, "there is no WAIT, so --replicas cannot work").remedy("Guard writes with the fence, or use a server that has it.")
	}
	return found(OK, "none is missing")
}

func (s server) withoutInfo() Finding {
	return found(Warn, "scripts cannot read INFO replication: an empty restart and a flush are noticed, but not an old snapshot, a failover to a replica that lags, or a writable replica").
		remedy("Allow +info, on a server whose scripts can use it. Otherwise guard writes with the fence.")
}

func (s server) runsScripts(ctx context.Context) bool {
	return s.eval(ctx, "return 1").Err() == nil
}

// eval names a key, as the library's scripts do, since ElastiCache Serverless refuses a script that has none.
// A cluster node that does not have that key's slot is asked without it.
func (s server) eval(ctx context.Context, script string, args ...any) *redis.Cmd {
	cmd := s.rdb.Eval(ctx, script, []string{s.Key}, args...)
	if _, elsewhere := redis.IsMovedError(cmd.Err()); elsewhere {
		return s.rdb.Eval(ctx, script, nil, args...)
	}
	return cmd
}

// missing reports whether err is a server's lasting refusal of a command, and not for want of a permission.
func missing(err error) bool {
	var refusal redis.Error
	return errors.As(err, &refusal) && !denied(err) && (transport.IsPermanent(err) || transport.HasCode(err, "ERR"))
}

// notifyScript does what a hand-off does. Some servers have these commands, but
// not inside scripts.
const notifyScript = `local listeners = redis.call('PUBSUB', 'NUMSUB', ARGV[1])[2]
redis.call('PUBLISH', ARGV[1], '')
return listeners`

// channels tries a notice by hand, since the library falls back to polling without a word.
func (s server) channels(ctx context.Context) Finding {
	inboxes := s.Prefix + ":~hf:inbox:"
	if err := s.notify(ctx, inboxes+s.Name); err != nil {
		return found(Warn, "waiters must poll, so hand-off is slower: %v", err).
			remedy("Allow +subscribe +publish +pubsub|numsub and the channels &%s*, on a server whose scripts can use them.", inboxes)
	}
	return found(OK, "waiters are told at once")
}

func (s server) notify(ctx context.Context, channel string) error {
	subscription := s.rdb.Subscribe(ctx, channel)
	defer subscription.Close()
	if _, err := subscription.ReceiveTimeout(ctx, checkTimeout); err != nil {
		return err
	}
	if listeners, err := s.eval(ctx, notifyScript, channel).Int(); err != nil {
		return err
	} else if listeners == 0 {
		return errors.New("a script does not see the subscriber")
	}
	_, err := subscription.ReceiveTimeout(ctx, checkTimeout/4)
	return err
}

// scan sends what List does for each page. List itself would read the whole database.
func (s server) scan(ctx context.Context) Finding {
	err := s.rdb.ScanType(ctx, 0, "*", 1, "string").Err()
	if err == nil {
		err = s.rdb.GetRange(ctx, s.Key, 0, 0).Err()
	}
	_, elsewhere := redis.IsMovedError(err)
	absent := errors.Is(err, redis.Nil) // as Kvrocks says it
	if err != nil && !elsewhere && !absent {
		return found(Warn, "locks cannot be listed: %v", err).remedy("Allow +scan +getrange.")
	}
	return found(OK, "locks can be listed")
}

// roundTripsPerTTL leaves a renewal time for a new connection and several retries.
const roundTripsPerTTL = 20

func (s server) latency(roundTrip time.Duration) Finding {
	roundTrip = roundTrip.Round(time.Microsecond)
	if enough := roundTrip * roundTripsPerTTL; enough > s.TTL {
		return found(Warn, "a round trip of %v is long beside a TTL of %v: one slow renewal can lose a lock", roundTrip, s.TTL).
			remedy("Use a TTL of %v or more, or a nearer server.", enough.Truncate(time.Second)+time.Second)
	}
	return found(OK, "a round trip takes %v, beside a TTL of %v", roundTrip, s.TTL)
}
