-- Finds out when the recovery window began, where the marker is missing or does not fit the server. Needs the libraries
-- server and marker.
-- `seen` is one of:
--   no      the client has never seen a marker here
--   yes     it has, but the address may lead to several servers
--   sure    it has on this very server, so one that is missing has been lost
--   first   it has not, and wants one made whatever that costs
--   digits  what is left of the window by another marker at this address, which the client has just looked at

-- Works the window out from INFO and from what is left of the marker, and stores the marker anew.
-- Returns since when the server is known to have kept its data, or nothing if the client has to look at another marker.
-- `keeper` is given by witness.lua only.
local function review(replication, reads_only, keeper)
  local now, window = now_ms(), window_ms + 0

  -- What the server says of itself. It has '-' for what it does not tell.
  local sections = {replication = replication}

  local function field(section, name)
    sections[section] = sections[section] or tostring(redis.pcall('INFO', section))
    local _, last = string.find(sections[section], '\n' .. name, 1, true)
    return last and string.sub(string.match(sections[section], '^[%w.-]*', last + 1), 1, 16)
  end

  local function calls(command)
    return tonumber(field('commandstats', 'cmdstat_' .. command .. ':calls=') or 0)
  end

  local primary = field('replication', 'master_replid:') or '-'
  local run = field('server', 'run_id:') or primary
  -- To within a second. After the clock has stepped back past it, nothing tells.
  local uptime = tonumber(field('server', 'uptime_in_seconds:') or -1)
  local started = uptime >= 0 and math.min((math.floor(now / 1000) - uptime + 1) * 1000, now)

  if not reads_only and (field('replication', 'role:') or 'master') ~= 'master' then
    require_primary(KEYS[1] or stem)
    error('this server is a replica that takes writes, and would grant a lock beside its primary', 0)
  elseif not reads_only and field('server', 'garnet_version:') then
    error('this server is Garnet, whose scripts are not atomic, and could grant a lock twice', 0)
  end

  -- What is left of the marker.
  local function is_own(record)
    return record.primary == primary or string.match(record.rest, '%S+') == run
  end

  -- Returns the copies that this server can keep, and its own latest record, or else any.
  -- The home is the copy that counts, and has the list.
  local function find_record()
    local copies, latest, foreign = {}, nil, nil
    for number in string.gmatch(numbers, '%d+') do
      local copy, is_here = read_copy(number)
      copies[#copies + 1] = is_here and number or nil
      if copy and not is_own(copy) then
        foreign = copy
      elseif copy and not (latest and latest.checked >= copy.checked) then
        latest = copy
      end
    end
    local found = latest or foreign
    -- These two may fail to load a script's writes to several slots from the append-only file.
    if #copies == 0 or not found and string.find(field('server', 'valkey_version:') or '', '^9%.0%.[01]$') then
      return {marker and DECLARED}, marker and read_copy(DECLARED)
    elseif not found then
      return copies, nil
    end

    local home, is_here = read_copy(found.home)
    if latest and home and is_own(home) then
      return copies, home
    end
    found.is_cleared = latest and is_here and not home
    found.home = nil -- it is gone, or its slot has moved
    return copies, found
  end

  local copies, record = find_record()
  local old_list = record and record.home and record.listing and key_of_copy(record.home)
  if record and record.primary ~= '-' and primary == '-' and not started then
    -- This user may not run INFO, and so goes by what one who may has found.
    list = old_list
    return record.is_cleared and now or math.min(record.since, now)
  end

  -- The traces of a loss. A promotion leaves two, and the server may clear either: the id that it had as a replica, and
  -- the count of the orders to change its role.
  local former = string.match(field('replication', 'master_replid2:') or '', '.*[^0].*') or '-'
  local orders = digits(calls('replicaof') + calls('slaveof') + calls('cluster|failover'))
  local swaps = calls('swapdb')
  local evicted = field('stats', 'evicted_keys:') or '-'
  local policy = field('memory', 'maxmemory_policy:') or '-'
  local start_if_untouched = former == '-' and orders == '0' and swaps == 0 and started

  local is_same_run = record and is_own(record)
  local was = {}
  if is_same_run then
    was.former, was.orders, was.swaps, was.evicted = string.match(record.rest, '^%S+ (%S+) (%S+) (%d+) (%S+)')
  end

  local function since_by_own_record()
    -- The id also changes when a first replica attaches, and when the last has long been gone.
    local is_promoted = record.primary ~= primary and (former ~= '-' and former ~= was.former or orders ~= was.orders)
    -- One swap would have taken the marker away. With two it may be back, beside locks that ran out meanwhile.
    local new_swaps = swaps - was.swaps
    local may_have_been_away = (new_swaps < 0 and swaps or new_swaps) >= 2
    if record.is_cleared or is_promoted or may_have_been_away then
      return now
    end
    local step_back = math.max(record.checked - now, 0)
    return math.max(record.since - step_back, primary == '-' and started or 0)
  end

  -- It is from an earlier run, from a user without INFO, or from another server. Only slots move in without a loss.
  local function since_by_other_record()
    local is_copied_in = numbers == DECLARED and record.primary ~= '-' and record.checked > (started or 0)
    if is_copied_in or not start_if_untouched then
      return now
    end
    local speaks_for_these_locks = record.primary == '-' or numbers == ','
    return math.max(started, speaks_for_these_locks and math.min(record.since, now) or 0)
  end

  -- The keys that the format had before the marker can show that a flush or a promotion is long past.
  local function since_by_older_keys()
    local noted = numbers == DECLARED and redis.pcall('GET', (string.gsub(marker, 'marker:%d+:0$', 'started')))
    local run_id, id, since = string.match(type(noted) == 'string' and noted or '', '^(%w+) (%w+) %S+ %d+ (%d+)$')
    if since and string.sub(run_id, 1, 16) == run and string.sub(id, 1, 16) == primary and swaps == 0 then
      return math.min(since + 0, now)
    end
    local has_fence = fence_key and redis.call('EXISTS', fence_key) == 1
    return (has_fence or calls('flushall') + calls('flushdb') == 0) and start_if_untouched
  end

  local function since_with_no_record()
    local since = evicted == '0' and since_by_older_keys()
    local has_seen_one = seen == 'yes' or seen == 'sure'
    if numbers == DECLARED and seen == 'yes' then
      return nil -- behind a proxy, this may be the first use of another server
    elseif numbers == DECLARED or (copies[1] or DECLARED) ~= DECLARED then
      return not has_seen_one and since or now
    end

    -- Each slot has a marker. Its first use must not cost a window, so another slot's marker speaks for it.
    if tonumber(seen) then
      local may_be_evicted = evicted ~= '0' and string.find(policy, '^allkeys')
      return may_be_evicted and now or math.max(now - window - 1 + seen, started or 0)
    elseif marker and seen == 'first' then
      return since or now
    elseif marker and seen == 'sure' and redis.call('EXISTS', KEYS[1]) == 0 then
      return now
    end
    return marker and not has_seen_one and since or nil
  end

  local since
  if is_same_run then
    since = since_by_own_record()
  elseif record then
    since = since_by_other_record()
  else
    since = since_with_no_record()
  end
  -- Without slots the marker has the name of the first copy, so that a cluster client of the same server shares it.
  local home = record and record.home or numbers == DECLARED and '0' or copies[1]
  if not (since and home) then
    return since
  end

  -- From when the list is complete: a lock that was granted before there was one is on it within a window.
  local listing
  if policy ~= 'noeviction' then
    listing = is_same_run and (old_list and record.listing or now + window) or 0
  end
  -- An eviction needs a window if it may have taken a lock that is not on the list, or if the list is about to go.
  local had_every_lock = old_list and record.listing <= record.checked
  local may_be_unlisted = is_same_run and not had_every_lock and evicted ~= was.evicted
  local drops_locks = old_list and not listing and redis.call('ZCOUNT', old_list, digits(now), '+inf') > 0
  if evicted ~= '0' and (may_be_unlisted or drops_locks) then
    since, listing = now, listing and 0
  end
  list = listing and key_of_copy(home)

  -- A server without a backlog has had no replica for an hour. A slot's own marker would have no keeper.
  local witnesses = {}
  if field('replication', 'repl_backlog_active:') == '1' and (home ~= DECLARED or numbers == ',') then
--include witness
    witnesses = hear_witnesses(record, primary, replication, field('cluster', 'cluster_enabled:') == '1', keeper)
    local is_promoted = since == now and former ~= '-' and not (record and record.primary == primary)
    since = since + (is_promoted and witnesses.overrun or 0)
  end

  local function store(number, text, keeps_list)
    local key = key_of_copy(number)
    if listing and redis.call('PTTL', key) >= 0 then -- a volatile-* policy takes only keys that have a TTL
      redis.call('DEL', key)
    end
    replace_record(key, text, keeps_list and digits(now) or '+inf', not listing)
  end

  local is_recovering = since + window >= now
  if reads_only and (not is_recovering or record and record.since == since) then
    return since
  end
  local text = table.concat({primary, digits(since), digits(now), listing and digits(listing) or '-', home,
    run, former, orders, digits(swaps), evicted, witnesses.field}, ' ')
  -- After a write that allocates nothing a full server lets the script go on, and even grant. In a window it will not.
  local written = is_recovering and redis.pcall('ZREMRANGEBYSCORE', key_of_copy(home), '1', '0')
    or redis.pcall('ZADD', key_of_copy(home), '0', text)
  if type(written) == 'number' then
    store(home, text, listing)
    for _, number in ipairs(copies) do
      if key_of_copy(number) ~= key_of_copy(home) then
        pcall(store, number, text, false) -- its slot may be migrating
      end
    end
  end
  if witnesses.refusal and not (reads_only or keeper) then
    error(witnesses.refusal, 0)
  end
  return since
end
