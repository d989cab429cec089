-- Writes the entry of one run, and drops those that have expired or are too many. It changes no other entry.
-- Replies with the stored outcome of the run before, or 'none'.
local history = KEYS[1]
local fence, outcome,
  code,    -- with the reason, for a lost run
  owner,
  elapsed, -- since the run began, for one whose first entry is missing
  keep
  = unpack(ARGV)

local MOST = 100

local function parse(entry)
  local its_fence, started, expires, its_outcome = string.match(entry, '^(%d+) (%d+) %d+ (%d+) (%l+) ')
  return {fence = tonumber(its_fence), started = started, expires = tonumber(expires) or 0, outcome = its_outcome}
end

local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)

local function add(started)
  local times = string.format('%.0f %.0f %.0f', started, now, now + keep)
  redis.call('ZADD', history, fence, table.concat({fence, times, outcome, code, owner}, ' '))
end

-- A request may arrive late, so an entry only ever goes from running to an end.
local own = redis.call('ZRANGEBYSCORE', history, fence, fence)[1]
if not own then
  add(now - elapsed)
elseif parse(own).outcome == 'running' and outcome ~= 'running' then
  add(tonumber(parse(own).started))
  redis.call('ZREM', history, own)
end

local entries = redis.call('ZRANGE', history, 0, -1)
local kept, last_expiry, previous = 0, now, nil
for i = #entries, 1, -1 do
  local run = parse(entries[i])
  if run.expires <= now or kept == MOST then
    redis.call('ZREM', history, entries[i])
  else
    kept, last_expiry = kept + 1, math.max(last_expiry, run.expires)
    previous = previous or run.fence < tonumber(fence) and run.outcome
  end
end
redis.call('PEXPIRE', history, string.format('%.0f', last_expiry - now))
return previous or 'none'
