-- Puts a quorum's agreed token in place of this server's own version of the grant.
-- KEYS: lock, fence. ARGV: id, fence, token, and a ttl if the key may be restored where it is absent (else '').
-- Replies {'held'} or {'gone'}.

local id, fence, token, restore_ttl = ARGV[1], tonumber(ARGV[2]), ARGV[3], ARGV[4]

local held = read_lock()
local own = held.id == id and held.state == 'h'
if not own and (held.mode ~= 'free' or restore_ttl == '') then
  require_primary(lock)
  return {'gone'}
end

redis.call('SET', KEYS[2], digits(math.max(tonumber(redis.call('GET', KEYS[2]) or 0) or 0, fence)), 'PX', FENCE_TTL_MS)
if own then
  redis.call('SET', lock, token, 'KEEPTTL')
else
  redis.call('SET', lock, token, 'PX', restore_ttl)
end
return {'held'}
