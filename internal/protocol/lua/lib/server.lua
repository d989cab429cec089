-- What the scripts ask of the server itself: its clock, its role, and the fences that it gives out.

local FENCE_TTL_MS = '2592000000' -- 30 days
local MAX_FENCE = 9007199254740991 -- Lua cannot count on from here

-- Lua's own conversion keeps 14 digits, which would corrupt microseconds.
local function digits(number)
  return string.format('%.0f', number)
end

-- The clock is read once, in microseconds. Text is cheaper where no arithmetic is needed.
local clock_text, clock_number

local function now_text()
  if not clock_text then
    local time = redis.call('TIME')
    clock_text = time[1] .. string.sub('00000' .. time[2], -6)
  end
  return clock_text
end

local function now_us()
  clock_number = clock_number or tonumber(now_text())
  return clock_number
end

local function now_ms()
  return math.floor(now_us() / 1000)
end

-- A demoted primary runs a script that only reads, on stale data. A write that changes nothing makes it
-- answer READONLY instead. It allocates nothing either, so a full server lets the script go on after it.
local function require_primary(key)
  local reply = redis.pcall('ZREMRANGEBYSCORE', key, 1, 0)
  if type(reply) == 'table' and not string.find(reply.err, 'WRONGTYPE', 1, true) then
    redis.call('ZREMRANGEBYSCORE', key, 1, 0) -- raises the error
  end
end

-- A fence is the time, or the last fence plus one if that is greater. A script does not roll back, so the fence is
-- stored before the grant that uses it.
local function take_fence(key)
  local stored = redis.call('SET', key, now_text(), 'GET', 'PX', FENCE_TTL_MS)
  local last = tonumber(stored or 0) or 0
  if last < now_us() then
    return now_text()
  elseif last >= MAX_FENCE then
    redis.call('SET', key, stored, 'PX', FENCE_TTL_MS)
    error('WRONGTYPE the fence key ' .. key .. ' holds a number that is too large to count on from', 0)
  end
  redis.call('SET', key, digits(last + 1), 'PX', FENCE_TTL_MS)
  return digits(last + 1)
end

-- Makes sure that later fences are greater than one that was given elsewhere, or before the data was lost.
local function raise_fence(key, fence)
  local stored = redis.call('GET', key)
  local is_higher = (tonumber(stored or 0) or 0) > tonumber(fence)
  redis.call('SET', key, is_higher and stored or fence, 'PX', FENCE_TTL_MS)
end

-- Writes an exclusive grant. Its state is h (held), r (revoked) or c (cooling), and the rest are options of SET.
local function set_grant(key, state, id, fence, terms, ...)
  return redis.call('SET', key, 'hf1:' .. state .. ':' .. id .. ':' .. fence .. ':' .. terms, ...)
end
