-- The server's clock, and the fences that are drawn from it.

local FENCE_TTL_MS = '2592000000' -- 30 days

local clock_us
local function now_us()
  if not clock_us then
    local time = redis.call('TIME')
    clock_us = time[1] * 1000000 + time[2]
  end
  return clock_us
end

local function now_ms()
  return math.floor(now_us() / 1000)
end

local function last_fence(key)
  return tonumber(redis.call('GET', key) or 0) or 0
end

local function new_fence(key)
  return digits(math.max(last_fence(key) + 1, now_us()))
end

-- A script does not roll back, so the fence is stored before the grant that uses it.
local function take_fence(key)
  local fence = new_fence(key)
  redis.call('SET', key, fence, 'PX', FENCE_TTL_MS)
  return fence
end
