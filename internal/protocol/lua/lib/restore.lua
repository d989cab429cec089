-- Puts back a grant that the server has lost. Needs the libraries server, lock, listing, holders and places, and this key:
--   ended  sorted set: the ids that must not be put back, as the format had them before `requests` did. It is only read.

local MAX_SHARES_COMPARED = 1000

-- A conflicting grant with a lower fence is one that had ended, and that old data has brought back.
local function outranks_holders(lost)
  local fence = tonumber(lost.fence)
  if current.mode == 'exclusive' then
    return fence > tonumber(current.fence)
  elseif current.mode == lost.mode then
    -- Even past a semaphore's limit: the live holders fitted it, and the rest will expire.
    local own = read_share(lost.id)
    return not own or fence > tonumber(own.fence)
  elseif is_shared(current.mode) then
    local ids = redis.call('ZRANGE', holders, 0, MAX_SHARES_COMPARED)
    for _, holder in ipairs(ids) do
      local share = read_share(holder)
      if share and tonumber(share.fence) >= fence then
        return false
      end
    end
    return #ids <= MAX_SHARES_COMPARED
  end
  return current.mode == 'free'
end

-- The other handles of a grant may count on it for its TTL, and a request of theirs may be late. This is written also
-- where the grant is missing: it may be about to be put back.
local function end_for_good(id, ms, time_left)
  local until_now = (redis.call('ZSCORE', places, id) or 0) - now_ms()
  store_place(id, math.max(ms, time_left + MAX_PLACE_MS, until_now), 'ended')
end

-- Only for a recovery window. Returns the grant, or nothing if it has to yield.
local function restore(lost, ms)
  local is_exclusive = lost.mode == 'exclusive'
  local is_another = is_exclusive and awaits_another(lost.id) -- whose window it would end
  local entry = redis.call('HGET', requests, lost.id)
  local has_ended = is_barred(entry) or redis.call('ZSCORE', ended, lost.id)
  if is_another or has_ended or not outranks_holders(lost) then
    return nil
  end
  if entry and entry ~= 'resumed' then
    dequeue(lost.id) -- a late request has taken a place, whose turn would replace the grant
  end
  if is_exclusive then
    end_lock_window()
  end
  if not is_exclusive and current.mode == lost.mode then
    drop_share(lost.id)
  else
    clear_holders()
  end
  raise_fence(fence_key, lost.fence)
  write_grant(lost, lost.fence, now_ms() + ms)
  return find_grant(lost.id)
end
