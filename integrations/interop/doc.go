// Package interop has tests only. They show that holdfast shares a key with redsync, bsm/redislock and
// redis-py's Lock.
//
// They need a Python that has the redis package: $HOLDFAST_TEST_PYTHON, or else python3 on the PATH.
package interop
