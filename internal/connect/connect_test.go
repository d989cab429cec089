package connect

import (
	"slices"
	"strings"
	"testing"

	"github.com/holdfast-go/holdfast/internal/testenv"
)

func TestMaintenanceNotificationsAreNotAskedFor(t *testing.T) {
	proxy := testenv.NewProxy(t, testenv.NewServer(t).Addr())
	asked := proxy.Record(func(args []string) bool {
		return slices.ContainsFunc(args, func(arg string) bool { return strings.EqualFold(arg, "maint_notifications") })
	})
	backend, err := (&Config{Addresses: []string{proxy.Addr()}}).Configure(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	defer backend.Clients[0].Close()
	if err := backend.Clients[0].Ping(t.Context()).Err(); err != nil {
		t.Fatal(err)
	}
	if asked.Count() > 0 {
		t.Errorf("the server got %q", asked.Requests())
	}
}
