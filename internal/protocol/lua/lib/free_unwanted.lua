-- Deletes an exclusive lock that nobody waits for, and ends the script.
if redis.pcall('GET', lock) == token and redis.call('EXISTS', places) == 0 then
  redis.call('DEL', lock)
  return {'held'}
end
