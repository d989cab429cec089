-- Takes an exclusive lock that nobody holds or wants. In any other case it changes nothing.
-- Replies {'granted', fence} or {'undone'}; or, to a caller that only tries, a refusal as acquire.lua does.
local lock, places, marker, fence_key = unpack(KEYS)
local recovery, -- see lib/marker.lua
  id, terms,
  only_tries -- given if the caller would take no place in the queue
  = unpack(ARGV)

--include server

local found = redis.call('EXISTS', lock, places)
if found > 0 then
  local value = only_tries and found == 1 and redis.pcall('GET', lock)
  local holder, holder_terms = string.match(type(value) == 'string' and value or '', '^hf1:h:(%w+):%d+:(%d+:%d+:.*)$')
  if not holder or holder == id then
    return {'undone'}
  end
  require_primary(places)
  local remaining = redis.call('PTTL', lock)
  return {'locked', holder_terms, remaining, remaining, 0, 'poll', '', -1, 0}
end

--include marker
local review = nil -- that is left to the general scripts
--include check

if check_server() ~= 0 or list and redis.call('ZSCORE', list, lock) then
  return {'undone'}
end
local fence, ttl = take_fence(fence_key), string.match(terms, '^%d+')
set_grant(lock, 'h', id, fence, terms, 'PX', ttl)
if list then
  local ends = digits(now_ms() + ttl)
  redis.call('ZADD', list, ends, lock, ends, id)
end
return {'granted', fence}
