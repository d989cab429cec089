# shellcheck shell=bash
# What .ci/run, scripts/test and scripts/long-runs share. They source it from the repository's root.

PATH=$PATH:/usr/sbin # where Debian puts twemproxy
tools=$PWD/.tools
# shellcheck disable=SC2034 # for the scripts that source this
cores=${GOMAXPROCS:-$(getconf _NPROCESSORS_ONLN)}

step() { printf '\n== %s (at %d s)\n' "$1" "$SECONDS"; }

# Exact versions, so that no new release of one can fail a commit.
pinned() {
  case $1 in
  golangci-lint) echo golangci-lint==2.12.2 ;;
  goreleaser) echo goreleaser==2.11.2 ;;
  redis-6) echo redis-server==6.2.6 ;;
  redis-8) echo redis-server==8.8.0 ;;
  valkey) echo valkey-server==9.1.0 ;;
  esac
}

# conda_tool NAME installs a pinned program from conda-forge under .tools, if it is missing, and prints its path.
conda_tool() {
  local package program prefix
  package=$(pinned "$1")
  prefix=$tools/${package/==/-}
  program=$prefix/bin/${package%==*}
  if [[ ! -x $program ]]; then
    micromamba create -q -y -p "$prefix" --override-channels -c conda-forge "$package" >&2 || return
  fi
  echo "$program"
}

# Each set of build flags compiles everything anew, so there are only two. In GOFLAGS they also reach the linter, and
# the builds that tests run. Vet and debug information would only slow a first run, and optimising rueidis and SQLite
# would take minutes.
goflags="$(go env GOFLAGS) -vet=off -gcflags=all=-dwarf=false"
goflags+=" '-gcflags=github.com/redis/rueidis/...=-N -l -dwarf=false' '-gcflags=modernc.org/...=-N -l -dwarf=false'"
with_race() { GOFLAGS="$goflags -race" "$@"; }
without_race() { GOFLAGS=$goflags CGO_ENABLED=0 "$@"; }
