-- The waiters, and the promote step that serves every kind of lock.
--   queue     sorted set: id -> arrival in microseconds, for waiters that were reachable when last looked at
--   places    sorted set: id -> when its place ends, in ms, for all waiters
--   requests  hash: id -> "arrival ends number mode permits limit terms channel"; no channel if it polls.
--             Or "spent": its caller has left, and a request of its that is still on the way must take nothing.

local MAX_PLACE_MS = 20000
local RESERVATION_MS = 1000
local MAX_POLL_GAP_MS = 2000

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

-- It also clears some lapsed places, so that they go faster than they can come.
local function store_place(id, place, record)
  redis.call('ZADD', places, digits(now_ms() + place), id)
  redis.call('HSET', requests, id, record)
  local life = digits(place < MAX_PLACE_MS and math.max(redis.call('PTTL', places), place) or place)
  redis.call('PEXPIRE', queue, life)
  redis.call('PEXPIRE', places, life)
  redis.call('PEXPIRE', requests, life)

  local lapsed = redis.call('ZRANGEBYSCORE', places, '-inf', digits(now_ms()), 'LIMIT', '0', '100')
  if #lapsed > 0 then
    dequeue(unpack(lapsed))
  end
end

-- Takes or keeps a place.
local function enqueue(request)
  if not request.arrival then
    local last = redis.call('ZRANGE', queue, -1, -1, 'WITHSCORES')[2]
    request.arrival = digits(math.max(now_us(), (last or 0) + 1))
  end
  local place = place_ms(request)
  redis.call('ZADD', queue, request.arrival, request.id)
  store_place(request.id, place, table.concat({request.arrival, digits(now_ms() + place), request.number, request.mode,
    request.permits, request.limit, request.terms, request.channel}, ' '))
end

-- Returns nothing if this user may not ask. PUBLISH's own count would include pattern subscribers.
local function count_listeners(channel)
  return redis.pcall('PUBSUB', 'NUMSUB', channel)[2]
end

local function is_reachable(waiter)
  if waiter.channel ~= '' then
    return count_listeners(waiter.channel) ~= 0
  end
  return now_ms() - (waiter.ends - place_ms(waiter)) <= MAX_POLL_GAP_MS
end

-- A waiter that is passed over leaves the queue but keeps its place: its next request puts it back where it was.
local function first_reachable(asker)
  while true do
    local id = redis.call('ZRANGE', queue, 0, 0)[1]
    if not id then
      return nil
    end
    local waiter = read_waiter(id)
    if not waiter then
      dequeue(id)
    elseif id == asker or is_reachable(waiter) then
      return waiter
    else
      redis.call('ZREM', queue, id)
      if waiter.channel ~= '' then
        -- It may be listening on the cluster node that had this slot before.
        redis.pcall('PUBLISH', waiter.channel, id)
      end
    end
  end
end

local function hand_off(waiter)
  if waiter.channel == '' then
    -- It may be dead for all we know. It keeps its place in case it is only late.
    grant(waiter, math.min(waiter.ends, now_ms() + RESERVATION_MS))
    redis.call('ZREM', queue, waiter.id)
  else
    local fence = grant(waiter, waiter.ends)
    dequeue(waiter.id)
    redis.pcall('PUBLISH', waiter.channel, waiter.id .. ' ' .. waiter.number .. ' ' .. fence)
  end
end

-- Waiters that poll need no telling, and may be dead, so this looks some way past them.
local function first_sleeper()
  local head = first_reachable()
  if not head or head.channel ~= '' then
    return head
  end
  for _, id in ipairs(redis.call('ZRANGE', queue, '1', '100')) do
    local waiter = read_waiter(id)
    if waiter and waiter.channel ~= '' and is_reachable(waiter) then
      return waiter
    end
  end
end

-- Waiters sleep until the holder that they last saw runs out. If the new one may run out before the first
-- sleeper's next heartbeat, that waiter is told to look again.
local function alert_sleeper()
  local change = time_to_change()
  if change >= 0 and change < MAX_PLACE_MS / 3 then
    local sleeper = first_sleeper()
    if sleeper and now_ms() + change < sleeper.ends - place_ms(sleeper) * 2 / 3 then
      redis.pcall('PUBLISH', sleeper.channel, sleeper.id)
    end
  end
end

-- Grants to the head of the queue for as long as the holders admit it. It stops short of the asker, whose
-- own request is running, and returns whether nobody is left ahead of it.
local function promote(asker)
  local granted, clear = false, false
  while current.mode == 'free' or is_shared(current.mode) do
    local head = first_reachable(asker)
    clear = not head or head.id == asker
    if clear or not admits(head) then
      break
    end
    hand_off(head)
    granted = true
  end
  if granted or not asker then
    alert_sleeper()
  end
  return clear
end

-- Follows a release. During recovery nothing may be granted, and a waiter has to find out for how long.
local function hand_on()
  if primary == '' or redis.call('EXISTS', queue) == 1 and recovery_left() == 0 then
    promote()
    return
  end
  local sleeper = first_sleeper()
  if sleeper then
    redis.pcall('PUBLISH', sleeper.channel, sleeper.id)
  end
end
