-- The recovery window: for how long a server that may have lost locks grants none. This goes by a marker that fits the
-- server. Needs the libraries server and marker, and either the library review or a `review` that is nil.

-- A change of eviction policy, or a database that is swapped back, is noticed this soon.
-- A restart or a promotion is noticed at once.
local RECHECK_MS = 100

local function read_info(section)
  local reply = redis.pcall('INFO', section)
  return type(reply) == 'string' and reply or '', reply
end

-- A cluster node's copies need a new TTL each day. Once the slot of one has moved away, the client names a new last one.
local function copies_are_due(record)
  local DAY_MS = 86400000
  local last = string.match(numbers, '%d+$')
  return math.floor(now_ms() / DAY_MS) ~= math.floor(record.checked / DAY_MS) or last and not read_copy(last)
end

-- A primary that can be replaced needs a witness. lib/witness.lua keeps that in the record's only field with a comma.
local function is_trusted(record)
  local trusted_until = string.find(record.rest, ',', 1, true) and string.match(record.rest, '(%d+),')
  return not trusted_until or now_ms() < trusted_until + 0
end

local function needs_first_witness(record, replication)
  if not string.find(replication, 'state=online', 1, true) or string.find(record.rest, ',', 1, true) then
    return false
  end
  local sentinels = redis.pcall('PUBSUB', 'NUMSUB', '__sentinel__:hello')[2] or 0
  return sentinels > 0 or string.find(read_info('cluster'), 'cluster_enabled:1', 1, true)
end

-- Looks at what changes without a new replication id, and notes when it has.
local function passes_recheck(record, reads_only)
  local now = now_ms()
  local can_evict = not string.find(read_info('memory'), 'maxmemory_policy:noeviction', 1, true)
  local swaps, evicted = string.match(record.rest, '^%S+ %S+ %S+ (%S+) (%S+)')
  if can_evict ~= (record.listing ~= nil)
    or swaps ~= (string.match(read_info('commandstats'), 'cmdstat_swapdb:calls=(%d+)') or '0')
    or not can_evict and evicted ~= (string.match(read_info('stats'), '\nevicted_keys:(%d+)') or '-')
    or numbers ~= DECLARED and record.home ~= DECLARED and copies_are_due(record) then
    return false
  end

  local key, listing = key_of_copy(record.home), can_evict and '0' or '-'
  local text = table.concat({record.primary, digits(record.since), digits(now), listing, record.home, record.rest}, ' ')
  if not reads_only and type(redis.pcall('ZADD', key, '0', text)) == 'number' then -- which a full server refuses
    replace_record(key, text, digits(now), not can_evict)
  end
  return true
end

-- Returns what is left of the window. Or nothing: a lean script then leaves its work undone, and another answers 'unmarked'.
-- Nothing cheaper than INFO is sound: a connection, the script cache and the marker can all outlast a lost lock.
local function check_server(reads_only)
  if not window_ms then
    return 0
  end
  local record, now = read_marker(), now_ms()
  local is_settled = record and now >= record.checked and record.checked >= (record.listing or 0)
  local is_recent = is_settled and now < record.checked + RECHECK_MS
  local since = is_recent and record.primary == '-' and record.since
  if not since then
    local replication, reply = read_info('replication')
    local fits = is_settled and string.find(replication, 'replid:' .. record.primary, 1, true)
      and string.find(replication, 'role:master', 1, true)
    if fits then
      local holds = is_recent or not needs_first_witness(record, replication) and passes_recheck(record, reads_only)
      since = holds and is_trusted(record) and record.since
    elseif replication ~= '' then
      since = nil
    elseif type(reply) == 'table' and string.find(reply.err or '', 'section (replication) is not', 1, true) then
      return 0 -- miniredis, which lives and dies with the holders' process
    else
      -- A user who may not run INFO goes by what one who may has found.
      since = is_settled and (record.primary ~= '-' or passes_recheck(record, reads_only)) and record.since
    end
    if not since and review then
      list = nil
      since = review(replication, reads_only)
    end
  end
  return since and math.max(since + window_ms + 1 - now, 0) or nil
end
