-- Who holds the lock, in any mode.
--   holders  sorted set: id -> when its share ends, in ms
--   shares   hash: id -> "state fence permits limit terms"; "-limits" -> "limit=permits,..."

local current -- what read_lock returned, kept up to date by the functions below

local function is_shared(mode)
  return mode == 'shared' or mode == 'semaphore'
end

local function read_share(id)
  local state, fence, permits, limit, terms =
    string.match(redis.call('HGET', shares, id) or '', '^(%a) (%d+) (%d+) (%d+) (.*)$')
  if state then
    return {id = id, state = state, fence = fence, permits = permits, limit = limit, terms = terms}
  end
end

local function write_share(share)
  redis.call('HSET', shares, share.id, table.concat({share.state, share.fence, share.permits, share.limit, share.terms}, ' '))
end

-- Permits in use, by the limit that their holders asked for.
local function read_limits()
  local limits = {}
  for limit, permits in string.gmatch(redis.call('HGET', shares, '-limits') or '', '(%d+)=(%d+)') do
    limits[limit] = tonumber(permits)
  end
  return limits
end

local function count_permits(limit, change)
  if current.mode ~= 'semaphore' then
    return
  end
  local limits, fields = read_limits(), {}
  limits[limit] = (limits[limit] or 0) + change
  for each, permits in pairs(limits) do
    if permits > 0 then
      fields[#fields + 1] = each .. '=' .. digits(permits)
    end
  end
  redis.call('HSET', shares, '-limits', table.concat(fields, ','))
end

-- The marker and its side keys last as long as the longest share.
local function fit_marker()
  local ends = redis.call('ZRANGE', holders, -1, -1, 'WITHSCORES')[2]
  if not ends then
    redis.call('DEL', lock, shares)
    current = {mode = 'free'}
    return
  end
  ends = digits(math.max(tonumber(ends), now_ms() + 1)) -- a share is live through its last millisecond
  for _, key in ipairs({lock, holders, shares}) do
    redis.call('PEXPIREAT', key, ends)
  end
end

local function drop_share(id)
  local share = read_share(id)
  redis.call('ZREM', holders, id)
  if share then
    redis.call('HDEL', shares, id)
    count_permits(share.limit, -tonumber(share.permits))
  end
end

-- A marker whose side keys were deleted or evicted no longer says who holds the lock, so it admits nobody.
local function read_current()
  current = read_lock()
  if is_shared(current.mode) and redis.call('EXISTS', holders, shares) < 2 then
    current = {mode = 'foreign', value = 'hf1:' .. current.mode}
  end
end

local function load_holders()
  read_current()
  if is_shared(current.mode) then
    local expired = redis.call('ZRANGEBYSCORE', holders, '-inf', '(' .. digits(now_ms()))
    for _, id in ipairs(expired) do
      drop_share(id)
    end
    if #expired > 0 then
      fit_marker()
    end
  end
end

-- Returns the grant with this id: a table with state, id, fence and terms.
local function find_grant(id)
  if current.id == id then
    return current
  elseif is_shared(current.mode) then
    return read_share(id)
  end
end

local function admits(request)
  if current.mode == 'free' then
    return true
  elseif current.mode ~= request.mode or request.mode == 'exclusive' then
    return false
  elseif request.mode == 'shared' then
    return true
  end
  local wanted, smallest = tonumber(request.permits), tonumber(request.limit)
  for limit, permits in pairs(read_limits()) do
    wanted, smallest = wanted + permits, math.min(smallest, tonumber(limit))
  end
  return wanted <= smallest
end

-- Stores a grant that lasts until a time in ms, and returns its fence.
local function write_grant(request, fence, ends)
  if request.mode == 'exclusive' then
    redis.call('SET', lock, GRANT_VALUE('h', request.id, fence, request.terms), 'PXAT', digits(ends))
    current = {mode = 'exclusive', state = 'h', id = request.id, fence = fence, terms = request.terms}
    return fence
  end
  if current.mode == 'free' then
    -- Shares that outlived their marker were lost with it, and must not renew under this one.
    redis.call('DEL', holders, shares)
    current = {mode = request.mode}
  end
  -- Also when joining others: before Redis 7.2 time passes inside a script, so fit_marker may have deleted the
  -- marker of shares that ran out meanwhile.
  redis.call('SET', lock, 'hf1:' .. request.mode, 'NX', 'PX', digits(ends - now_ms()))
  redis.call('ZADD', holders, digits(ends), request.id)
  write_share({id = request.id, state = 'h', fence = fence, permits = request.permits, limit = request.limit, terms = request.terms})
  count_permits(request.limit, tonumber(request.permits))
  fit_marker()
  return fence
end

local function grant(request, ends)
  return write_grant(request, take_fence(fence_key), ends)
end

local function prolong(held, ms)
  -- First, because a full server lets a script go on once it has made a write that allocates nothing.
  extend(lock, ms)
  if held ~= current then
    local ends = tonumber(redis.call('ZSCORE', holders, held.id) or 0)
    redis.call('ZADD', holders, digits(math.max(ends, now_ms() + ms)), held.id)
    fit_marker()
  end
end

local function free(held)
  if held == current then
    redis.call('DEL', lock)
    current = {mode = 'free'}
  else
    drop_share(held.id)
    fit_marker()
  end
end

-- Milliseconds until a holder's time runs out, or -1 if it never does.
local function time_to_change()
  local first = is_shared(current.mode) and redis.call('ZRANGE', holders, 0, 0, 'WITHSCORES')[2]
  if first then
    return math.max(first - now_ms(), 0)
  end
  return redis.call('PTTL', lock)
end
