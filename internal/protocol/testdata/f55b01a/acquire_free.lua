-- The start of the acquire script: an exclusive lock that nobody holds or wants needs none of the rest, and only
-- the first three keys and arguments. A caller that sent no more than those is otherwise told {'more'}.

if (ARGV[4] or 'exclusive') == 'exclusive' and not KEYS[8] and redis.call('EXISTS', KEYS[1], KEYS[2]) == 0 then
  local fence = take_fence(KEYS[3])
  redis.call('SET', KEYS[1], 'hf1:h:' .. ARGV[1] .. ':' .. fence .. ':' .. ARGV[2], 'PX', ARGV[3])
  return {'granted', fence}
elseif not ARGV[4] then
  return {'more'}
end
