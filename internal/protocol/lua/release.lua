-- Gives up a grant or a place in the queue, and hands the lock on.
-- Replies {'held'} if the grant was there, else {'gone'}, followed by 'more' if the sweep script is needed.
local lock, holders, shares, marker, fence_key, places, queue, requests, record, ended = unpack(KEYS)
local recovery, -- see lib/marker.lua
  id,
  fence,       -- '' if the id alone names the grant
  worked,      -- '1' if the caller used the lock, which then keeps its minimum hold
  barring,     -- '1' if a request with this id may still be on its way
  success,     -- '' unless a run-once job has succeeded: "window mark channel", the last two for a message to all
  ended_ms,    -- '' unless something may try to put the grant back: for how long that would have to fail
  handles,     -- 'several' if the grant has other handles, and 'unknown' if its token has been handed out
  terms, mode, permits, limit, -- only with recovery, and from a lease that is still valid
  lease_fence
  = unpack(ARGV)

--include server
--include marker
--include review
--include check
--include lock
--include listing
--include holders
--include places
--include restore
--include serve

local recovering = check_lock(check_server() or window_ms + 0)

-- All who wait for a job hear of its success at once. Every client gets a message to all, so that is only for a crowd.
local function tell_waiters(mark, common_channel)
  local CROWD = 100
  if redis.call('ZCARD', queue) > CROWD then
    redis.pcall('PUBLISH', common_channel, '* ' .. mark)
    return
  end
  for _, waiting in ipairs(redis.call('ZRANGE', queue, '0', '-1')) do
    local waiter = read_waiter(waiting)
    if waiter and waiter.channel ~= '' then
      notify(waiter.channel, waiting)
    end
  end
end

local function record_success(held)
  local once_window, mark, common_channel = string.match(success, '^(%d+) (%x+) (.*)$')
  local life = left_of(tonumber(once_window), held)
  if recovering > 0 or redis.call('EXISTS', places) == 1 then
    -- However long the job took, those who waited for it must hear. In a window their places may have been lost.
    life = math.max(life, recovering + MAX_PLACE_MS)
  end
  if life > 0 then
    redis.call('SET', record, held.fence, 'PX', digits(life))
  end
  tell_waiters(mark, common_channel)
end

load_holders()
local time_left = ended_ms ~= '' and redis.call('PTTL', lock)
local held = find_grant(id)
local has_grant = held and held.state ~= 'c'
local found = has_grant and (fence == '' or fence == held.fence)
if not found and terms and recovering > 0 then
  -- Put back for a moment, the grant gets its minimum hold and its record like any other.
  require_primary(lock)
  found = restore({id = id, fence = lease_fence, terms = terms, mode = mode, permits = permits, limit = limit}, 1000)
  held = found or held
end

-- The word of those who watch goes with the last of them.
local function drop_watch()
  local watch = redis.call('HGET', requests, WATCH)
  if watch and (not is_shared(current.mode) or string.match(watch, '^%w+') == id) then
    dequeue(WATCH)
  end
end

-- Each branch starts with a write that allocates nothing.
if found then
  if worked == '1' and min_hold_left(held) > 0 then
    cool(held)
    unlist_lock(id)
  else
    free(held)
  end
  drop_watch()
  if success ~= '' then
    record_success(held)
  end
elseif has_grant and barring == '1' then
  free(held) -- the grant was lost, and a late request has taken the lock anew
else
  require_primary(lock)
  found = success ~= '' and redis.call('GET', record) == fence -- the record shows that this is a resend
end

-- In a window, the word of another handle may have been lost.
local entry = redis.call('HGET', requests, id)
local has_other_handles = handles == 'several' or entry == 'resumed' or handles == 'unknown' and recovering > 0
if entry and entry ~= 'ended' then
  dequeue(id) -- which also lifts a bar
end
if ended_ms ~= '' and has_other_handles then
  end_for_good(id, tonumber(ended_ms), time_left)
elseif barring == '1' and entry ~= 'ended' then
  store_place(id, MAX_PLACE_MS, 'spent')
end
serve_unless_recovering()
return {found and 'held' or 'gone', unfinished and 'more' or nil}
