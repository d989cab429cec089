-- Gives up a grant, or a place in the queue, and hands the lock on.
-- KEYS may be the lock alone, which frees an exclusive lock and wakes nobody.
-- ARGV: the token if deleting it is all there is to do (else ''), id, fence ('' matches any), '1' to undo,
--       '1' if a request with this id may still be on its way, and for a successful run-once job its window.
-- Replies {'held'} if the grant was there, else {'gone'}.

local id, fence, undoing = ARGV[2], ARGV[3], ARGV[4] == '1'
local straggling = ARGV[5] == '1'
local record, window = KEYS[8], tonumber(ARGV[6] or 0)

-- What is left of a span that began with the grant. A fence is the time of its grant, or later if the clock
-- has stepped back.
local function left_of(span, held)
  return math.min(span, math.ceil(held.fence / 1000) + span - now_ms())
end

local function record_success(held)
  local life = left_of(window, held)
  if redis.call('EXISTS', places) == 1 then
    -- However long the job took, those who waited for it must hear.
    life = math.max(life, MAX_PLACE_MS)
  end
  if life > 0 then
    redis.call('SET', record, held.fence, 'PX', digits(life))
  end
end

-- Either way the first write allocates nothing, after which a full server lets the script go on.
local function free_or_cool(held)
  local minimum = undoing and 0 or tonumber(string.match(held.terms, '^%d+:(%d+)'))
  local left = minimum > 0 and left_of(minimum, held) or 0
  if left > 0 then
    redis.call('PEXPIRE', lock, digits(left))
    redis.call('SET', lock, grant_value('c', held.id, held.fence, held.terms), 'KEEPTTL')
  else
    free(held)
  end
end

load_holders()
local held = find_grant(id)
local found = held and held.state ~= 'c' and (fence == '' or fence == held.fence)
if found then
  free_or_cool(held)
  if record then
    record_success(held)
  end
else
  require_primary(lock)
  -- The record shows that this is a resend.
  found = record and redis.call('GET', record) == fence
end

if queue then
  if undoing then
    dequeue(id)
  end
  if straggling then
    store_place(id, MAX_PLACE_MS, 'spent')
  end
  promote()
end
return {found and 'held' or 'gone'}
