version: "2"
linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errorlint
    - exhaustive
    - misspell
    - nolintlint
    - revive
    - unconvert
    - unparam
    - usetesting
    - wastedassign
  settings:
    depguard: # the layers of docs/architecture.md
      rules:
        knows-no-redis:
          files: ["**/internal/store/*", "**/internal/retry/*", "**/internal/tasks/*", "**/internal/validity/*", "**/internal/leftover/*", "**/internal/waiting/*"]
          list-mode: strict
          allow:
            - $gostd
            - github.com/holdfast-go/holdfast/internal/leftover
            - github.com/holdfast-go/holdfast/internal/retry
            - github.com/holdfast-go/holdfast/internal/store
            - github.com/holdfast-go/holdfast/internal/tasks
            - github.com/holdfast-go/holdfast/internal/validity
        transport-knows-no-locks:
          files: ["**/internal/transport/*", "!$test"]
          list-mode: strict
          allow:
            - $gostd
            - github.com/redis/go-redis/v9
            - github.com/holdfast-go/holdfast/internal/retry
            - github.com/holdfast-go/holdfast/internal/store
            - github.com/holdfast-go/holdfast/internal/tasks
        stores-know-no-callers:
          files: ["**/internal/protocol/*", "**/internal/quorum/*"]
          deny:
            - pkg: github.com/holdfast-go/holdfast/internal/waiting
              desc: a store serves waiters through package store
            - pkg: github.com/holdfast-go/holdfast/internal/leftover
              desc: a store serves the client through package store
        root-stays-above-the-transport:
          files: ["${base-path}/*.go", "!$test"]
          list-mode: strict
          allow:
            - $gostd
            - github.com/redis/go-redis/v9
            - github.com/holdfast-go/holdfast/internal/dryrun
            - github.com/holdfast-go/holdfast/internal/leftover
            - github.com/holdfast-go/holdfast/internal/protocol
            - github.com/holdfast-go/holdfast/internal/quorum
            - github.com/holdfast-go/holdfast/internal/retry
            - github.com/holdfast-go/holdfast/internal/store
            - github.com/holdfast-go/holdfast/internal/tasks
            - github.com/holdfast-go/holdfast/internal/validity
            - github.com/holdfast-go/holdfast/internal/waiting
        built-on-the-api:
          files: ["${base-path}/shards/*", "${base-path}/named/*", "${base-path}/httplock/*", "**/integrations/**", "**/examples/**", "!$test"]
          deny:
            - pkg: github.com/holdfast-go/holdfast/internal/protocol
              desc: a feature that the public API can express is built on it
            - pkg: github.com/holdfast-go/holdfast/internal/transport
              desc: a feature that the public API can express is built on it
            - pkg: github.com/holdfast-go/holdfast/internal/waiting
              desc: a feature that the public API can express is built on it
    exhaustive:
      default-signifies-exhaustive: true
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    presets:
      - std-error-handling
formatters:
  enable:
    - gofmt
