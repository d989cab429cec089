package cli

import (
	"context"
	"crypto/rand"
	"errors"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/holdfast-go/holdfast"
	"github.com/holdfast-go/holdfast/internal/connect"
	"github.com/holdfast-go/holdfast/internal/display"
	"github.com/holdfast-go/holdfast/internal/doctor"
	"github.com/holdfast-go/holdfast/internal/store"
)

type diagnosisJSON struct {
	Works    bool             `json:"works"`
	Findings []doctor.Finding `json:"findings"`
}

type doctorCommand struct {
	connection
	ttl      duration
	replicas int
	json     bool
}

func newDoctor() *cobra.Command {
	c := doctorCommand{ttl: duration(store.DefaultTTL)}
	cmd := &cobra.Command{
		Use:   "doctor [flags]",
		Short: "Check that a server is fit for locks",
		Long: `Acquire, hand off and release a real lock under a name of its own, and report
what would weaken the promises on this server, each with its remedy. Give it the
flags that you lock with. The exit code is 69 if locking does not work;
warnings leave it at 0.`,
		Example: `  holdfast doctor --redis redis.internal
  holdfast doctor --prefix lock: --ttl 5 --replicas 1 --json`,
		Args: operands(),
		RunE: action(func(cmd *cobra.Command, _ []string) error {
			if err := c.recovery.fit(cmd, &c.ttl); err != nil {
				return err
			}
			return c.run(catchSignals(cmd))
		}),
	}
	cmd.Flags().Var(&c.ttl, "ttl", "the TTL to hold the round trip against")
	registerReplicas(cmd, &c.replicas)
	cmd.Flags().BoolVar(&c.json, "json", false, "print JSON")
	c.register(cmd)
	return cmd
}

func (c *doctorCommand) run(ctx context.Context) error {
	findings, err := c.examine(ctx)
	if err != nil {
		return err
	}
	for i := range findings {
		findings[i].Detail = display.WithoutPasswords(findings[i].Detail)
	}
	works := doctor.Works(findings)
	if c.json {
		err = display.PrintJSON(diagnosisJSON{Works: works, Findings: findings})
	} else {
		err = printFindings(findings)
	}
	if err == nil && !works {
		return exitWith(exitUnavailable, errors.New("locking does not work"), "")
	}
	return err
}

func (c *doctorCommand) examine(ctx context.Context) ([]doctor.Finding, error) {
	name := "holdfast-doctor-" + rand.Text()[:8]
	b, err := c.prepare(ctx, name, holdfast.WithTTL(time.Duration(c.ttl)), holdfast.WithReplicas(c.replicas))
	if err != nil {
		return nil, err
	}
	err = b.Probe(ctx)
	var down *connect.Error
	if errors.As(err, &down) && errors.Is(down, holdfast.ErrUnavailable) {
		return []doctor.Finding{{Check: "connection", Verdict: doctor.Fail, Detail: down.Error(), Remedy: down.Hint}}, nil
	} else if err != nil {
		return nil, err
	}
	return doctor.Examine(ctx, doctor.Setup{
		Clients: b.Clients, Labels: b.Labels, NewLocks: b.NewLocks, Recovery: c.Window(), NameOnEachPrimary: b.NameOnEachPrimary(ctx),
		Name: name, Key: c.LockKey(name), Prefix: c.Prefix, TTL: time.Duration(c.ttl), Replicas: c.replicas,
	})
}

// printFindings names the servers only if there are several.
func printFindings(findings []doctor.Finding) error {
	servers := map[string]bool{"": true}
	for _, f := range findings {
		servers[f.Server] = true
	}
	several := len(servers) > 2
	rows := display.NewTable("RESULT", "CHECK", "DETAIL")
	for _, f := range findings {
		check := f.Check
		if several {
			check = strings.TrimSpace(f.Server + " " + check)
		}
		rows.Add(string(f.Verdict), check, f.Detail)
		if f.Remedy != "" {
			rows.Add("", "", "-> "+f.Remedy)
		}
	}
	return rows.Flush()
}
