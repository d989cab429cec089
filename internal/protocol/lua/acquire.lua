-- One request for the lock. Repeating it keeps the place in the queue, or confirms and prolongs the grant.
-- Replies {'granted', fence}; {'jumped', fence} if that may be ahead of somebody; or {'beside', fence} for a nested read
--   in a recovery window. Each is followed by 'more' if the sweep script is needed.
--   Or {'void'}, {'done'}, {'unmarked'}; {'more'} if there is more to clear before it can
--   tell; or a refusal: {'locked', 'recovering' or 'full', the holder's terms ('' if foreign), remaining, time to change,
--   position, delivery, the least fence of a run that has yet to succeed, how many shares, how many others wait}.
local lock, holders, shares, marker, fence_key, places, queue, requests, record = unpack(KEYS)
local recovery, -- see lib/marker.lua
  id, terms, ttl, mode, permits, limit,
  number,      -- of the request; '' if it takes no place in the queue
  channel,     -- of the client's inbox; '' if it has none
  probe,       -- '1' until that channel has carried a message
  nested,      -- '' unless the caller holds the lock already: the id of its share of a read lock, or else '1'
  head_start_us, -- '' for none
  max_waiters, -- '' unless a newcomer is to be turned away behind so many
  once_window, -- '' unless this is for a run-once job
  awaited_run  -- the last field of the caller's first refusal, if it has had one
  = unpack(ARGV)

-- Stage 1: the job is done, the id is barred, or another exclusive or foreign holder has the lock. The last is the
-- usual step of a busy lock.
--include server
--include marker
--include review
--include check
--include lock
--include listing
--include places

local recovering = check_server()
if not recovering then
  return {'unmarked'}
end
recovering = check_lock(recovering)
local is_job = once_window ~= ''
local queues = number ~= ''
local request = {id = id, terms = terms, mode = mode, permits = permits, limit = limit}

local held = read_lock()
require_string(held)

-- Old data can bring back the record of a run that ended before the caller came. What counts for a waiter is the present
-- holder's run, or a later one. During recovery that holder may be missing.
local first_awaited_run = ''
if is_job then
  -- The record is the fence of the last successful run, which is also when it began.
  local success = tonumber(redis.call('GET', record) or 0)
  if success > 0 then
    local window = tonumber(once_window)
    local age = math.max(now_ms() - success / 1000, 0)
    local left = redis.call('PTTL', record)
    if left > window and now_us() < success then
      -- The clock has stepped back. A record that was kept for the waiters' sake shows its age by its TTL.
      age = math.max(age, MAX_PLACE_MS - left)
    end
    if age < window or awaited_run ~= '' and success >= tonumber(awaited_run) then
      return {'done'}
    end
  end
  local since = recovering > 0 and 0 or tonumber(held.fence) or now_us()
  first_awaited_run = digits(math.max(since, success + 1))
end

local entry = redis.call('HGET', requests, id)
if is_barred(entry) then
  return {'void'}
end
local place = entry and read_waiter(id)
local arrival = place and place.arrival

-- Returns push, missing (the client has no subscription here) or poll (one would be no use).
local function check_delivery()
  if channel == '' then
    return 'missing'
  end
  local listeners = count_listeners(channel)
  if listeners == 0 then
    return 'missing'
  elseif not listeners or probe == '1' and type(notify(channel, '')) == 'table' then
    return 'poll'
  end
  return 'push'
end

local delivery = queues and check_delivery() or 'poll'

-- The queue is in the order of arrival less head start. A nested caller's head start puts it before all others.
local TEN_YEARS_US = 315360000000000
local is_nested = nested ~= ''
local head_start = (is_nested and TEN_YEARS_US or 0) + (tonumber(head_start_us) or 0)

-- Callers that come within one microsecond, or after the clock has stepped back, still get an order.
local function next_arrival()
  local last = redis.call('ZRANGE', queue, '-1', '-1', 'WITHSCORES')[2]
  local score = math.max(now_us(), (last or 0) + 1) - head_start
  if head_start > 0 then
    local near = redis.call('ZRANGEBYSCORE', queue, digits(score), digits(score + 1000), 'WITHSCORES')
    for i = 2, #near, 2 do
      if tonumber(near[i]) == score then
        score = score + 1
      end
    end
  end
  return digits(score + head_start)
end

