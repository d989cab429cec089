-- Takes and frees many exclusive locks that nobody else wants. What it leaves undone, it leaves untouched.
-- KEYS: the locks, those to take first; their places keys; the marker and the fence key.
-- Replies with the fence, then the number (from 1) of each lock that is undone.
local call, keys = redis.call, KEYS -- locals are quicker to reach
local total, marker, fence_key = #keys / 2 - 1, keys[#keys - 1], keys[#keys]
local recovery, -- see lib/marker.lua
  takers, -- for each lock to take a word: an id, followed by ":terms" where those differ from the last
  tokens  -- for each lock to free a word: its token
  = unpack(ARGV)

--include server
--include marker

local anyone_waits = call('EXISTS', unpack(keys, total + 1, 2 * total)) > 0
local reply, number = {''}, 0

if takers ~= '' then
  local review = nil -- that is left to the general scripts
--include check

  -- The names differ, so one fence serves them all. A full server refuses it, and the releases still go ahead.
  local may_take, fence = false, nil
  if check_server() == 0 then
    may_take, fence = pcall(take_fence, fence_key)
  end
  reply[1] = may_take and fence or ''

  local rest, ttl, ends
  for id, terms in string.gmatch(takers, '(%w+)(%S*)') do
    number = number + 1
    local lock = keys[number]
    if terms ~= '' then
      rest, ttl = ':' .. reply[1] .. terms, string.match(terms, '%d+')
      ends = list and digits(now_ms() + ttl)
    end
    if not may_take or anyone_waits and call('EXISTS', keys[total + number]) == 1 or list and call('ZSCORE', list, lock)
      or not call('SET', lock, 'hf1:h:' .. id .. rest, 'NX', 'PX', ttl) then
      reply[#reply + 1] = number
    elseif list then
      call('ZADD', list, ends, lock, ends, id)
    end
  end
elseif window_ms then
  read_marker()
end

-- The deletion comes last, so that a script that fails has released nothing.
if number < total then
  local taken = number
  local values = call('MGET', unpack(keys, taken + 1, total))
  -- One comparison for them all costs the server a twentieth less for a pair than to read each token.
  local are_there, joined = pcall(table.concat, values, ' ')
  if are_there and not anyone_waits and not list and joined .. ' ' == tokens then
    call('DEL', unpack(keys, taken + 1, total))
    return reply
  end

  local freed, ids, count = {}, {}, 0
  for token, id in string.gmatch(tokens, '(hf1:h:(%w+)%S+)') do
    number = number + 1
    if values[number - taken] ~= token or anyone_waits and call('EXISTS', keys[total + number]) == 1 then
      reply[#reply + 1] = number
    else
      count = count + 1
      freed[count], ids[count] = keys[number], id
    end
  end
  if count > 0 then
    call('DEL', unpack(freed))
  end
  if count > 0 and list then
    call('ZREM', list, unpack(freed))
    call('ZREM', list, unpack(ids))
  end
end
return reply
