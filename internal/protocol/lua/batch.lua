-- Uncontended exclusive acquires and releases of many locks at once.
-- KEYS: fence, then the lock of each acquire and each release, then the places key of each in the same order.
-- ARGV: the number of acquires; id, terms and ttl for each acquire; the token for each release.
-- Replies {fence, outcomes}: a character for each request, '1' if it is done and '0' if it must go alone.

local total, acquires = (#KEYS - 1) / 2, tonumber(ARGV[1])
local anyone_waits = redis.call('EXISTS', unpack(KEYS, total + 2)) > 0
local outcomes = {}

local function is_wanted(i)
  return anyone_waits and redis.call('EXISTS', KEYS[total + 1 + i]) == 1
end

-- The names differ, so one fence serves them all. A full server refuses it, and the releases still go ahead.
local fence = acquires > 0 and new_fence(KEYS[1]) or ''
local fenced = acquires > 0 and not redis.pcall('SET', KEYS[1], fence, 'PX', FENCE_TTL_MS).err
for i = 1, acquires do
  local id, terms, ttl = ARGV[3 * i - 1], ARGV[3 * i], ARGV[3 * i + 1]
  local granted = fenced and not is_wanted(i)
    and redis.call('SET', KEYS[1 + i], grant_value('h', id, fence, terms), 'NX', 'PX', ttl)
  outcomes[i] = granted and '1' or '0'
end

-- The deletion comes last, so that a script that fails has released nothing.
if total > acquires then
  local values, freed = redis.call('MGET', unpack(KEYS, acquires + 2, total + 1)), {}
  for i = acquires + 1, total do
    outcomes[i] = '0'
    if values[i - acquires] == ARGV[2 * acquires + 1 + i] and not is_wanted(i) then
      outcomes[i], freed[#freed + 1] = '1', KEYS[1 + i]
    end
  end
  if #freed > 0 then
    redis.call('DEL', unpack(freed))
  end
end
return {fence, table.concat(outcomes)}
