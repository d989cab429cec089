-- Serves the queue of every kind of lock. Needs the libraries server, lock, listing, holders and places.

local RESERVATION_MS = 1000
local MAX_POLL_GAP_MS = 2000

local function is_reachable(waiter)
  if waiter.channel ~= '' then
    return count_listeners(waiter.channel) ~= 0
  end
  return now_ms() - (waiter.ends - place_ms(waiter)) <= MAX_POLL_GAP_MS
end

-- A waiter that is passed over leaves the queue but keeps its place: its next request puts it back where it was.
local function first_reachable(asker)
  while true do
    local id = redis.call('ZRANGE', queue, '0', '0')[1]
    if not id then
      return nil
    elseif steps_left == 0 then
      unfinished = true
      return nil
    end
    local waiter = read_waiter(id)
    if waiter and (id == asker or is_reachable(waiter)) then
      return waiter
    end
    steps_left = steps_left - 1
    if not waiter then
      dequeue(id)
    else
      redis.call('ZREM', queue, id)
      if waiter.channel ~= '' then
        -- It may be listening on the cluster node that had this slot before.
        notify(waiter.channel, id)
      end
    end
  end
end

-- Makes a new grant that lasts until a time in ms, and returns its fence.
local function grant(request, ends)
  local fence = take_fence(fence_key)
  write_grant(request, fence, ends)
  return fence
end

local function hand_off(waiter)
  steps_left = steps_left - 1
  if waiter.channel == '' then
    -- It may be dead for all we know. It keeps its place in case it is only late.
    grant(waiter, math.min(waiter.ends, now_ms() + RESERVATION_MS))
    redis.call('ZREM', queue, waiter.id)
  else
    announce(waiter, grant(waiter, waiter.ends))
  end
end

-- A sleeper is a waiter that relies on messages. Those that poll need no telling, and may be dead, so this looks some
-- way past them.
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
-- sleeper's next heartbeat, or is foreign and will leave without a word, that waiter is told to look again.
local function alert_sleeper()
  local change = current.mode == 'foreign' and 0 or time_to_change()
  if change >= 0 and change < MAX_PLACE_MS / 3 then
    local sleeper = first_sleeper()
    if sleeper and now_ms() + change < sleeper.ends - place_ms(sleeper) * 2 / 3 then
      notify(sleeper.channel, sleeper.id)
    end
  end
end

-- Grants to the head of the queue for as long as the holders admit it. It stops short of the asker, whose
-- own request is running, and returns whether nobody is left ahead of it.
local function serve_queue(asker)
  local granted, clear = false, false
  while current.mode == 'free' or is_shared(current.mode) do
    local head = first_reachable(asker)
    if head then
      clear = head.id == asker
    else
      clear = steps_left > 0 -- or there may be more waiters to look at
    end
    unfinished = unfinished or steps_left == 0
    if clear or not head or not admits(head) then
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
local function serve_unless_recovering()
  if window_left() == 0 then
    serve_queue()
    return
  end
  local sleeper = first_sleeper()
  if sleeper then
    notify(sleeper.channel, sleeper.id)
  end
end
