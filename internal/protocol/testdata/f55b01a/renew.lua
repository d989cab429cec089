-- Prolongs an exclusive grant. It names one key and allocates nothing, so it works while the key's slot
-- migrates and while the server is full.
-- KEYS: lock. ARGV: id, fence, ttl.
-- Replies {'held'}, {'revoked'} or {'gone'}.

local held = read_lock()
local own = held.id == ARGV[1] and held.fence == ARGV[2]
if own and held.state == 'h' then
  extend(lock, tonumber(ARGV[3]))
  return {'held'}
end
require_primary(lock)
return {own and held.state == 'r' and 'revoked' or 'gone'}
