-- Uncontended exclusive acquires and releases of many locks at once.
-- KEYS: the fence key and the marker, then the lock of each acquire and each release, then the places key of each
--       in the same order.
-- ARGV: recovery (see lib/marker.lua), and the number of acquires; then for each acquire its
--       id, followed by ":terms" where those differ from the last; then for each release its token.
-- Replies with the fence, then the number (from 1) of each request that is not done and must go alone.
-- Replies {} if none is done.
local call, keys, args = redis.call, KEYS, ARGV -- locals are quicker to reach
local fence_key, marker = keys[1], keys[2]
local recovery, acquires = args[1], tonumber(args[2])
local total = #args - 2

--include server
--include marker
--include window

if check_server() ~= 0 then
  return {}
end

local anyone_waits = call('EXISTS', unpack(keys, total + 3)) > 0
local function is_wanted(number)
  return call('EXISTS', keys[total + 2 + number]) == 1
end

local reply = {''}

if acquires > 0 then
  -- The names differ, so one fence serves them all. A full server refuses it, and the releases still go ahead.
  local has_fence, fence = pcall(take_fence, fence_key)
  reply[1] = has_fence and fence or ''

  local terms, ttl, ends
  for i = 1, acquires do
    local id = args[2 + i]
    if string.find(id, ':', 1, true) then
      id, terms, ttl = string.match(id, '^(%w+):((%d+).*)$')
      ends = list and digits(now_ms() + ttl)
    end
    local may_take = has_fence and not (anyone_waits and is_wanted(i)) and not (list and call('ZSCORE', list, keys[2 + i]))
    if not (may_take and set_grant(keys[2 + i], 'h', id, fence, terms, 'NX', 'PX', ttl)) then
      reply[#reply + 1] = i
    elseif list then
      call('ZADD', list, ends, keys[2 + i], ends, id)
    end
  end
end

-- The deletion comes last, so that a script that fails has released nothing.
if total > acquires then
  local values = call('MGET', unpack(keys, acquires + 3, total + 2))
  local freed, ids = {}, {}
  for i = acquires + 1, total do
    if values[i - acquires] ~= args[2 + i] or anyone_waits and is_wanted(i) then
      reply[#reply + 1] = i
    else
      freed[#freed + 1] = keys[2 + i]
      ids[#freed] = list and string.match(args[2 + i], '^hf1:h:(%w+)')
    end
  end
  if #freed > 0 then
    call('DEL', unpack(freed))
    if list then
      call('ZREM', list, unpack(freed))
      call('ZREM', list, unpack(ids))
    end
  end
end
return reply
