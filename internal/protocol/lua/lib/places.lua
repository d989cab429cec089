-- The waiters' places. Needs the library server, and these keys:
--   queue     sorted set: id -> arrival in microseconds, for waiters that were reachable when last looked at
--   places    sorted set: id -> when its place ends, in ms, for all waiters
--   requests  hash: id -> "arrival ends number mode permits limit terms channel"; no channel if it polls.
--             Or a word for an id that does not wait:
--               spent    its caller has left, and a request of its that is still on the way must take nothing
--               ended    the same, for good: its grant has other handles, which cannot tell a release from a lost lock
--               resumed  its grant has another handle, so its release has to leave it `ended`
--             The id WATCH has "message|channel": how to nudge the holders that want to know of the next waiter.

local MAX_PLACE_MS = 20000
local WATCH = '-watch'

local function is_barred(entry)
  return entry == 'spent' or entry == 'ended'
end

local function place_ms(request)
  return math.min(tonumber(string.match(request.terms, '^%d+')), MAX_PLACE_MS)
end

local function read_waiter(id)
  local arrival, ends, number, mode, permits, limit, terms, channel =
    string.match(redis.call('HGET', requests, id) or '', '^(%d+) (%d+) (%d+) (%a+) (%d+) (%d+) (%d+:[^ ]*) (.*)$')
  if arrival and tonumber(ends) > now_ms() then
    return {id = id, arrival = arrival, ends = tonumber(ends), number = number, mode = mode,
      permits = permits, limit = limit, terms = terms, channel = channel}
  end
end

local function dequeue(...)
  redis.call('ZREM', queue, ...)
  redis.call('ZREM', places, ...)
  redis.call('HDEL', requests, ...)
end

local function clear_lapsed_places()
  local lapsed = redis.call('ZRANGEBYSCORE', places, '-inf', digits(now_ms()), 'LIMIT', '0', '100')
  if #lapsed > 0 then
    dequeue(unpack(lapsed))
  end
end

-- It also clears some lapsed places, so that they go faster than they can come.
local function store_place(id, ms, entry)
  redis.call('ZADD', places, digits(now_ms() + ms), id)
  redis.call('HSET', requests, id, entry)
  local life = digits(math.max(redis.call('PTTL', places), ms))
  redis.call('PEXPIRE', queue, life)
  redis.call('PEXPIRE', places, life)
  redis.call('PEXPIRE', requests, life)
  clear_lapsed_places()
end

-- Returns nothing if this user may not ask. PUBLISH's own count would include pattern subscribers.
local function count_listeners(channel)
  return redis.pcall('PUBSUB', 'NUMSUB', channel)[2]
end

-- On a cluster PUBLISH goes to every node, and SPUBLISH only to this shard's. A client that has subscribed in both
-- ways says so in the name of its channel.
local function notify(channel, message)
  if string.sub(channel, -6) == ':shard' and redis.pcall('SPUBLISH', channel, message) == 1 then
    return 1
  end
  return redis.pcall('PUBLISH', channel, message)
end

-- Tells a waiter that listens that the lock is now its own.
local function announce(waiter, fence)
  dequeue(waiter.id)
  notify(waiter.channel, waiter.id .. ' ' .. waiter.number .. ' ' .. fence)
end
