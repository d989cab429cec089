-- Finds the key that caused a WRONGTYPE error, which does not name it.
-- Replies {key, its type, the right type}, or {} if all are right by now.
local lock, holders, shares, marker, fence_key, places, queue, requests, record, ended = unpack(KEYS)

for key, wanted in pairs({[lock] = 'string', [fence_key] = 'string', [record] = 'string', [places] = 'zset',
  [marker] = 'zset', [queue] = 'zset', [holders] = 'zset', [ended] = 'zset', [requests] = 'hash', [shares] = 'hash'}) do
  local found = redis.call('TYPE', key).ok
  if found ~= wanted and found ~= 'none' then
    return {key, found, wanted}
  end
end
return {}
