-- Frees an exclusive lock that nobody wants. If it is given the queue's keys, it also passes one on to an exclusive
-- waiter, which is the usual step of a busy lock. In any other case it changes nothing.
-- Its one argument is "token recovery". The marker is left out for a grant that is on no list.
-- Replies with the id, and "held" or "undone".
local lock, places, marker, fence_key, queue, requests = unpack(KEYS)
local token, id, recovery = string.match(ARGV[1], '^(hf1:h:(%w+)%S+) (.*)$')

if redis.pcall('GET', lock) ~= token then
  return id .. ' undone'
end
local head = queue and redis.call('ZRANGE', queue, '0', '0')[1]
if not head and redis.call('EXISTS', places) == 1 then
  return id .. ' undone'
elseif not marker then
  redis.call('DEL', lock)
  return id .. ' held'
end

--include marker

if not head then
  redis.call('DEL', lock)
  unlist_freed(lock, id)
  return id .. ' held'
end

--include server
local review = nil -- that is left to the general scripts
--include check
--include places

-- The next waiter must listen. Its place must outlast a heartbeat, or those behind it would need alert_sleeper.
local waiter = read_waiter(head)
local is_long = waiter and waiter.ends - now_ms() >= MAX_PLACE_MS / 3
if not is_long or waiter.mode ~= 'exclusive' or waiter.channel == '' or count_listeners(waiter.channel) == 0
  or check_server() ~= 0 then
  return id .. ' undone'
end

redis.call('DEL', lock) -- a write that allocates nothing, after which a full server lets the script go on
local fence, ends = take_fence(fence_key), digits(waiter.ends)
set_grant(lock, 'h', waiter.id, fence, waiter.terms, 'PXAT', ends)
if list then
  redis.call('ZREM', list, id)
  redis.call('ZADD', list, ends, lock, ends, waiter.id)
end
announce(waiter, fence)
return id .. ' held'
