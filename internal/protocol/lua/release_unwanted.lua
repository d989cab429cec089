-- The start of the release script: an exclusive lock that nobody wants needs none of the rest.

if ARGV[4] ~= '' and redis.pcall('GET', KEYS[1]) == ARGV[4] and redis.call('EXISTS', KEYS[4]) == 0 then
  redis.call('DEL', KEYS[1])
  return {'held'}
end
