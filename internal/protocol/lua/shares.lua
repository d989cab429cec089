-- Takes, frees and renews shares of read locks and semaphores for which nobody waits: one, or many. A share that it
-- leaves undone, it leaves untouched.
-- ARGV: recovery (see lib/marker.lua), and a word for each share.
-- KEYS: those of each share, and the marker. On a cluster node those of several shares cannot be declared (see
--       many_cluster.lua), and all but the marker follow the other arguments.
--   To take   t,id,terms,mode,permits,limit   lock, holders, shares, places, fence key
--   To free   f,id,fence                      lock, holders, shares, places
--   To renew  r,id,fence,ttl                  lock, holders, shares
-- Replies for each with the fence of a new share, h for one that was held, or - if it is undone.
local recovery, words = ARGV[1], ARGV[2]
local marker = KEYS[#KEYS]
local keys, at = marker and KEYS or ARGV, marker and 1 or 3
local lock, holders, shares -- of the share whose turn it is

--include server
--include marker
local review = nil -- that is left to the general scripts
--include check
--include lock
--include listing
--include holders

local left = check_server()
local fences, has_granted = {}, {} -- by fence key, and by lock

local function take(id, rest)
  local fence_key = keys[at + 4]
  local terms, mode, permits, limit = string.match(rest, '^(.*),(%a+),(%d+),(%d+)$')
  local request = {id = id, terms = terms, mode = mode, permits = permits, limit = limit}
  if redis.call('EXISTS', keys[at + 3]) == 1 or check_lock(left) > 0 then
    return '-'
  end
  steps_left = 2 -- so dead shares go faster than they can come
  load_holders()
  if find_grant(id) or not admits(request) then
    return '-'
  end
  if has_granted[lock] or not fences[fence_key] then -- different names can share a fence
    fences[fence_key] = take_fence(fence_key)
  end
  has_granted[lock] = true
  write_grant(request, fences[fence_key], now_ms() + string.match(terms, '^%d+'))
  return fences[fence_key]
end

-- A share that is found shows that the side keys are there.
local function find_share(id, fence)
  if list then
    check_lock(left)
  end
  current = read_lock()
  local share = is_shared(current.mode) and find_grant(id)
  return share and share.fence == fence and share
end

local function free_share(id, fence)
  local share = redis.call('EXISTS', keys[at + 3]) == 0 and find_share(id, fence)
  if share then
    free(share)
  end
  return share and 'h' or '-'
end

local has_written = false

local function renew(id, rest)
  local fence, ttl = string.match(rest, '^(%d+),(%d+)$')
  local share = find_share(id, fence)
  if not share or share.state ~= 'h' then
    return '-'
  elseif not has_written then
    require_primary(holders) -- after which a full server lets the script go on
    has_written = true
  end
  prolong(share, tonumber(ttl))
  return 'h'
end

local actions, key_counts = {t = take, f = free_share, r = renew}, {t = 5, f = 4, r = 3}
local reply = {}
for action, id, rest in string.gmatch(words, '(%a),(%w+),(%S+)') do
  lock, holders, shares = keys[at], keys[at + 1], keys[at + 2]
  in_use, lost_until = nil, 0
  local ran, outcome = false, nil
  if left then
    ran, outcome = pcall(actions[action], id, rest)
  end
  reply[#reply + 1] = ran and outcome or '-'
  at = at + key_counts[action]
end
return reply
