-- Goes on where another script had no steps left: it clears dead shares and waiters, and hands the lock on.
-- Replies {'more'} until there is nothing left to do, then {'ok'}.
local lock, holders, shares, marker, fence_key, places, queue, requests = unpack(KEYS)
local recovery = ARGV[1] -- see lib/marker.lua

--include server
--include marker
--include review
--include check
--include lock
--include listing
--include holders
--include places
--include serve

require_primary(queue)
check_lock(check_server() or window_ms + 0)
load_holders()
serve_unless_recovering()
return {unfinished and 'more' or 'ok'}
