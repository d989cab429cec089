-- On a server that can evict, the marker lists each held lock, and an exclusive grant's id, with when it expires. A lock
-- that is missing before then gets a recovery window of its own, which the member `lock`:~hf:lost stands for.
-- `lock`:~hf:due then keeps the lost grant's expiry, and so tells its id from any that an earlier loss has left.
-- Needs the libraries server, marker and lock.

local server_left, lost_until = 0, 0

local function window_left()
  return lost_until == 0 and server_left or math.max(server_left, lost_until - now_ms())
end

local function listed_until(member)
  local score = list and tonumber(redis.call('ZSCORE', list, member) or 0) or 0
  return score > now_ms() and score or 0
end

-- Takes what check_server has found, and returns what is left of either window.
local function check_lock(left)
  server_left = left
  local mode = list and read_lock().mode
  local has_shares = mode == 'shared' or mode == 'semaphore'
  local expiry = (mode == 'free' or has_shares) and listed_until(lock) or 0
  if expiry == 0 then
    return left
  end

  local lost = lock .. ':~hf:lost'
  lost_until = listed_until(lost)
  local is_whole = has_shares and (not holders or redis.call('EXISTS', holders, shares) == 2)
  if not is_whole and (has_shares or expiry > lost_until) then
    lost_until = math.max(lost_until, math.min(expiry, now_ms() + window_ms))
    redis.pcall('DEL', lock) -- a user who may only read sees the window all the same
    redis.pcall('ZADD', list, digits(lost_until), lock, digits(lost_until), lost, digits(expiry), lock .. ':~hf:due')
  end
  return window_left()
end

-- The id is for an exclusive grant.
local function list_lock(ends, id)
  if list and id then
    redis.call('ZADD', list, digits(ends), lock, digits(ends), id)
  elseif list then
    redis.call('ZADD', list, digits(math.max(ends, lost_until)), lock)
  end
end

local function unlist_lock(id)
  if list and lost_until > now_ms() then
    list_lock(lost_until)
  elseif list then
    redis.call('ZREM', list, lock, id or lock)
  end
end

-- Whether the lock has a window of its own for the sake of another grant than that exclusive one.
local function awaits_another(id)
  if lost_until <= now_ms() then
    return false
  end
  local expiry = listed_until(id)
  return expiry == 0 or expiry ~= listed_until(lock .. ':~hf:due')
end

-- Nobody else is missing once an exclusive holder is back.
local function end_lock_window()
  if lost_until > 0 then
    redis.call('ZREM', list, lock .. ':~hf:lost', lock .. ':~hf:due')
    lost_until = 0
  end
end
