package cli

import (
	"time"

	"github.com/spf13/cobra"

	"github.com/holdfast-go/holdfast"
)

const defaultTTL = 20 * time.Second

// holding has the flags of every command that comes to hold a lock.
type holding struct {
	connection
	ttl      duration
	owner    string
	replicas int
	verbose  bool
}

func (h *holding) registerHolding(cmd *cobra.Command, ttlUsage string) {
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.Var(&h.ttl, "ttl", ttlUsage)
	flags.StringVar(&h.owner, "owner", "", "the `label` that others see (default HOST:PID)")
	registerReplicas(cmd, &h.replicas)
	registerVerbose(cmd, &h.verbose)
	under(lockFlags, flags, "ttl", "owner", "replicas")
}

func registerReplicas(cmd *cobra.Command, replicas *int) {
	cmd.Flags().Var(atLeast(0, replicas), "replicas", "count a grant or renewal only once `N` replicas have it")
}

func registerVerbose(cmd *cobra.Command, verbose *bool) {
	cmd.Flags().BoolVar(verbose, "verbose", false, "say on stderr what happens to the lock")
}

func (h *holding) options(more ...holdfast.ClientOption) []holdfast.ClientOption {
	return append(more, holdfast.WithTTL(time.Duration(h.ttl)), holdfast.WithOwner(h.owner), holdfast.WithReplicas(h.replicas))
}

// narrate says what --verbose has to say of an event.
func narrate(event holdfast.Event, sayf func(format string, args ...any)) {
	switch event.Kind {
	case holdfast.EventGranted:
		sayf("acquired %q after %v, with fence %d", event.Name, rounded(event.Elapsed), event.Fence)
	case holdfast.EventRestored:
		sayf("restored %q, which the server had lost", event.Name)
	case holdfast.EventRenewFailed:
		sayf("%v; trying again", event.Err)
	case holdfast.EventReleased:
		if event.Err == nil {
			sayf("released %q after %v", event.Name, rounded(event.Elapsed))
		}
	default:
	}
}
