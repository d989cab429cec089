-- Prolongs a share of a read lock or semaphore.
-- Replies {'held'}, {'revoked'} or {'gone'}.
--include keys
local id, fence, ttl = unpack(ARGV)

--include lock
--include fence
--include holders

load_holders()
local held = find_grant(id)
local own = held and held.fence == fence
if own and held.state == 'h' then
  prolong(held, tonumber(ttl))
  return {'held'}
end
require_primary(lock)
return {own and 'revoked' or 'gone'}
