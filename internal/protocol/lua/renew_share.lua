-- Prolongs a share of a read lock or semaphore.
-- Replies {'held'}, {'revoked'} or {'gone'}; for a bare token also {'recovering', time left} or {'stale'}.
--include keys
local id, fence, ttl,
  primary, opens -- only for a bare token, with recovery
  = unpack(ARGV)

--include lock
--include fence
--include holders

load_holders()
local held = find_grant(id)
local own = held and held.fence == fence
if own and held.state == 'h' then
  --include refuse_token
  prolong(held, tonumber(ttl))
  return {'held'}
end
require_primary(lock)
return {own and 'revoked' or 'gone'}
