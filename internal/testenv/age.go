package testenv

import (
	"fmt"
	"regexp"
	"strconv"
	"time"
)

// usualPrefixes are those for which a new server passes for an old one.
var usualPrefixes = []string{"", "lock:"}

// Age ends the recovery window of those prefixes in database 0, as if the server had long been the primary. It does so
// by the marker, since a server's uptime cannot be set. A test about a new server restarts it.
func (s *Server) Age(prefixes ...string) {
	const copies, maxTries = 4, 1000
	info := fmt.Sprint(s.do(patience, "info", "everything").Val())
	field := func(name, otherwise string) string {
		if match := regexp.MustCompile(`\n` + regexp.QuoteMeta(name) + `(\w{1,16})`).FindStringSubmatch(info); match != nil {
			return match[1]
		}
		return otherwise
	}
	former, orders := field("master_replid2:", "0"), 0
	if !regexp.MustCompile(`[^0]`).MatchString(former) {
		former = "-"
	}
	for _, command := range []string{"replicaof", "slaveof", "cluster|failover"} {
		calls, _ := strconv.Atoi(field("cmdstat_"+command+":calls=", "0"))
		orders += calls
	}
	listing := "0"
	if field("maxmemory_policy:", "") == "noeviction" {
		listing = "-"
	}

	write := func(key, home string) bool {
		record := fmt.Sprintf("%s 1 %d %s %s %s %s %d %s %s", field("master_replid:", "-"), time.Now().UnixMilli(), listing, home,
			field("run_id:", "-"), former, orders, field("cmdstat_swapdb:calls=", "0"), field("evicted_keys:", "-"))
		const replace = `redis.call('ZREMRANGEBYSCORE', KEYS[1], 0, 0) redis.call('ZADD', KEYS[1], 0, ARGV[1])
			return ARGV[2] == '-' and redis.call('EXPIRE', KEYS[1], 86400) or 1`
		return s.do(patience, "eval", replace, 1, key, record, listing).Err() == nil
	}
	for _, prefix := range prefixes {
		marker := prefix + ":~hf:marker:0"
		if field("cluster_enabled:", "0") == "0" {
			write(marker+":0", "0")
			continue
		}
		home := ""
		for i, written := 0, 0; i < maxTries && written < copies; i++ {
			number := strconv.Itoa(i)
			if written == 0 {
				home = number
			}
			if write(marker+":"+number, home) {
				written++
			}
		}
	}
}
