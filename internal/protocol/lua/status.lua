-- Reads a page of the holders and a page of the waiters, and needs no write. If it may, it notes a window that has just begun.
-- Replies {'unmarked'}; {'same'} if the holders have the digest that the client knows; or with a header and then
-- rows, flattened.
--   The header: what is left of the recovery window, the time in microseconds, the last success of a run-once
--   job (or 0), where the next page of holders and of waiters starts ('' after the last), and the holders' digest.
--   A row: state, mode, grant, permits, limit, terms, ms.
--     A holder's state is h, r or c, its grant "id:fence", and ms its remaining time.
--     A foreign holder's state is f, and its grant a digest: the value may be somebody's data.
--     A waiter's state is w, and ms is how long it has waited. Waiters come in order.
local lock, holders, shares, marker, fence_key, places, queue, requests, record = unpack(KEYS)
local recovery,               -- see lib/marker.lua
  holders_from, waiters_from, -- '-inf' for the first page, and '' for none; or '=' and an id, for that share alone
  known_digest                -- '' unless the client wants a digest
  = unpack(ARGV)

--include server
--include marker
--include review
--include check
--include lock
--include listing

local recovering = check_server(true)
if not recovering then
  return {'unmarked'}
end
recovering = check_lock(recovering)

-- The digest is the number of holders and a hash of their grants. It takes four commands, however many there are.
local function read_digest()
  local value = redis.call('GET', lock)
  if value ~= 'hf1:shared' and value ~= 'hf1:semaphore' then
    return (value and '1 ' or '0 ') .. redis.sha1hex(value or '')
  end
  local count = redis.call('ZCOUNT', holders, digits(now_ms()), '+inf')
  local grants = redis.call('HVALS', shares)
  return count .. ' ' .. redis.sha1hex(value .. table.concat(grants))
end

local digest = known_digest ~= '' and read_digest() .. (recovering > 0 and ' recovering' or '') or ''
if digest ~= '' and digest == known_digest then
  return {'same'}
end

--include holders
--include places

local PAGE = 250

local success = tonumber(redis.pcall('GET', record) or 0) or 0
local reply = {recovering, digits(now_us()), digits(success), '', '', digest}

local function add_row(...)
  for _, field in ipairs({...}) do
    reply[#reply + 1] = field
  end
end

-- Returns ids and scores by turns, and where the next page starts. Equal scores stay on one page.
local function read_page(key, from)
  local entries = redis.call('ZRANGEBYSCORE', key, from, '+inf', 'WITHSCORES', 'LIMIT', '0', digits(PAGE))
  if #entries < 2 * PAGE then
    return entries, ''
  end
  local last = digits(tonumber(entries[#entries]))
  return redis.call('ZRANGEBYSCORE', key, from, last, 'WITHSCORES'), '(' .. last
end

local function add_holders()
  read_current()
  require_string(current)
  if current.mode == 'foreign' then
    add_row('f', 'exclusive', redis.sha1hex(current.value), 1, 0, '', redis.call('PTTL', lock))
  elseif current.mode == 'exclusive' then
    local grant = current.id .. ':' .. current.fence
    add_row(current.state, 'exclusive', grant, 1, 0, current.terms, redis.call('PTTL', lock))
  elseif is_shared(current.mode) then
    local id = string.match(holders_from, '^=(.*)')
    local entries
    if id then
      entries = {id, redis.call('ZSCORE', holders, id) or 0}
    else
      entries, reply[4] = read_page(holders, holders_from == '-inf' and digits(now_ms()) or holders_from)
    end
    for i = 1, #entries, 2 do
      local share = read_share(entries[i])
      local left = entries[i + 1] - now_ms()
      if share and left >= 0 then
        local grant = share.id .. ':' .. share.fence
        add_row(share.state, current.mode, grant, share.permits, share.limit, share.terms, left)
      end
    end
  end
end

local function add_waiters()
  local entries
  entries, reply[5] = read_page(queue, waiters_from)
  for i = 1, #entries, 2 do
    local waiter = read_waiter(entries[i])
    if waiter then
      local waited = math.max(math.floor((now_us() - waiter.arrival) / 1000), 0)
      add_row('w', waiter.mode, '', waiter.permits, waiter.limit, waiter.terms, waited)
    end
  end
end

if holders_from ~= '' then
  add_holders()
end
if waiters_from ~= '' then
  add_waiters()
end
return reply
