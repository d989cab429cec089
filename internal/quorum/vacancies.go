package quorum

import (
	"context"

	"github.com/holdfast-go/holdfast/internal/store"
)

// Vacancies goes by the first majority to answer. A lock is vacant unless those servers alone would refuse it.
func (q *Quorum) Vacancies(ctx context.Context, request store.Request, keys []string) (map[string]int, *store.Fault) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	v := newVote(q, always[map[string]int])
	v.askEach(func(server int) (map[string]int, *store.Fault) {
		return q.servers[server].Vacancies(ctx, request, keys)
	})
	v.countPatiently()
	if !v.carried() {
		return nil, v.fault()
	}
	vacancies := make(map[string]int)
	for _, key := range keys {
		held := 0
		for _, b := range v.yes {
			if b.value[key] == 0 {
				held++
			}
		}
		if held <= v.spare() {
			vacancies[key] = 1
		}
	}
	return vacancies, nil
}
