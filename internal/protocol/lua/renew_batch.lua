-- Prolongs the exclusive grants of one lease or many. If it is given their side keys, it also puts back those that are absent
-- in the server's recovery window.
-- KEYS: the locks; then, to put back, for each lock its requests, ended and fence keys; and the marker. On a cluster node
--       those of several locks cannot be declared (see many_cluster.lua), and all but the marker follow the other arguments.
-- ARGV: recovery (see lib/marker.lua) and the number of grants; then for each its token, and its TTL or '' for the same
--       as the last.
-- Replies with a letter for each: h if it is held, r if it is restored, and - if it needs renew.lua.
local call, args = redis.call, ARGV -- locals are quicker to reach
local recovery, count = args[1], tonumber(args[2])
local marker = KEYS[#KEYS]
local keys = marker and KEYS or {unpack(args, 3 + 2 * count)}

--include server
--include marker
local review = nil -- that is left to the general scripts
--include check

local recovering = check_server()
if not recovering then
  return {string.rep('-', count)}
end

local has_gt = true -- Redis 6.2 lacks it

-- Never shortens, and returns how long the lock has now, if that is needed for the list.
local function prolong(lock, ttl)
  local prolonged = has_gt and redis.pcall('PEXPIRE', lock, ttl, 'GT')
  has_gt = type(prolonged) == 'number'
  if prolonged == 1 or has_gt and not list then
    return ttl
  end
  local life = math.max(call('PTTL', lock), ttl)
  call('PEXPIRE', lock, digits(life))
  return life
end

local function renew_or_restore(i, token, ttl)
  local lock, side = keys[i], count + 3 * (i - 1)
  local value = call('GET', lock)
  local letter, life = 'h', ttl
  if value == token then
    life = prolong(lock, ttl)
  elseif value or recovering == 0 or not keys[side + 3] or call('EXISTS', keys[side + 1], keys[side + 2]) > 0
    or list and call('ZSCORE', list, lock) then
    return '-'
  else
    require_primary(lock) -- after which a full server lets the script go on
    raise_fence(keys[side + 3], string.match(token, '^hf1:h:%w+:(%d+)'))
    call('SET', lock, token, 'PX', ttl)
    letter = 'r'
  end
  if list then
    local ends = digits(now_ms() + life)
    call('ZADD', list, ends, lock, ends, string.match(token, '^hf1:h:(%w+)'))
  end
  return letter
end

local letters = {}
local ttl
for i = 1, count do
  if args[2 + 2 * i] ~= '' then
    ttl = args[2 + 2 * i]
  end
  local ran, letter = pcall(renew_or_restore, i, args[1 + 2 * i], ttl)
  letters[i] = ran and letter or '-'
end
return {table.concat(letters)}
