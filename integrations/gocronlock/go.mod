module github.com/holdfast-go/holdfast/integrations/gocronlock

go 1.26.0

require (
	github.com/go-co-op/gocron/v2 v2.19.0
	github.com/google/uuid v1.6.0
	github.com/holdfast-go/holdfast v0.0.0-20270102081311-3cccaa5223dd
	github.com/redis/go-redis/v9 v9.24.0
)

require (
	github.com/alicebob/miniredis/v2 v2.40.0 // indirect
	github.com/cespare/xxhash/v2 v2.3.0 // indirect
	github.com/jonboulle/clockwork v0.5.0 // indirect
	github.com/robfig/cron/v3 v3.0.1 // indirect
	github.com/yuin/gopher-lua v1.1.1 // indirect
	go.uber.org/atomic v1.12.0 // indirect
	golang.org/x/sys v0.50.0 // indirect
)

replace github.com/holdfast-go/holdfast => ../..
