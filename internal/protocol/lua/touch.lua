-- Writes to an exclusive lock's key and leaves it as it was, so that Redis aborts every transaction that watches it.
-- A key that no longer holds the token has been written to, or has expired, since it was watched. That does the same.
-- It allocates nothing if the key has a TTL, so it works while the server is full.
local lock = KEYS[1]
local token = ARGV[1]

if redis.pcall('GET', lock) ~= token then
  -- A demoted primary may have stale data. A write that changes nothing makes it answer READONLY.
  local reply = redis.pcall('ZREMRANGEBYSCORE', lock, 1, 0)
  if type(reply) == 'table' and not string.find(reply.err, 'WRONGTYPE', 1, true) then
    redis.call('ZREMRANGEBYSCORE', lock, 1, 0) -- raises the error
  end
  return {}
end

local left = redis.call('PTTL', lock)
if left < 0 then
  redis.call('SET', lock, token) -- somebody has taken its TTL away
else
  redis.call('PEXPIRE', lock, string.format('%d', math.max(left, 1)))
end
return {}
