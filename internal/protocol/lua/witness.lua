-- A keeper's turn: see witness.go. It passes on what a majority has said, if anything, and challenges the replicas.
-- Replies {primary, the time, trust left, replicas to wait for, Sentinels, the keeper's id}, or {} if no keeper is needed.
local marker, fence_key = KEYS[#KEYS], nil
local recovery, -- see lib/marker.lua
  id,
  vouched_for,  -- the primary of an earlier reply, or ''
  witnessed,    -- by that one's clock
  named         -- the address that the Sentinels give for their primary, or ''
  = unpack(ARGV)

--include server
--include marker
--include review

local keeper = {id = id + 0, primary = vouched_for, witnessed = witnessed + 0, named = named}
local record = read_marker()
if record then
  require_primary(key_of_copy(record.home)) -- after which a full server lets the script go on
end
review(redis.call('INFO', 'replication'), false, keeper)
return keeper.report or {}
