-- Looks at the marker on the server that has a key, and makes one if there is none.
-- Replies {what is left of the recovery window}.
local _, _, _, marker, fence_key = unpack(KEYS)
local recovery = ARGV[1]

--include server
--include marker
--include review
--include check

return {check_server() or window_ms + 0}
