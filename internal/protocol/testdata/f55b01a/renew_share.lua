-- Prolongs a share of a read lock or semaphore.
-- ARGV: id, fence, ttl.
-- Replies {'held'}, {'revoked'} or {'gone'}.

load_holders()
local held = find_grant(ARGV[1])
local own = held and held.fence == ARGV[2]
if own and held.state == 'h' then
  prolong(held, tonumber(ARGV[3]))
  return {'held'}
end
require_primary(lock)
return {own and 'revoked' or 'gone'}
