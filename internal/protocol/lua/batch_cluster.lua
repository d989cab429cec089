-- The batch script for a cluster node. Its locks are in different slots, so it cannot declare their keys.
-- The server checks each command all the same: one whose slot is elsewhere, or is migrating and lacks a key, fails
-- before it has done anything, and that request goes alone. This must never be sent after ASKING.
-- ARGV: recovery (see lib/marker.lua), and the number of acquires; then for each acquire its
--       lock, places and fence keys and its id, followed by ":terms" where those differ from the last; then for each
--       release its lock and places keys and its token.
-- Replies as the batch script does.
local call, args = redis.call, ARGV -- locals are quicker to reach
local recovery, acquires = args[1], tonumber(args[2])
local marker, fence_key = nil, nil -- neither is declared

--include server
--include marker
--include window

if check_server() ~= 0 then
  return {}
end

local fence = now_text()
local has_fence = {} -- by fence key
local terms, ttl

local function take(lock, places, fences, id)
  if call('EXISTS', lock, places) > 0 or list and call('ZSCORE', list, lock) then
    return false
  elseif not has_fence[fences] then
    local last = call('SET', fences, fence, 'GET', 'PX', FENCE_TTL_MS)
    -- Fences of equal length compare as text does, and that is much cheaper than reading them as numbers.
    if last and (#last ~= #fence or last >= fence) then
      call('SET', fences, last, 'PX', FENCE_TTL_MS)
      return false
    end
    has_fence[fences] = true
  end
  set_grant(lock, 'h', id, fence, terms, 'PX', ttl)
  return not list or call('ZADD', list, digits(now_ms() + ttl), lock, digits(now_ms() + ttl), id)
end

local function free(lock, places, token)
  return call('EXISTS', places) == 0 and call('GET', lock) == token and call('DEL', lock)
    and (not list or call('ZREM', list, lock, string.match(token, '^hf1:h:(%w+)')))
end

local reply = {fence}
local number, at = 0, 3
while args[at] do
  number = number + 1
  local ran, done
  if number <= acquires then
    local id = args[at + 3]
    if string.find(id, ':', 1, true) then
      id, terms, ttl = string.match(id, '^(%w+):((%d+).*)$')
    end
    ran, done = pcall(take, args[at], args[at + 1], args[at + 2], id)
    at = at + 4
  else
    ran, done = pcall(free, args[at], args[at + 1], args[at + 2])
    at = at + 3
  end
  if not (ran and done) then
    reply[#reply + 1] = number
  end
end
return reply
