// Package gocronlock lets several gocron v2 schedulers share their jobs. With a [Locker], each run goes to the
// scheduler that asks first. With an [Elector], one scheduler runs every job.
//
// gocron cannot tell a running job that its lock was lost, nor give it the fence. A job that needs either calls
// Do or Once of package holdfast itself.
package gocronlock
