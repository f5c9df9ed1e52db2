package bullprom

import (
	"context"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/bullgo/runtime/bullgo"
)

var (
	jobs       = newGauge("bullgo_jobs", "Jobs in the queue, by state.", "queue", "state")
	bullmqJobs = newGauge("bullmq_job_count", "Jobs in the queue, by state, under BullMQ's name.", "queue", "state")
	backlog    = newGauge("bullgo_backlog_jobs", "Jobs that could run now: waiting, prioritized, or delayed and due.", "queue")
	oldestAge  = newGauge("bullgo_oldest_ready_job_age_seconds", "How long the oldest job of the backlog has been due.", "queue")
	paused     = newGauge("bullgo_queue_paused", "Whether the queue is paused.", "queue")
)

// WatchQueue exports q's job counts, backlog and event groups, which each scrape reads from Redis. They describe the
// whole queue, so take the max, not the sum, of processes that watch the same one. Watching another queue of the same
// name replaces q.
func (m *Metrics) WatchQueue(q *bullgo.Queue) {
	queue := label(q.Name())
	m.watch("queue", queue, func(ctx context.Context) ([]prometheus.Metric, error) { return readQueue(ctx, q, queue) })
	m.watch("event_groups", queue, func(ctx context.Context) ([]prometheus.Metric, error) { return readEventGroups(ctx, q, queue) })
}

func readQueue(ctx context.Context, q *bullgo.Queue, queue string) ([]prometheus.Metric, error) {
	counts, err := q.Counts(ctx)
	if err != nil {
		return nil, err
	}
	ready, err := q.Backlog(ctx)
	if err != nil {
		return nil, err
	}
	settings, err := q.Settings(ctx)
	if err != nil {
		return nil, err
	}

	metrics := []prometheus.Metric{
		sample(backlog, ready.Runnable, queue),
		sample(oldestAge, ready.OldestAge.Seconds(), queue),
		flag(paused, settings.Paused, queue),
	}
	for state, count := range map[bullgo.State]int{
		bullgo.StateWaiting: counts.Waiting, bullgo.StatePrioritized: counts.Prioritized, bullgo.StateDelayed: counts.Delayed,
		bullgo.StateActive: counts.Active, bullgo.StateWaitingChildren: counts.WaitingChildren,
		bullgo.StateCompleted: counts.Completed, bullgo.StateFailed: counts.Failed,
	} {
		metrics = append(metrics, sample(jobs, count, queue, string(state)), sample(bullmqJobs, count, queue, string(state)))
	}
	return metrics, nil
}
