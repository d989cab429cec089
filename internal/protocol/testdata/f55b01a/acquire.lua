-- One request for the lock. Repeating it keeps the place in the queue, or confirms and prolongs the grant.
-- ARGV: id, terms, ttl, mode, permits, limit, request number ('' never queues), inbox channel or '',
--       '1' if that channel has yet to carry a message; for a run-once job its window and the last success seen.
-- Replies {'granted', fence}, {'revoked'}, {'done'} or
--   {'locked', holder's terms ('' if foreign), remaining, time to change, position, delivery, last success}.

local ttl, unproven = tonumber(ARGV[3]), ARGV[9] == '1'
local request = {id = ARGV[1], terms = ARGV[2], mode = ARGV[4], permits = ARGV[5], limit = ARGV[6],
  number = ARGV[7], channel = ARGV[8]}
local record, window, success_seen = KEYS[8], tonumber(ARGV[10] or 0), ARGV[11]

-- Returns push, missing (the client has no subscription here) or poll (one would be no use).
local function check_delivery()
  if request.channel == '' then
    return 'missing'
  end
  local listeners = count_listeners(request.channel)
  if listeners == 0 then
    return 'missing'
  elseif not listeners or unproven and type(redis.pcall('PUBLISH', request.channel, '')) == 'table' then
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

load_holders()
if current.mode == 'other' then
  return wrong_type()
end

-- The record is the fence of the last successful run, which is also when it began.
local success = record and redis.call('GET', record) or '0'
if success ~= '0' and (now_ms() - success / 1000 < window or success_seen ~= '' and success_seen ~= success) then
  return {'done'}
end

local own = find_grant(request.id)
if own and own.state == 'h' then
  prolong(own, ttl)
  dequeue(request.id)
  return {'granted', own.fence}
elseif own or redis.call('HGET', requests, request.id) == 'spent' then
  return {'revoked'}
end

local queueing, delivery = request.number ~= '', 'poll'
if queueing then
  delivery = check_delivery()
  if delivery ~= 'push' then
    request.channel = ''
  end
  request.arrival = (read_waiter(request.id) or {}).arrival
  if request.arrival then
    enqueue(request)
  end
end

if promote(request.id) and admits(request) then
  local fence = grant(request, now_ms() + ttl)
  dequeue(request.id)
  promote()
  return {'granted', fence}
end

local position = 0
if queueing then
  if not request.arrival then
    enqueue(request)
  end
  position = redis.call('ZRANK', queue, request.id) or 0
else
  require_primary(queue)
end
local remaining = redis.call('PTTL', lock)
local change = is_shared(current.mode) and time_to_change() or remaining
return {'locked', holder_terms(), remaining, change, position, delivery, success}
