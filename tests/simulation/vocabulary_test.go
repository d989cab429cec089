package simulation

import (
	"slices"
	"strings"
	"testing"
)

func TestEveryExportedCallIsInSomeProgram(t *testing.T) {
	drawn := map[string]bool{}
	for seed := range uint64(100) {
		for _, name := range drawProgram(1 + seed).vocabulary() {
			drawn[name] = true
		}
	}
	code := checkTypes(t)
	reached := code.reachedFrom("drawProgram", "play")
	for _, call := range code.exportedCalls(t) {
		switch {
		case !reached[call.function]:
			t.Errorf("no code of the programs calls %s: add it to verbs or to optionDraws", call.name)
		case !drawn[call.name]:
			t.Errorf("no program draws %s", call.name)
		}
	}
}

func TestDefaultSeedsHaveEachKindOfRecoveryAndTheDefaultOnAQuorumToo(t *testing.T) {
	kinds, onQuorum := map[recoveryKind]bool{}, map[recoveryKind]bool{}
	for seed := range uint64(defaultSeeds) {
		p := drawProgram(1 + seed)
		if p.quorum {
			onQuorum[p.recovery] = true
		} else {
			kinds[p.recovery] = true
		}
	}
	if len(kinds) != 3 || !onQuorum[defaultRecovery] {
		t.Errorf("they have only %v on one server, and %v on a quorum", kinds, onQuorum)
	}
}

// vocabulary returns the exported names that a program uses.
func (p *program) vocabulary() []string {
	names := []string{"New", "WithPrefix", "WithSuffix", "WithOwner"}
	if p.quorum {
		names = append(names, "NewQuorum")
	}
	if p.fleet != nil {
		names = append(names, follows.calls...)
	}
	if p.recovery != defaultRecovery {
		names = append(names, "WithRecovery")
	}
	if slices.Contains(p.observers[:], slowObserver) {
		names = append(names, "WithObserver")
	}
	if slices.Contains(p.observers[:], logObserver) {
		names = append(names, "WithLogger")
	}
	for steps := slices.Concat(p.callers...); len(steps) > 0; steps = append(steps[1:], steps[0].body...) {
		names = append(names, steps[0].verb.calls...)
		for _, option := range steps[0].terms.used {
			names = append(names, strings.Fields(option)[0])
		}
	}
	return names
}
