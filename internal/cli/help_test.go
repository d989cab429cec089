package cli

import (
	"strings"
	"testing"

	"github.com/spf13/pflag"
)

func TestEveryHelpOpensWithAnExampleAndShowsEveryFlag(t *testing.T) {
	root := newRoot("test")
	for _, cmd := range append(root.Commands(), root) {
		if cmd.Hidden {
			continue
		}
		var help strings.Builder
		cmd.SetOut(&help)
		if err := cmd.Help(); err != nil || !strings.HasPrefix(help.String(), "Examples:\n  ") {
			t.Errorf("%s: %v\n%s", cmd.Name(), err, &help)
		}
		cmd.Flags().VisitAll(func(flag *pflag.Flag) {
			if !flag.Hidden && !strings.Contains(help.String(), "  --"+flag.Name+" ") && !strings.Contains(help.String(), ", --"+flag.Name+" ") {
				t.Errorf("%s lacks --%s", cmd.Name(), flag.Name)
			}
		})
	}
}
