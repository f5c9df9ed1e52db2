package bullgo

import (
	"context"
	"log/slog"
)

// logHooks are the worker's log lines. They fill every hook, so the worker calls its hooks without checking for nil.
func logHooks(log *slog.Logger) Hooks {
	return Hooks{
		Started: func(job *Job) { job.delivery.debug("job started") },
		Finished: func(job *Job, r Report) {
			switch r.Outcome {
			case OutcomeCompleted:
				job.delivery.debug("job acknowledged")
			case OutcomeFailed:
				log.Warn("job failed", "job", job.ID, "name", job.Name, "category", r.Category, "error", r.Err)
			case OutcomeRetried:
				log.Info("job will be retried", "job", job.ID, "name", job.Name, "attempt", job.AttemptsMade+1, "error", r.Err)
			case OutcomeHandedBack:
				log.Info("job handed back", "job", job.ID, "name", job.Name, "error", r.Err)
			default:
				log.Debug("job released", "job", job.ID, "name", job.Name, "outcome", r.Outcome)
			}
		},
		Stalled: func(s Stall) { log.Error("job stalled", "job", s.JobID, "stalls", s.Count) },
		LockLost: func(job *Job, reason error) {
			log.Error("lock lost", "job", job.ID, "name", job.Name, "error", reason)
		},
		Abandoned: func(job *Job) {
			log.Error("handler ignores cancellation; its lock is no longer renewed", "job", job.ID, "name", job.Name)
		},
		Renewed:       func(float64) {},
		RenewalFailed: func(err error) { log.Warn("lock renewal failed", "error", err) },
		Error:         func(err error) { log.Error("worker fault", "error", err) },
	}
}

// debug logs one of a job's three phases, and costs next to nothing when that level is off.
func (d *delivery) debug(message string) {
	if log := d.worker.log; log.Enabled(context.Background(), slog.LevelDebug) {
		log.Debug(message, "job", d.job.ID, "name", d.job.Name, "delivery", d.job.AttemptsStarted)
	}
}
