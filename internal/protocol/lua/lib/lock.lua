-- What the lock key holds, and the server's clock.

-- Lua's own conversion keeps 14 digits, which would corrupt microseconds.
local function digits(number)
  return string.format('%.0f', number)
end

-- Returns state, id, fence and terms ("ttl:minhold:owner"), or nothing for any other value.
local function parse_grant(value)
  return string.match(value, '^hf1:([hrc]):(%w+):(%d+):(%d+:%d+:.*)$')
end

-- Returns a table whose mode is free, exclusive, shared, semaphore, foreign or other (not a string).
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
  local state, id, fence, terms = parse_grant(value)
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

-- A demoted primary runs a script that only reads, on stale data. A write that changes nothing makes it
-- answer READONLY instead.
local function require_primary(key)
  local reply = redis.pcall('ZREMRANGEBYSCORE', key, 1, 0)
  if type(reply) == 'table' and not string.find(reply.err, 'WRONGTYPE', 1, true) then
    redis.call('ZREMRANGEBYSCORE', key, 1, 0) -- raises the error
  end
end

-- Never shortens, and always writes, so that a WAIT after it has something to vouch for.
local function extend(key, ms)
  redis.call('PEXPIRE', key, digits(math.max(redis.call('PTTL', key), ms)))
end

local clock_us
local function now_us()
  if not clock_us then
    local time = redis.call('TIME')
    clock_us = time[1] * 1000000 + time[2]
  end
  return clock_us
end

local function now_ms()
  return math.floor(now_us() / 1000)
end

-- What is left of a span that began with a grant. A fence is the time of its grant, or later if the clock has
-- stepped back.
local function left_of(span, held)
  return math.min(span, math.ceil(held.fence / 1000) + span - now_ms())
end

-- Keeps a released lock taken for the rest of its minimum hold, and returns whether there is any.
local function cool(held)
  local minimum = tonumber(string.match(held.terms, '^%d+:(%d+)'))
  local left = minimum > 0 and left_of(minimum, held) or 0
  if left > 0 then
    redis.call('PEXPIRE', lock, digits(left))
    redis.call('SET', lock, GRANT_VALUE('c', held.id, held.fence, held.terms), 'KEEPTTL')
  end
  return left > 0
end
