-- Who holds the lock, in any mode. Needs the libraries server, lock and listing, and these keys:
--   holders  sorted set: id -> when its share ends, in ms
--   shares   hash: id -> "state fence permits limit terms"; "-limits" -> "limit=permits,..."

local current -- what read_lock returned, kept up to date by the functions below

-- One call makes no more than so many grants and removals, so that it never holds up the server. If that leaves
-- work undone, the reply says so, and the client carries on.
local steps_left, unfinished = 100, false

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
  local fields = {share.state, share.fence, share.permits, share.limit, share.terms}
  redis.call('HSET', shares, share.id, table.concat(fields, ' '))
end

-- The permits that are out, and the smallest limit that their holders asked for. Read once, and then kept up.
local in_use, smallest

local function read_permits()
  if not in_use then
    in_use, smallest = 0, math.huge
    for limit, permits in string.gmatch(redis.call('HGET', shares, '-limits') or '', '(%d+)=(%d+)') do
      in_use = in_use + permits
      smallest = math.min(smallest, tonumber(limit))
    end
  end
end

-- It edits one entry, since there can be as many limits as holders.
local function count_permits(limit, change)
  if current.mode ~= 'semaphore' then
    return
  end
  local text = ',' .. (redis.call('HGET', shares, '-limits') or '')
  local first, last = string.find(text, ',' .. limit .. '=', 1, true)
  local permits = change
  if first then
    local old = string.match(text, '^%d+', last + 1)
    text = string.sub(text, 1, first - 1) .. string.sub(text, last + #old + 1)
    permits = old + change
  end
  if permits > 0 then
    text = (text == ',' and '' or text) .. ',' .. limit .. '=' .. digits(permits)
  end
  redis.call('HSET', shares, '-limits', string.sub(text, 2))
  if in_use and change > 0 then
    in_use = in_use + change
    smallest = math.min(smallest, tonumber(limit))
  else
    in_use = nil
  end
end

local function clear_holders()
  redis.call('DEL', lock, holders, shares)
  unlist_lock(current.id)
  current = {mode = 'free'}
end

-- The lock key and its side keys last as long as the longest share.
local function fit_lock_key(only_end)
  local ends = only_end or redis.call('ZRANGE', holders, '-1', '-1', 'WITHSCORES')[2]
  if not ends or tonumber(ends) < now_ms() then
    clear_holders()
    return
  end
  ends = digits(math.max(tonumber(ends), now_ms() + 1)) -- a share is live through its last millisecond
  redis.call('PEXPIREAT', lock, ends)
  redis.call('PEXPIREAT', holders, ends)
  redis.call('PEXPIREAT', shares, ends)
  list_lock(tonumber(ends))
end

local function drop_share(id, known)
  local share = known or read_share(id)
  redis.call('ZREM', holders, id)
  if share then
    redis.call('HDEL', shares, id)
    count_permits(share.limit, -tonumber(share.permits))
  end
end

-- A lock key whose side keys were deleted or evicted no longer says who holds the lock, so it admits nobody.
local function read_current()
  current = read_lock()
  if is_shared(current.mode) and redis.call('EXISTS', holders, shares) < 2 then
    current = {mode = 'foreign', value = 'hf1:' .. current.mode}
  end
end

-- Reads the lock, and clears the shares that have run out.
local function load_holders()
  read_current()
  if is_shared(current.mode) then
    local expired = redis.call('ZRANGEBYSCORE', holders, '-inf', '(' .. digits(now_ms()), 'LIMIT', '0', digits(steps_left))
    unfinished = #expired == steps_left
    for _, id in ipairs(expired) do
      drop_share(id)
    end
    if #expired > 0 then
      fit_lock_key()
    end
  end
end

-- Returns the grant with this id: a table with state, id, fence and terms.
local function find_grant(id)
  if current.id == id then
    return current
  elseif is_shared(current.mode) then
    -- A share that has run out may not have been cleared yet.
    local share = read_share(id)
    if share then
      share.ends = tonumber(redis.call('ZSCORE', holders, id) or 0)
      return share.ends >= now_ms() and share or nil
    end
  end
end

local function admits(request)
  if current.mode == 'free' then
    return request.mode ~= 'semaphore' or tonumber(request.permits) <= tonumber(request.limit)
  elseif current.mode ~= request.mode or request.mode == 'exclusive' then
    return false
  elseif request.mode == 'shared' then
    return true
  end
  read_permits()
  return in_use + request.permits <= math.min(smallest, tonumber(request.limit))
end

-- Stores a grant that lasts until a time in ms.
local function write_grant(request, fence, ends)
  if request.mode == 'exclusive' then
    set_grant(lock, 'h', request.id, fence, request.terms, 'PXAT', digits(ends))
    list_lock(ends, request.id)
    current = {mode = 'exclusive', state = 'h', id = request.id, fence = fence, terms = request.terms}
    return
  end
  local is_first = current.mode == 'free'
  if is_first then
    -- Shares that outlived their lock key were lost with it, and must not renew under this one.
    redis.call('DEL', holders, shares)
    current = {mode = request.mode}
    in_use = nil
  end
  -- Also when joining others: before Redis 7.2 time passes inside a script, so fit_lock_key may have deleted the
  -- lock key of shares that ran out meanwhile.
  redis.call('SET', lock, 'hf1:' .. request.mode, 'NX', 'PX', digits(ends - now_ms()))
  redis.call('ZADD', holders, digits(ends), request.id)
  write_share({id = request.id, state = 'h', fence = fence, permits = request.permits, limit = request.limit,
    terms = request.terms})
  count_permits(request.limit, tonumber(request.permits))
  fit_lock_key(is_first and ends)
end

-- On a full server a share needs require_primary first.
local function prolong(held, ms)
  if held == current then
    local life = extend(lock, ms)
    list_lock(list and now_ms() + life, held.id)
  else
    redis.call('ZADD', holders, digits(math.max(held.ends, now_ms() + ms)), held.id)
    fit_lock_key()
  end
end

local function free(held)
  if held == current then
    redis.call('DEL', lock)
    unlist_lock(held.id)
    current = {mode = 'free'}
  elseif redis.call('ZCARD', holders) == 1 then
    clear_holders()
  else
    drop_share(held.id, held)
    fit_lock_key()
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
