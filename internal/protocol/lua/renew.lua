-- Prolongs a grant. For a lease it also puts the grant back, if that is missing in a recovery window.
-- Replies {'held'}, {'restored'}, {'revoked'}, {'gone'}, {'recovering', time left} or {'unmarked'}.
-- 'wanted' may follow the first two.
-- It can do with the keys that the grant has (for an exclusive lock just one), as it must while their slot migrates.
-- It then puts nothing back.
local lock, holders, shares, marker, fence_key, places, queue, requests, _, ended = unpack(KEYS)
local recovery, -- see lib/marker.lua
  id, fence, ttl,
  resumed_ms, -- '' unless the handle was made from a token: for how long the grant's release is to know of it
  leaving,    -- '1' if the holder knows that it is revoked, and keeps the grant until it has stopped
  watch,      -- '' unless the holder asks whether it is wanted: what tells all who watch this lock
  inbox,      -- the client's channel; '' if it has none
  terms, mode, permits, limit -- only from a lease, since a bare token may be long dead
  = unpack(ARGV)

--include server
--include marker
--include review
--include check
--include lock
--include listing

require_primary(lock) -- after which a full server lets the script go on
-- Where the marker is in the migrating slot and cannot be named, the window may be open.
local recovering = check_server() or not marker and window_ms + 0
if not recovering then
  return {'unmarked'}
end
recovering = check_lock(recovering)

--include holders
--include places
--include restore

if holders then
  load_holders()
else
  current = read_lock()
end
local own = (holders or current.id == id) and find_grant(id)
local state = own and own.fence == fence and own.state

local standing = 'gone'
if state == 'r' and leaving == '' then
  standing = 'revoked'
elseif state == 'r' or state == 'h' and (terms or recovering == 0) then
  prolong(own, tonumber(ttl))
  standing = 'held'
elseif recovering > 0 and not (terms and places) then
  -- A grant that is there may have ended, and be back only with old data. One that is not may be about to be put back.
  if state == 'h' then
    prolong(own, recovering + ttl) -- so that it is still there when that is known
  end
  return {'recovering', recovering}
elseif recovering > 0 and not state then
  local lost = {id = id, fence = fence, terms = terms, mode = mode, permits = permits, limit = limit}
  standing = restore(lost, tonumber(ttl)) and 'restored' or 'gone'
end

if standing ~= 'held' and standing ~= 'restored' then
  return {standing}
end

if resumed_ms ~= '' and places then
  store_place(id, tonumber(resumed_ms), 'resumed')
end
if leaving == '1' and state ~= 'r' then -- the server has lost the revocation, or is one of a quorum that missed it
--include revoke
  revoke(find_grant(id))
end
if watch == '' or not places then
  return {standing}
end

--include serve
--include watch

if is_wanted() then
  return {standing, 'wanted'}
elseif inbox ~= '' then
  leave_watch(inbox, watch, tonumber(ttl))
end
return {standing}
