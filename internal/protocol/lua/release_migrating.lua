-- Releases an exclusive lock while its slot migrates, when only one key can be named. It wakes nobody.
-- Replies {'held'} if the grant was there, else {'gone'}.
local lock, marker = KEYS[1], nil
local recovery, id, fence, worked = unpack(ARGV) -- as for the release script

--include server
--include marker
--include lock

local held = read_lock()
local found = held.id == id and held.state ~= 'c' and (fence == '' or fence == held.fence)
if not found then
  require_primary(lock)
  return {'gone'}
end
if worked == '1' and min_hold_left(held) > 0 then
  cool(held)
else
  redis.call('DEL', lock)
end
unlist_freed(lock, id)
return {'held'}
