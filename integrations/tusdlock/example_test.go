package tusdlock_test

import (
	"log"
	"net/http"

	"github.com/redis/go-redis/v9"
	"github.com/tus/tusd/v2/pkg/filestore"
	"github.com/tus/tusd/v2/pkg/handler"

	"github.com/holdfast-go/holdfast"
	"github.com/holdfast-go/holdfast/integrations/tusdlock"
)

func Example() {
	locks, err := holdfast.New(redis.NewClient(&redis.Options{Addr: "redis:6379"}), holdfast.WithPrefix("upload:"))
	if err != nil {
		log.Fatal(err)
	}
	composer := handler.NewStoreComposer()
	filestore.New("/mnt/uploads").UseIn(composer)
	tusdlock.New(locks).UseIn(composer)

	uploads, err := handler.NewHandler(handler.Config{BasePath: "/files/", StoreComposer: composer})
	if err != nil {
		log.Fatal(err)
	}
	http.Handle("/files/", http.StripPrefix("/files/", uploads))
}
