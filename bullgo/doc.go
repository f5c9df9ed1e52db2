// Package bullgo runs and produces BullMQ jobs, on the same Redis keys as BullMQ 5 and 6 for Node.
//
// A [Queue] adds, inspects and administers jobs. A [Worker] claims them and hands each to a [Handler].
//
// There is no Ack. A job is completed only when its handler returns a [Receipt], and a receipt is issued only after the
// handler's work has returned: by [Func] and [ResultFunc], or by [Job.Commit]. Everything else that a handler can ask
// for is a returned error: see [Unrecoverable], [RetryAfter], [Delay], [RateLimit] and [WaitForChildren].
//
// A job can be delivered more than once, for instance after a crash between its commit and its acknowledgement.
// Package idempotency makes its SQL effect happen once all the same.
package bullgo
