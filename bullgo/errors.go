package bullgo

import (
	"errors"

	"github.com/bullgo/runtime/lock"
	"github.com/bullgo/runtime/lua"
)

// The values of [context.Cause] in a handler whose context has ended.
var (
	// ErrLockLost means that the job may now be running elsewhere. [Job.Commit] refuses from then on.
	ErrLockLost = lock.ErrLost
	// ErrShutdown means that the worker's DrainTimeout is over. Return the context's error to hand the job back.
	ErrShutdown = errors.New("bullgo: worker is shutting down")
	// ErrJobTimeout means that the handler has run for the worker's JobTimeout.
	ErrJobTimeout = errors.New("bullgo: job timed out")
	// ErrCancelled means that the job was cancelled with [Queue.Cancel].
	ErrCancelled = errors.New("bullgo: job cancelled")
)

// Errors that the methods of [Queue] and [Job] wrap.
var (
	// ErrJobNotFound means that Redis has no such job.
	ErrJobNotFound = errors.New("job not found")
	// ErrInvalidJob means that a job's name, data or options were refused. Nothing was written, and trying again
	// will not help.
	ErrInvalidJob = errors.New("invalid job")
	// ErrOutcomeUnknown means that a call may or may not have taken effect, for instance because its reply was lost.
	// An error that does not wrap it is a refusal.
	ErrOutcomeUnknown = lua.ErrUnknown
)
