-- Reads the holders and the waiters, and changes nothing.
-- Replies {'stale'}, or with what is left of the recovery window and then rows of six fields, flattened:
--   state, mode, identity, permits, terms, ms.
--   A holder's state is h, r or c, its identity "id:fence", and ms its remaining time.
--   A foreign holder's state is f, and its identity a digest: the value may be somebody's data.
--   A waiter's state is w, and ms is how long it has waited. Waiters come in order.
--include keys
local primary, opens = unpack(ARGV) -- see lib/recovery.lua

--include lock
--include recovery
--include fence
--include holders
--include queue

local rows = {recovery_left()}
if not rows[1] then
  return {'stale'}
end
local function add_row(...)
  for _, field in ipairs({...}) do
    rows[#rows + 1] = field
  end
end

read_current()
require_string(current)
if current.mode == 'foreign' then
  add_row('f', 'exclusive', redis.sha1hex(current.value), 1, '', redis.call('PTTL', lock))
elseif current.mode == 'exclusive' then
  add_row(current.state, 'exclusive', current.id .. ':' .. current.fence, 1, current.terms, redis.call('PTTL', lock))
elseif is_shared(current.mode) then
  local live = redis.call('ZRANGEBYSCORE', holders, digits(now_ms()), '+inf', 'WITHSCORES')
  for i = 1, #live, 2 do
    local share = read_share(live[i])
    if share then
      add_row(share.state, current.mode, share.id .. ':' .. share.fence, share.permits, share.terms, live[i + 1] - now_ms())
    end
  end
end

for _, id in ipairs(redis.call('ZRANGE', queue, 0, -1)) do
  local waiter = read_waiter(id)
  if waiter then
    add_row('w', waiter.mode, '', waiter.permits, waiter.terms, math.max(math.floor((now_us() - waiter.arrival) / 1000), 0))
  end
end
return rows
