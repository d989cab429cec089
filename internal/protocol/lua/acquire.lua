-- One request for the lock. Repeating it keeps the place in the queue, or confirms and prolongs the grant.
-- Replies {'granted', fence}, {'void'}, {'done'}, {'stale'} or
--   {'locked' or 'recovering', holder's terms ('' if foreign), remaining, time to change, position, delivery, last success}.
--include keys
local id, terms, ttl, mode, permits, limit,
  number,      -- of the request; '' never queues
  channel,     -- of the client's inbox; '' if it has none
  unproven,    -- '' once that channel has carried a message
  window,      -- '' unless this is for a run-once job
  success_seen, -- the job's last success at the caller's first refusal
  primary, opens -- see lib/recovery.lua
  = unpack(ARGV)

--include fence
if mode == 'exclusive' and window == '' and (primary == '' or opens == '0' and IS_PRIMARY(primary)) then
  --include take_free
end

--include lock
--include recovery
--include holders
--include queue

local request = {id = id, terms = terms, mode = mode, permits = permits, limit = limit, number = number, channel = channel}

-- Returns push, missing (the client has no subscription here) or poll (one would be no use).
local function check_delivery()
  if request.channel == '' then
    return 'missing'
  end
  local listeners = count_listeners(request.channel)
  if listeners == 0 then
    return 'missing'
  elseif not listeners or unproven ~= '' and type(redis.pcall('PUBLISH', request.channel, '')) == 'table' then
    return 'poll'
  end
  return 'push'
end

local function holder_terms()
  if is_shared(current.mode) then
    local longest = redis.call('ZRANGE', holders, -1, -1)[1]
    return (longest and read_share(longest) or {}).terms or ''
  end
  return current.terms or ''
end

local recovering = recovery_left()
if not recovering then
  return {'stale'}
end

load_holders()
require_string(current)

-- The record is the fence of the last successful run, which is also when it began.
local success = window ~= '' and redis.call('GET', record) or '0'
if success ~= '0' and (now_ms() - success / 1000 < tonumber(window) or success_seen ~= '' and success_seen ~= success) then
  return {'done'}
end

-- A grant that is found during recovery may have ended, and be back only with old data.
local own = find_grant(id)
if own and own.state == 'h' and recovering == 0 then
  prolong(own, tonumber(ttl))
  dequeue(id)
  return {'granted', own.fence}
elseif own or redis.call('HGET', requests, id) == 'spent' then
  return {'void'}
end

local queueing, delivery = number ~= '', 'poll'
if queueing then
  delivery = check_delivery()
  if delivery ~= 'push' then
    request.channel = ''
  end
  request.arrival = (read_waiter(id) or {}).arrival
  if request.arrival then
    enqueue(request)
  end
end

if recovering == 0 and promote(id) and admits(request) then
  local fence = grant(request, now_ms() + ttl)
  dequeue(id)
  promote()
  return {'granted', fence}
end

local position = 0
if queueing then
  if not request.arrival then
    enqueue(request)
  end
  position = redis.call('ZRANK', queue, id) or 0
else
  require_primary(queue)
end
if recovering > 0 then
  return {'recovering', '', recovering, recovering, position, delivery, success}
end
local remaining = redis.call('PTTL', lock)
local change = is_shared(current.mode) and time_to_change() or remaining
return {'locked', holder_terms(), remaining, change, position, delivery, success}
