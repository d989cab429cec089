-- Puts a quorum's agreed token in place of this server's own version of the grant.
-- Replies {'held'} or {'gone'}.
local lock, _, _, marker, fence_key, _, _, requests, _, ended = unpack(KEYS)
local recovery, -- see lib/marker.lua
  id, fence, terms,
  ttl -- '' unless the key is to be made where it is absent
  = unpack(ARGV)

--include server
--include marker
--include review
--include check
--include lock

local held = read_lock()
local entry = redis.call('HGET', requests, id) -- see lib/places.lua
local has_ended = entry == 'ended' or redis.call('ZSCORE', ended, id)
if held.id == id and held.state == 'h' and not has_ended then
  raise_fence(fence_key, fence)
  set_grant(lock, 'h', id, fence, terms, 'KEEPTTL')
  return {'held'}
end

local is_barred = has_ended or entry == 'spent'
if held.mode == 'free' and ttl ~= '' and not is_barred then
  check_server() -- a fence key with no marker would pass for proof that nothing has been flushed
  raise_fence(fence_key, fence)
  set_grant(lock, 'h', id, fence, terms, 'PX', ttl)
  if list then
    redis.call('ZADD', list, digits(now_ms() + ttl), lock, digits(now_ms() + ttl), id)
  end
  return {'held'}
end

require_primary(lock)
return {'gone'}
