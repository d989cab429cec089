module github.com/holdfast-go/holdfast/integrations/tusdlock

go 1.26.0

require (
	github.com/holdfast-go/holdfast v0.0.0-20270102081311-3cccaa5223dd
	github.com/redis/go-redis/v9 v9.24.0
	github.com/tus/tusd/v2 v2.9.1
)

require (
	github.com/cespare/xxhash/v2 v2.3.0 // indirect
	go.uber.org/atomic v1.12.0 // indirect
	golang.org/x/exp v0.0.0-20250106191152-7588d65b2ba8 // indirect
	golang.org/x/sys v0.50.0 // indirect
)

replace github.com/holdfast-go/holdfast => ../..
