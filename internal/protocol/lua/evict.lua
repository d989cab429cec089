-- Revokes or frees exactly the grants that the status script named, so a resend cannot hit a successor.
-- Replies {'ok'}, followed by 'more' if the sweep script is needed.
local lock, holders, shares, marker, fence_key, places, queue, requests, _, ended = unpack(KEYS)
local recovery,       -- see lib/marker.lua
  channel,            -- on which holders listen
  action,             -- force or revoke
  ended_ms,           -- as for the release script
  announcement        -- 'each' for a line about each grant, '' for none, or else the message
  = unpack(ARGV)
local grants = {unpack(ARGV, 6)} -- "id:fence", or the digest of a foreign value

--include server
--include marker
--include review
--include check
--include lock
--include listing
--include holders
--include places
--include restore
--include serve
--include revoke

local forcing = action == 'force'
require_primary(queue)
check_lock(check_server() or window_ms + 0)
local time_left = redis.call('PTTL', lock)
load_holders()

local notices = {}
for _, named in ipairs(grants) do
  local id, fence = string.match(named, '^(%w+):(%d+)$')
  local held = id and find_grant(id)
  if held and held.fence == fence then
    notices[#notices + 1] = id .. (forcing and ' gone ' or ' revoked ') .. fence
    if forcing then
      free(held)
    elseif held.state == 'h' then
      revoke(held)
    end
  elseif forcing and current.mode == 'foreign' and redis.sha1hex(current.value) == named then
    free(current)
  end
  if id and forcing and ended_ms ~= '' then
    end_for_good(id, tonumber(ended_ms), time_left)
  end
end

if current.mode == 'free' then
  dequeue(WATCH)
end

local message = announcement == 'each' and table.concat(notices, '\n') or announcement
if message ~= '' then
  redis.pcall('PUBLISH', channel, message)
end

serve_unless_recovering()
return {'ok', unfinished and 'more' or nil}
