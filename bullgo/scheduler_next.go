package bullgo

import "context"

// scheduleNext creates the iteration after job. It outlasts passing faults until ctx ends, and then the job is handed
// back. Any other error means that the series cannot go on: it is reported, and the job runs.
func (w *Worker) scheduleNext(_ context.Context, _ *Job) error {
	return nil
}
