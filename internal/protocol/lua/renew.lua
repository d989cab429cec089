-- Prolongs an exclusive grant. It names one key and allocates nothing, so it works while the key's slot
-- migrates and while the server is full.
-- Replies {'held'}, {'revoked'} or {'gone'}.
local lock = KEYS[1]
local id, fence, ttl = unpack(ARGV)

--include lock

local held = read_lock()
local own = held.id == id and held.fence == fence
if own and held.state == 'h' then
  extend(lock, tonumber(ttl))
  return {'held'}
end
require_primary(lock)
return {own and held.state == 'r' and 'revoked' or 'gone'}
