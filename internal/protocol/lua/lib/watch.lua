-- For a holder that wants to know of waiters. Needs the libraries server, lock, listing, holders, places and serve.

local function keeps_out(waiter)
  local can_ever_enter = waiter.mode ~= 'semaphore' or tonumber(waiter.permits) <= tonumber(waiter.limit)
  return can_ever_enter and not admits(waiter)
end

-- The head of the queue is kept out, unless it waits for a recovery window or for its own limit to rise.
local function is_wanted()
  if not first_reachable() then
    return false
  end
  for _, waiting in ipairs(redis.call('ZRANGE', queue, '0', '100')) do
    local waiter = read_waiter(waiting)
    if waiter and keeps_out(waiter) and is_reachable(waiter) then
      return true
    end
  end
  return false
end

-- One entry serves all who watch, so that a waiter sends one message however many they are. A lone watcher gets that in
-- its inbox, and several on the channel that every client hears.
local function leave_watch(inbox, for_several, ms)
  local for_one = id .. '|' .. inbox
  local present = redis.call('HGET', requests, WATCH)
  local ends = tonumber(redis.call('ZSCORE', places, WATCH) or 0)
  local is_alone = not present or present == for_one or ends <= now_ms()
  store_place(WATCH, math.max(ms, ends - now_ms()), is_alone and for_one or for_several)
end
