"""Usage: peer.py HOST:PORT KEY. Answers each line, "lock" or "unlock", with whether redis-py's Lock did it."""

import sys

import redis

lock = redis.Redis.from_url("redis://" + sys.argv[1]).lock(sys.argv[2], timeout=3600)

for line in sys.stdin:
    if line.strip() == "lock":
        done = lock.acquire(blocking=False)
    else:
        try:
            lock.release()
            done = True
        except redis.exceptions.LockNotOwnedError:
            done = False
    print(done, flush=True)
