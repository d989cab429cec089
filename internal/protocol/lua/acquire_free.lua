-- The start of the acquire script: an exclusive lock that nobody holds or wants needs none of the rest.

if ARGV[4] == 'exclusive' and not KEYS[8] and redis.call('EXISTS', lock, KEYS[4]) == 0 then
  local fence = take_fence(KEYS[2])
  redis.call('SET', lock, grant_value('h', ARGV[1], fence, ARGV[2]), 'PX', ARGV[3])
  return {'granted', fence}
end
