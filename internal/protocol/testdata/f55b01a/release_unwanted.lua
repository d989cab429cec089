-- The start of the release script: an exclusive lock that nobody wants needs none of the rest, and only the
-- first two keys and the first argument. A caller that sent no more than those is otherwise told {'more'}.

if ARGV[1] ~= '' and redis.pcall('GET', KEYS[1]) == ARGV[1] and redis.call('EXISTS', KEYS[2]) == 0 then
  redis.call('DEL', KEYS[1])
  return {'held'}
elseif not ARGV[2] then
  return {'more'}
end
