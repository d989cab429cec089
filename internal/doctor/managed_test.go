package doctor

import (
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/holdfast-go/holdfast"
	"github.com/holdfast-go/holdfast/internal/testenv"
)

// These stand in for the managed services in docs/deployment.md, with real servers that lack what those are said to.

func examineAt(t *testing.T, addr string) []Finding {
	t.Helper()
	rdb := redis.NewClient(&redis.Options{Addr: addr})
	defer rdb.Close()
	findings, err := Examine(t.Context(), Setup{
		Clients: []redis.UniversalClient{rdb}, Labels: []string{addr}, Name: "trial", Key: "trial", TTL: time.Minute,
		Recovery: 20 * time.Second, NameOnEachPrimary: []string{"trial"},
		NewLocks: func(opts ...holdfast.ClientOption) (*holdfast.Client, error) { return holdfast.New(rdb, opts...) },
	})
	if err != nil {
		t.Fatal(err)
	}
	return findings
}

func wantFinding(t *testing.T, findings []Finding, check string, verdict Verdict, detail string) {
	t.Helper()
	i := slices.IndexFunc(findings, func(f Finding) bool { return f.Check == check })
	if i < 0 || findings[i].Verdict != verdict || !strings.Contains(findings[i].Detail, detail) {
		t.Errorf("no %s from %s that says %q in %+v", verdict, check, detail, findings)
	}
}

func TestAServerThatRefusesScriptsWithNoKeyIsExaminedAllTheSame(t *testing.T) {
	t.Parallel()
	proxy := testenv.NewProxy(t, testenv.NewServer(t, "--rename-command", "time", "").Addr())
	keyless := func(args []string) bool { return testenv.Script(args) && args[2] == "0" }
	proxy.Reject(keyless, "ERR Lua scripts without any input keys are not supported.").MayMiss()

	findings := examineAt(t, proxy.Addr())
	wantFinding(t, findings, "commands", Fail, "cannot use TIME")
	wantFinding(t, findings, "channels", OK, "told at once")
}

func TestNoRemedyIsAnOptionThatTheServerRulesOut(t *testing.T) {
	t.Parallel()
	// The relay gives clients INFO back. Scripts cannot have it.
	managed := testenv.NewServer(t, "--rename-command", "info", "hidden", "--rename-command", "wait", "")
	findings := examineAt(t, testenv.NewRenamingRelay(t, managed.Addr(), "info", "hidden"))
	wantFinding(t, findings, "commands", Warn, "there is no WAIT")
	wantFinding(t, findings, "info", Warn, "not an old snapshot")
	wantFinding(t, findings, "locking", OK, "released")

	withReplica := server{info: map[string]string{"connected_slaves": "1"}, lacks: gaps{wait: true}}.replicas(t.Context())
	for _, f := range append(findings, withReplica) {
		if strings.Contains(f.Remedy, "--replicas") {
			t.Errorf("%s advises: %s", f.Check, f.Remedy)
		}
	}
}

// nilForAMissingRange has GETRANGE answer as that of Kvrocks does.
type nilForAMissingRange struct{}

func (nilForAMissingRange) DialHook(next redis.DialHook) redis.DialHook { return next }

func (nilForAMissingRange) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return next
}

func (nilForAMissingRange) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		err := next(ctx, cmd)
		if err == nil && cmd.Name() == "getrange" && cmd.(*redis.StringCmd).Val() == "" {
			return redis.Nil
		}
		return err
	}
}

func TestAServerThatAnswersAsKvrocksDoesCanWaitAndList(t *testing.T) {
	t.Parallel()
	proxy := testenv.NewProxy(t, testenv.NewServer(t).Addr())
	forNone := func(args []string) bool { return testenv.Command("wait")(args) && args[1] == "0" }
	proxy.Reject(forNone, "ERR numreplicas should be a positive integer").MayMiss()
	s := server{Setup: Setup{Key: "trial"}, rdb: proxy.Client()}
	s.rdb.AddHook(nilForAMissingRange{})

	if s.findGaps(t.Context()).wait {
		t.Error("it is said to have no WAIT")
	}
	if f := s.scan(t.Context()); f.Verdict != OK {
		t.Error(f.Detail)
	}
}
