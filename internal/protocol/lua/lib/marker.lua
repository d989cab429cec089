-- The marker is a key whose presence shows that the server still has its data. It is a sorted set, and its member with
-- the score 0 is a record: "primary since checked listing home run former orders swaps evicted". docs/format.md has the
-- fields. On a server that can evict, it also lists the held locks (lib/listing.lua).
-- Needs `marker`, its declared key if there is one, and `recovery`: '' if that is off, or "window seen numbers stem".
--   seen     what the client knows: see lib/review.lua
--   numbers  '-' unless keys have slots. A cluster node then keeps copies of the record in the keys stem .. number, so
--            that it outlasts a resharding, and the declared key is only for where those cannot be used.

local window_ms, seen, numbers, stem = string.match(recovery, '^(%d+) (%w+) (%S+) ?(.*)$')
local DECLARED = '-'
local MARKER_TTL_MS = '2764800000' -- 32 days, which outlasts the longest window
local list -- the marker's key, once that is known to list the locks

local function key_of_copy(number)
  return (number == DECLARED or numbers == DECLARED) and marker or stem .. number
end

-- Returns the record, if any, and whether the key is this server's.
local function read_copy(number)
  local call = number == DECLARED and redis.call or redis.pcall
  local reply = call('ZRANGEBYSCORE', key_of_copy(number), '0', '0')
  local primary, since, checked, listing, home, rest = string.match(reply[1] or '', '^(%S+) (%d+) (%d+) (%S+) (%S+) (.*)$')
  if primary then
    since, checked, listing = tonumber(since), tonumber(checked), tonumber(listing)
    return {primary = primary, since = since, checked = checked, listing = listing, home = home, rest = rest}, true
  end
  return nil, not reply.err
end

-- Returns the record from where it usually is. On a cluster node, the first copy says which one counts.
local function read_marker()
  local first, found, is_here = numbers ~= DECLARED and string.match(numbers, '%d+'), nil, true
  if first then
    found, is_here = read_copy(first)
  end
  if not is_here then -- the client's map of the slots is out of date, or keys must be declared
    local MAX_NUMBER, own = 4096, {}
    for number = 0, MAX_NUMBER do
      local reply = redis.pcall('EXISTS', stem .. number)
      own[#own + 1] = type(reply) == 'number' and tostring(number) or nil
      if #own == 4 or type(reply) == 'table' and not string.find(reply.err, 'non local key', 1, true) then
        break
      end
    end
    numbers, first = table.concat(own, ','), own[1]
    found = first and read_copy(first)
  end
  if found and found.home ~= first then
    found = read_copy(found.home)
  end
  found = found or marker and read_copy(DECLARED)
  list = found and found.listing and key_of_copy(found.home)
  return found
end

-- Also drops what is listed up to a score. It never leaves the key empty, which a migrating slot would not let it make anew.
local function replace_record(key, text, up_to, expires)
  local old = redis.call('ZRANGEBYSCORE', key, '0', '0')
  redis.call('ZADD', key, '0', text)
  for _, record in ipairs(old) do
    if record ~= text then
      redis.call('ZREM', key, record)
    end
  end
  redis.call('ZREMRANGEBYSCORE', key, '(0', up_to)
  if expires then
    redis.call('PEXPIRE', key, MARKER_TTL_MS)
  end
end

-- Takes locks and their grants' ids off the list, for a script that has had no other reason to read the marker.
local function unlist_freed(...)
  if numbers == DECLARED then
    redis.call('ZREM', marker, ...) -- which costs less than to find out whether there is a list
  elseif window_ms and read_marker() and list then
    redis.call('ZREM', list, ...)
  end
end