-- Takes or keeps a place.
local function enqueue()
  arrival = arrival or next_arrival()
  redis.call('ZADD', queue, head_start > 0 and digits(arrival - head_start) or arrival, id)
  local ms = place_ms(request)
  local inbox = delivery == 'push' and channel or ''
  store_place(id, ms, table.concat({arrival, digits(now_ms() + ms), number, mode, permits, limit, terms, inbox}, ' '))
end

-- It takes their word away, so that those who wait after it send nothing.
local function nudge_watchers()
  local watch = redis.call('HGET', requests, WATCH)
  if watch then
    dequeue(WATCH)
    local message, their_channel = string.match(watch, '^(.-)|(.*)$')
    notify(their_channel, message)
  end
end

local is_kept_out = true -- by the holders, and not only by a recovery window or by those ahead

-- Takes or keeps a place, if the caller waits, and says what it waits for. The number of shares is -1 for an exclusive
-- or foreign holder.
local function refuse(holder_terms, change, share_count)
  local kind = recovering > 0 and 'recovering' or 'locked'
  local position = 0
  local others
  if queues then
    enqueue()
    position = redis.call('ZRANK', queue, id)
    -- Behind one holder the position will do, which keeps the usual step of a busy lock short.
    others = share_count and redis.call('ZCARD', queue) - 1 or position
    if not place and max_waiters ~= '' and position >= tonumber(max_waiters) then
      dequeue(id)
      kind = 'full'
    elseif is_kept_out and (position == 0 or share_count) then -- one holder watches only an empty queue
      nudge_watchers()
    end
  else
    require_primary(queue)
    others = redis.call('ZCARD', queue)
  end

  local remaining = recovering
  if recovering > 0 then
    -- The head keeps the marker in use, since allkeys-lru would evict an idle one, and so begin the window anew.
    holder_terms, change = '', list and position == 0 and math.min(recovering, 500) or recovering
  else
    remaining = redis.call('PTTL', lock)
  end
  return {kind, holder_terms or '', remaining, change or remaining, position, delivery, first_awaited_run,
    share_count or -1, others}
end

if held.mode == 'foreign' or held.mode == 'exclusive' and held.id ~= id then
  return refuse(held.terms)
end

-- Stage 2: the lock is free, has shares, or is the caller's already.
--include holders
--include serve

load_holders()
local own = find_grant(id)
if own and own.state == 'h' and recovering == 0 then
  require_primary(lock)
  prolong(own, tonumber(ttl))
  if entry ~= 'resumed' then
    dequeue(id)
  end
  return {is_nested and 'jumped' or 'granted', own.fence}
elseif own then
  -- Revoked; or found during recovery, when it may have ended and be back only with old data.
  return {'void'}
end

if queues and (arrival or head_start > 0) then
  enqueue() -- it may be ahead of the head, or have been passed over
end
local has_turn
if recovering > 0 then
  -- While the caller's own share of a read lock is valid, no writer can be among those who have yet to come back.
  local outer = is_nested and mode == 'shared' and current.mode == mode and find_grant(nested)
  if outer and outer.state == 'h' then
    local fence = grant(request, now_ms() + ttl)
    dequeue(id)
    return {'beside', fence}
  end
elseif is_nested and admits(request) then
  -- The waiters wait for the caller's lease to end, and that waits for this request. So it cannot queue behind them.
  has_turn = true
else
  has_turn = serve_queue(id) -- which grants to those who are ahead
end
if has_turn and admits(request) then
  local fence = grant(request, now_ms() + ttl)
  dequeue(id)
  local has_jumped = is_nested and redis.call('EXISTS', queue) == 1
  serve_queue()
  return {has_jumped and 'jumped' or 'granted', fence, unfinished and 'more' or nil}
end

local refusal
is_kept_out = not admits(request) and (mode ~= 'semaphore' or tonumber(permits) <= tonumber(limit))
if is_shared(current.mode) then
  local longest = redis.call('ZRANGE', holders, -1, -1)[1]
  local share = longest and read_share(longest)
  refusal = refuse(share and share.terms, time_to_change(), redis.call('ZCARD', holders))
elseif current.mode == 'free' then
  refusal = refuse('', -1, 0) -- the server is recovering, or a semaphore's limit is too low for the head of the queue
else
  refusal = refuse(current.terms)
end
if unfinished and recovering == 0 then
  return {'more'}
end
return refusal
