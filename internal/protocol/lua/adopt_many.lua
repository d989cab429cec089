-- Does what adopt.lua does, for many grants that are there and have no word of another handle or of their end.
-- KEYS: the locks; the requests key and the ended key of each; the fence key.
-- Replies with one letter for each lock: h if it is held, or u if that is left undone.
local total, fence_key = (#KEYS - 1) / 3, KEYS[#KEYS]
local greatest_fence, tokens = ARGV[1], ARGV[2] -- a word for each lock

--include server

raise_fence(fence_key, greatest_fence)
local values = redis.call('MGET', unpack(KEYS, 1, total))
local any_has_word = redis.call('EXISTS', unpack(KEYS, total + 1, 3 * total)) > 0
local letters = {}
for token, start in string.gmatch(tokens, '((hf1:h:%w+:)%S+)') do
  local number = #letters + 1
  local value, side = values[number], total + 2 * number - 1
  local has_word = any_has_word and redis.call('EXISTS', KEYS[side], KEYS[side + 1]) > 0
  local is_held = value and string.sub(value, 1, #start) == start and not has_word
  if is_held and value ~= token then
    redis.call('SET', KEYS[number], token, 'KEEPTTL')
  end
  letters[number] = is_held and 'h' or 'u'
end
return {table.concat(letters)}
