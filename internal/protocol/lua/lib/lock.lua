-- What the key `lock` holds. Needs the library server.

-- Returns a table whose mode is free, exclusive, shared, semaphore, foreign or other (not a string).
-- An exclusive grant also has its state, id, fence and terms ("ttl:minhold:owner").
local function read_lock()
  local value = redis.pcall('GET', lock)
  if type(value) == 'table' then
    if string.find(value.err, 'WRONGTYPE', 1, true) then
      return {mode = 'other'}
    end
    value = redis.call('GET', lock) -- raises the error
  end
  if not value then
    return {mode = 'free'}
  end
  local state, id, fence, terms = string.match(value, '^hf1:([hrc]):(%w+):(%d+):(%d+:%d+:.*)$')
  if state then
    return {mode = 'exclusive', state = state, id = id, fence = fence, terms = terms}
  elseif value == 'hf1:shared' or value == 'hf1:semaphore' then
    return {mode = string.sub(value, 5)}
  end
  return {mode = 'foreign', value = value}
end

-- For a script that cannot do without the lock key.
local function require_string(held)
  if held.mode == 'other' then
    redis.call('GET', lock) -- raises the error
  end
end

-- Never shortens, and always writes, so that a WAIT after it has something to vouch for. Returns the new TTL.
local function extend(key, ms)
  local life = math.max(redis.call('PTTL', key), ms)
  redis.call('PEXPIRE', key, digits(life))
  return life
end

-- What is left of a span that began with a grant. A fence is the time of its grant, or later if the clock has
-- stepped back.
local function left_of(span, held)
  return math.min(span, math.ceil(held.fence / 1000) + span - now_ms())
end

local function min_hold_left(held)
  local minimum = tonumber(string.match(held.terms, '^%d+:(%d+)'))
  return minimum > 0 and left_of(minimum, held) or 0
end

-- Keeps a released lock taken for the rest of its minimum hold.
local function cool(held)
  redis.call('PEXPIRE', lock, digits(min_hold_left(held)))
  set_grant(lock, 'c', held.id, held.fence, held.terms, 'KEEPTTL')
end
