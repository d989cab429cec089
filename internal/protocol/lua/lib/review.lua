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
local function review(replication, reads_only)
  local now, window = now_ms(), window_ms + 0
  local sections = {replication = replication}

  local function field(section, name)
    sections[section] = sections[section] or tostring(redis.pcall('INFO', section))
    local _, last = string.find(sections[section], '\n' .. name, 1, true)
    return last and string.match(sections[section], '^[%w.-]+', last + 1)
  end

  local function calls(...)
    local sum = 0
    for _, command in ipairs({...}) do
      sum = sum + (field('commandstats', 'cmdstat_' .. command .. ':calls=') or 0)
    end
    return digits(sum)
  end

  local primary = string.sub(field('replication', 'master_replid:') or '-', 1, 16)

  local function run_id()
    return string.sub(field('server', 'run_id:') or primary, 1, 16)
  end

  -- Returns the fields of the record that follow `home`. A promotion leaves two traces, and the server may clear either:
  -- the id that it had as a replica, and the count of the orders to change its role.
  local function read_traces()
    local former = string.sub(field('replication', 'master_replid2:') or '0', 1, 16)
    local orders = calls('replicaof', 'slaveof', 'cluster|failover')
    local evicted = field('stats', 'evicted_keys:') or '-'
    return {run_id(), string.find(former, '[^0]') and former or '-', orders, calls('swapdb'), evicted}
  end

  local function traces_of(record)
    return {string.match(record.rest, '^(%S+) (%S+) (%S+) (%S+) (%S+)')}
  end

  local RUN, FORMER, ORDERS, SWAPS, EVICTED = 1, 2, 3, 4, 5

  local function is_own(record)
    return record.primary == primary or traces_of(record)[RUN] == run_id()
  end

  -- To within a second. After the clock has stepped back past it, nothing tells.
  local function started()
    local uptime = tonumber(field('server', 'uptime_in_seconds:') or -1)
    return uptime >= 0 and math.min((math.floor(now / 1000) - uptime + 1) * 1000, now) or nil
  end

  local function refuse_unsafe_server()
    if (field('replication', 'role:') or 'master') ~= 'master' then
      require_primary(KEYS[1] or stem)
      error('this server is a replica that takes writes, and would grant a lock beside its primary', 0)
    elseif primary == '0000000000000000' and field('server', 'garnet_version:') then
      error('this server is Garnet, whose scripts are not atomic, and could grant a lock twice', 0)
    end
  end

  -- Returns the copies that this server can keep, and the record if there is one, by preference its own.
  -- The home is the copy that counts, and has the list.
  local function find_record()
    local copies, found = {}, nil
    for number in string.gmatch(numbers, '%d+') do
      local copy, is_here = read_copy(number)
      copies[#copies + 1] = is_here and number or nil
      if copy and not (found and is_own(found)) then
        found = copy
      end
    end
    -- These two may fail to load a script's writes to several slots from the append-only file.
    if #copies == 0 or not found and string.find(field('server', 'valkey_version:') or '', '^9%.0%.[01]$') then
      return {marker and DECLARED}, marker and read_copy(DECLARED)
    elseif not found then
      return copies, nil
    end

    local home, is_here = read_copy(found.home)
    if home and is_own(home) and is_own(found) then
      return copies, home
    end
    found.is_cleared = is_own(found) and is_here and not home
    found.home = nil -- its slot has moved
    return copies, found
  end

  -- The start of a server that shows no trace of a promotion or a swap.
  local function start_if_untouched(traces)
    return traces[FORMER] == '-' and traces[ORDERS] == '0' and traces[SWAPS] == '0' and started() or nil
  end

  local function since_by_own_record(record, traces)
    local was = traces_of(record)
    -- The id also changes when a first replica attaches, and when the last has long been gone.
    local has_new_former = traces[FORMER] ~= '-' and traces[FORMER] ~= was[FORMER]
    local is_promoted = record.primary ~= primary and (has_new_former or traces[ORDERS] ~= was[ORDERS])
    local may_have_been_away = now - record.checked >= window and traces[SWAPS] ~= was[SWAPS]
    if record.is_cleared or is_promoted or may_have_been_away then
      return now
    end
    local step_back = math.max(record.checked - now, 0)
    return math.max(record.since - step_back, primary == '-' and started() or 0)
  end

  local function since_by_other_record(record, traces)
    local start = start_if_untouched(traces)
    local was_copied_in = start and numbers == DECLARED and record.checked > start
    return not was_copied_in and start or now
  end

  -- The keys that the format had before the marker can show that a flush or a promotion is long past.
  local function since_by_older_keys(traces)
    local noted = numbers == DECLARED and redis.pcall('GET', (string.gsub(marker, 'marker:%d+:0$', 'started')))
    local run, id, since = string.match(type(noted) == 'string' and noted or '', '^(%w+) (%w+) %S+ %d+ (%d+)$')
    if run and string.sub(run, 1, 16) == traces[RUN] and string.sub(id, 1, 16) == primary and traces[SWAPS] == '0' then
      return math.min(since + 0, now)
    end
    local has_fence = fence_key and redis.call('EXISTS', fence_key) == 1
    return (has_fence or calls('flushall', 'flushdb') == '0') and start_if_untouched(traces) or nil
  end

  local function since_with_no_record(traces, copies)
    local is_for_one_slot = numbers ~= DECLARED and (copies[1] or DECLARED) == DECLARED
    local since = traces[EVICTED] == '0' and since_by_older_keys(traces) or nil
    if not is_for_one_slot then
      if seen == 'yes' and numbers == DECLARED then
        return nil
      end
      return seen ~= 'yes' and seen ~= 'sure' and since or now
    end
    -- A slot's first use must not cost a window each time, so another slot's marker speaks for it.
    if tonumber(seen) then
      return math.max(now - window - 1 + seen, started() or 0)
    elseif not marker then
      return nil
    elseif seen == 'sure' and redis.call('EXISTS', KEYS[1]) == 0 then
      return now
    end
    return seen == 'first' and (since or now) or seen == 'no' and since or nil
  end

  -- On a full server this fails, unless it begins with a write that allocates nothing. So it does in a window only.
  local function store(copies, home, text, lists, is_recovering)
    local home_key = key_of_copy(home)
    local written = is_recovering and redis.pcall('ZREMRANGEBYSCORE', home_key, '1', '0')
      or redis.pcall('ZADD', home_key, '0', text)
    if type(written) ~= 'number' then
      return
    end
    local function write(key, keeps_list)
      if keeps_list and redis.call('PTTL', key) < 0 then
        redis.call('ZREMRANGEBYSCORE', key, '0', digits(now))
      else
        redis.call('DEL', key)
      end
      redis.call('ZADD', key, '0', text)
      if not lists then -- a volatile-* policy takes only keys that have a TTL
        redis.call('PEXPIRE', key, MARKER_TTL_MS)
      end
    end
    write(home_key, lists)
    for _, number in ipairs(copies) do
      if key_of_copy(number) ~= home_key then
        pcall(write, key_of_copy(number), false) -- its slot may be migrating
      end
    end
  end

  if not reads_only then
    refuse_unsafe_server()
  end
  local copies, record = find_record()
  if record and record.primary ~= '-' and primary == '-' and not started() then
    -- This user may not run INFO, and so goes by what one who may has found.
    list = record.home and record.listing and key_of_copy(record.home)
    return record.is_cleared and now or math.min(record.since, now)
  end

  local traces = read_traces()
  local is_same_run = record and is_own(record)
  local since
  if is_same_run then
    since = since_by_own_record(record, traces)
  elseif record then
    since = since_by_other_record(record, traces)
  else
    since = since_with_no_record(traces, copies)
  end
  -- Without slots the marker has the name of the first copy, so that a cluster client of the same server shares it.
  local home = record and record.home or numbers == DECLARED and '0' or copies[1]
  if not (since and home) then
    return since
  end

  -- Locks that were granted before there was a list are on it within a window. Until then, any eviction may be theirs.
  local listing
  if field('memory', 'maxmemory_policy:') ~= 'noeviction' then
    listing = 0
    if is_same_run then
      listing = record.home and record.listing or now + window
    end
    if is_same_run and listing > record.checked then
      local evicted = field('stats', 'evicted_keys:')
      if evicted ~= traces_of(record)[EVICTED] then
        since, listing = now, 0
      end
    end
  end
  list = listing and key_of_copy(home)

  local is_recovering = since + window >= now
  if not reads_only or is_recovering and not (record and record.since == since) then
    local fields = {primary, digits(since), digits(now), listing and digits(listing) or '-', home, unpack(traces)}
    store(copies, home, table.concat(fields, ' '), listing, is_recovering)
  end
  return since
end
