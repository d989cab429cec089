-- The server's half of the witnesses: witness.go says how they work. Needs the library server.
-- They are the last field of the marker's record, on a primary with a replica that Sentinels or a cluster can promote:
--   "trusted_until,asked,offset,keeper,sentinels,fewer_since", and then ",address=missed" for each replica.
--   trusted_until  TRUST_MS after `witnessed`, a time by which no replica had been promoted
--   asked          when the latest challenge was set. A replica that acknowledges more than `offset` was still one then
--   keeper         the id of the client that set it
--   sentinels      how many there are, or 0 in a cluster. `fewer_since` is since when fewer have been connected, or 0
--   missed         since when that replica has been gone, or 0

-- A primary grants and renews for this long after it was last witnessed.
local TRUST_MS = 3000
-- A hello may be 2 s older than it is taken for, and a Sentinel may hear of a promotion 2 s late.
local SENTINEL_LAG_MS = 4000
-- With their default settings, neither Sentinels nor a cluster promote a replica that has been gone for half as long.
local FORGET_MS = 600000
-- A keeper that has not asked for this long has gone.
local KEEPER_MS = 2000

local function parse_witnesses(record)
  local trusted_until, asked, offset, keeper, sentinels, fewer_since, replicas =
    string.match(record and record.rest or '', ' (%d+),(%d+),(%d+),(%d+),(%d+),(%d+)(%S*)$')
  if not trusted_until then
    return nil
  end
  local known = {witnessed = trusted_until - TRUST_MS, asked = asked + 0, offset = offset + 0, keeper = keeper + 0,
    sentinels = sentinels + 0, fewer_since = fewer_since + 0, missed = {}}
  for address, missed in string.gmatch(replicas, ',([^=]+)=(%d+)') do
    known.missed[address] = missed + 0
  end
  return known
end

local function format_witnesses(known)
  local fields = {digits(known.witnessed + TRUST_MS), digits(known.asked), digits(known.offset), digits(known.keeper),
    known.sentinels, digits(known.fewer_since)}
  for address, missed in pairs(known.missed) do
    fields[#fields + 1] = address .. '=' .. digits(missed)
  end
  return table.concat(fields, ',')
end

-- A partition looks like Sentinels that have been removed, so their number falls only after a long time.
local function count_sentinels(known, now)
  local connected = redis.pcall('PUBSUB', 'NUMSUB', '__sentinel__:hello')[2] or known.sentinels
  local has_lasted = known.fewer_since > 0 and known.witnessed - known.fewer_since > FORGET_MS
  if connected >= known.sentinels or has_lasted then
    known.sentinels, known.fewer_since = connected, 0
  elseif known.fewer_since == 0 then
    known.fewer_since = now
  end
end

-- Every replica must answer the challenge, since any one may be the next primary.
-- Returns how many there are if a WAIT for all is likely to succeed, and otherwise 0.
local function hear_replicas(known, replication, now)
  local MAX_LAG_SECONDS = 2
  local attached = {}
  for host, port, offset, lag in string.gmatch(replication, ':ip=([^,]+),port=(%d+),state=online,offset=(%d+),lag=(%d+)') do
    attached[host .. ':' .. port] = {offset = offset + 0, is_prompt = lag + 0 <= MAX_LAG_SECONDS}
    known.missed[host .. ':' .. port] = 0
  end

  local count, all_have_answered, all_are_prompt = 0, true, true
  for address, missed in pairs(known.missed) do
    local replica = attached[address]
    if missed > 0 and known.witnessed - missed > FORGET_MS then
      known.missed[address] = nil
    else
      known.missed[address] = not replica and missed == 0 and now or missed
      count = count + 1
      all_have_answered = all_have_answered and replica and replica.offset > known.offset
      all_are_prompt = all_are_prompt and replica and replica.is_prompt
    end
  end
  if all_have_answered then
    known.witnessed = math.max(known.witnessed, known.asked)
  end
  return all_are_prompt and count or 0
end

-- Takes the word of a keeper, and sets a challenge for it.
local function hear_keeper(known, keeper, primary, offset, now)
  -- Sentinels know a replica by the address that its primary lists, so one that names that has promoted it.
  if keeper.primary == primary and not known.missed[keeper.named] then
    known.witnessed = math.max(known.witnessed, math.min(keeper.witnessed, now))
  end
  local has_lapsed = now - known.asked > KEEPER_MS
  if has_lapsed or keeper.id > known.keeper then
    known.keeper = keeper.id
  end
  -- A slow replica would never catch up with a challenge that moves.
  if has_lapsed or known.witnessed >= known.asked then
    known.asked, known.offset = now, offset
  end
end

-- Leaves a `report` in the keeper, if one is asking and is needed. Returns a table:
--   overrun  for how long the primary before this one may have gone on after it was replaced
--   field    for the record, if anything can replace this primary
--   refusal  the error for the script to raise, if it is not trusted
local function hear_witnesses(record, primary, replication, is_cluster, keeper)
  local now, stored = now_ms(), parse_witnesses(record)
  local known = stored and record.primary == primary and stored
    or {witnessed = 0, asked = 0, offset = 0, keeper = 0, sentinels = 0, fewer_since = 0, missed = {}}
  if known.witnessed > now or known.asked > now then
    known.witnessed, known.asked = 0, 0 -- the clock has stepped back
  end
  if not is_cluster then
    count_sentinels(known, now)
  end

  local found = {overrun = is_cluster and TRUST_MS or (stored or known.sentinels > 0) and TRUST_MS + SENTINEL_LAG_MS or 0}
  local replicas = hear_replicas(known, replication, now)
  if not next(known.missed) or not is_cluster and known.sentinels == 0 then
    return found
  end
  if keeper then
    hear_keeper(known, keeper, primary, string.match(replication, '\nmaster_repl_offset:(%d+)') + 0, now)
  end
  local trust_left = math.max(known.witnessed + TRUST_MS - now, 0)
  if keeper then
    keeper.report = {primary, digits(now), trust_left, replicas, known.sentinels, digits(known.keeper)}
  end
  found.field = format_witnesses(known)
  found.refusal = trust_left == 0 and 'UNWITNESSED ' .. replicas .. ' this primary may have been replaced'
  return found
end
