-- many.lua for a cluster node. Its locks are in different slots, so it cannot declare their keys.
-- The server checks each command all the same: one whose slot is elsewhere, or is migrating and lacks a key, fails
-- before it has done anything, and that lock is left undone. This must never be sent after ASKING.
-- ARGV: as for many.lua; then for each lock to take its lock, places and fence keys, and for each to free the first two.
local try, args = redis.pcall, ARGV -- locals are quicker to reach
local recovery, takers, tokens = args[1], args[2], args[3]
local marker = nil -- which is not declared either

--include server
--include marker
local review = nil -- that is left to the general scripts
--include check

local left = check_server()
local fence = now_text()
local reply, number, at = {fence}, 0, 4

local has_fence = {} -- by fence key

local function store_fence(key)
  local last = try('SET', key, fence, 'GET', 'PX', FENCE_TTL_MS)
  -- Fences of equal length compare as text does, and that is much cheaper than reading them as numbers.
  if type(last) == 'string' and (#last ~= #fence or last >= fence) then
    try('SET', key, last, 'PX', FENCE_TTL_MS)
  elseif type(last) ~= 'table' then
    has_fence[key] = true
  end
  return has_fence[key]
end

local rest, ttl, ends
for id, terms in string.gmatch(takers, '(%w+)(%S*)') do
  local lock, fences = args[at], args[at + 2]
  if terms ~= '' then
    rest, ttl = ':' .. fence .. terms, string.match(terms, '%d+')
    ends = list and digits(now_ms() + ttl)
  end
  local is_taken = left == 0 and try('EXISTS', lock, args[at + 1]) == 0 and not (list and try('ZSCORE', list, lock))
    and (has_fence[fences] or store_fence(fences)) and try('SET', lock, 'hf1:h:' .. id .. rest, 'PX', ttl).ok
  number, at = number + 1, at + 3
  if not is_taken then
    reply[#reply + 1] = number
  elseif list then
    redis.call('ZADD', list, ends, lock, ends, id)
  end
end

for token in string.gmatch(tokens, '%S+') do
  local lock = args[at]
  local is_freed = left and try('EXISTS', args[at + 1]) == 0 and try('GET', lock) == token and try('DEL', lock) == 1
  number, at = number + 1, at + 2
  if not is_freed then
    reply[#reply + 1] = number
  elseif list then
    try('ZREM', list, lock, string.match(token, '^hf1:h:(%w+)'))
  end
end
return reply
