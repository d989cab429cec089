-- Clears the record of a run-once job.
local record = KEYS[9] -- it is given all of a lock's keys

return {redis.call('DEL', record)}
