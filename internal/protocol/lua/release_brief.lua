-- Releases an exclusive lock if nobody waits for it.
-- Replies {'held'}, or {'more'} if the release script is needed.
local lock, places = KEYS[1], KEYS[2]
local token = ARGV[1]

--include free_unwanted
return {'more'}
