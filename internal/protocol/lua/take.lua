-- Takes an exclusive lock that nobody holds or wants. In any other case it changes nothing.
-- Its one argument is "id terms patience recovery", where the third is t if the caller would take no place in the queue.
-- Replies in words, after the id: "granted fence"; "unlisted fence" if the marker has no list; "undone"; or, to a caller
-- that only tries, a refusal as acquire.lua does.
local lock, places, marker, fence_key = unpack(KEYS)
local id, terms, patience, recovery = string.match(ARGV[1], '^(%w+) (%S+) (%a) (.*)$')

--include server

local found = redis.call('EXISTS', lock, places)
if found > 0 then
  local value = patience == 't' and found == 1 and redis.pcall('GET', lock)
  local holder, holder_terms = string.match(type(value) == 'string' and value or '', '^hf1:h:(%w+):%d+:(%d+:%d+:%S*)$')
  if not holder or holder == id then
    return id .. ' undone'
  end
  require_primary(places)
  local remaining = redis.call('PTTL', lock)
  return string.format('%s locked %s %d %d 0 poll  -1 0', id, holder_terms, remaining, remaining)
end

--include marker
local review = nil -- that is left to the general scripts
--include check

if check_server() ~= 0 or list and redis.call('ZSCORE', list, lock) then
  return id .. ' undone'
end
local fence, ttl = take_fence(fence_key), string.match(terms, '^%d+')
set_grant(lock, 'h', id, fence, terms, 'PX', ttl)
if not list then
  return id .. ' unlisted ' .. fence
end
local ends = digits(now_ms() + ttl)
redis.call('ZADD', list, ends, lock, ends, id)
return id .. ' granted ' .. fence
