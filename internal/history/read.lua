-- Replies with the entries, oldest first, and then the server's time in milliseconds.
local reply, time = redis.call('ZRANGE', KEYS[1], 0, -1), redis.call('TIME')
reply[#reply + 1] = string.format('%.0f', time[1] * 1000 + math.floor(time[2] / 1000))
return reply
