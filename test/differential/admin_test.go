package differential_test

import (
	"context"
	"slices"
	"strings"

	"github.com/bullgo/runtime/bullgo"
)

// command makes an operation of a call whose only answer is whether it was refused.
func command(do func(context.Context, *bullgo.Queue, step) error) operation {
	return func(ctx context.Context, q *bullgo.Queue, s step) (any, error) { return nil, do(ctx, q, s) }
}

func dropCount(_ int, err error) error { return err }

var adminOps = map[string]operation{
	"pause":  command(func(ctx context.Context, q *bullgo.Queue, _ step) error { return q.Pause(ctx) }),
	"resume": command(func(ctx context.Context, q *bullgo.Queue, _ step) error { return q.Resume(ctx) }),
	// concurrency n
	"concurrency": command(func(ctx context.Context, q *bullgo.Queue, s step) error {
		return q.SetGlobalConcurrency(ctx, arg[int](s, 0))
	}),
	// rateLimit max [duration]
	"rateLimit": command(func(ctx context.Context, q *bullgo.Queue, s step) error {
		if arg[int](s, 0) == 0 {
			return q.SetGlobalRateLimit(ctx, nil)
		}
		return q.SetGlobalRateLimit(ctx, &bullgo.Limiter{Max: arg[int](s, 0), Duration: s.duration(1)})
	}),
	// retry id [resetAttempts]
	"retry": command(func(ctx context.Context, q *bullgo.Queue, s step) error {
		return q.Retry(ctx, s.text(0), bullgo.RetryOptions{ResetAttempts: arg[bool](s, 1)})
	}),
	// retryAll state
	"retryAll": command(func(ctx context.Context, q *bullgo.Queue, s step) error {
		return dropCount(q.RetryAll(ctx, arg[bullgo.State](s, 0), bullgo.RetryOptions{}))
	}),
	// promote id
	"promote":    command(func(ctx context.Context, q *bullgo.Queue, s step) error { return q.Promote(ctx, s.text(0)) }),
	"promoteAll": command(func(ctx context.Context, q *bullgo.Queue, _ step) error { return dropCount(q.PromoteAll(ctx)) }),
	// changeDelay id duration
	"changeDelay": command(func(ctx context.Context, q *bullgo.Queue, s step) error {
		return q.ChangeDelay(ctx, s.text(0), s.duration(1))
	}),
	// changePriority id priority [lifo]
	"changePriority": command(func(ctx context.Context, q *bullgo.Queue, s step) error {
		return q.ChangePriority(ctx, s.text(0), arg[int](s, 1), bullgo.ChangePriorityOptions{LIFO: arg[bool](s, 2)})
	}),
	// remove id [keepChildren]
	"remove": command(func(ctx context.Context, q *bullgo.Queue, s step) error {
		return q.Remove(ctx, s.text(0), bullgo.RemoveOptions{KeepChildren: arg[bool](s, 1)})
	}),
	// clean state [olderThan [limit]]
	"clean": func(ctx context.Context, q *bullgo.Queue, s step) (any, error) {
		return q.Clean(ctx, arg[bullgo.State](s, 0), bullgo.CleanOptions{OlderThan: s.duration(1), Limit: arg[int](s, 2)})
	},
	// drain [delayed]
	"drain": command(func(ctx context.Context, q *bullgo.Queue, s step) error {
		return dropCount(q.Drain(ctx, bullgo.DrainOptions{Delayed: arg[bool](s, 0)}))
	}),
	// obliterate [force]
	"obliterate": command(func(ctx context.Context, q *bullgo.Queue, s step) error {
		return q.Obliterate(ctx, bullgo.ObliterateOptions{Force: arg[bool](s, 0)})
	}),

	// job id
	"job": func(ctx context.Context, q *bullgo.Queue, s step) (any, error) {
		job, err := q.Job(ctx, s.text(0))
		if err != nil {
			return nil, err
		}
		return viewOf(job), nil
	},
	// state id
	"state": func(ctx context.Context, q *bullgo.Queue, s step) (any, error) { return q.State(ctx, s.text(0)) },
	// logs id
	"logs": func(ctx context.Context, q *bullgo.Queue, s step) (any, error) {
		lines, err := q.Logs(ctx, s.text(0))
		return strings.Join(lines, "|"), err
	},
	// jobs state
	"jobs": func(ctx context.Context, q *bullgo.Queue, s step) (any, error) {
		ids := []string{}
		for job, err := range q.Jobs(ctx, arg[bullgo.State](s, 0)) {
			if err != nil {
				return nil, err
			}
			ids = append(ids, job.ID)
		}
		slices.Sort(ids)
		return ids, nil
	},
	"counts": func(ctx context.Context, q *bullgo.Queue, _ step) (any, error) {
		c, err := q.Counts(ctx)
		return map[string]int{
			"waiting": c.Waiting, "prioritized": c.Prioritized, "delayed": c.Delayed, "active": c.Active,
			"waiting-children": c.WaitingChildren, "completed": c.Completed, "failed": c.Failed,
		}, err
	},
	// dependencies id
	"dependencies": func(ctx context.Context, q *bullgo.Queue, s step) (any, error) {
		d, err := q.Dependencies(ctx, s.text(0))
		return []any{strings.Join(d.Pending, " "), d.Completed, d.Ignored, strings.Join(d.Failed, " ")}, err
	},
	// metrics state
	"metrics": func(ctx context.Context, q *bullgo.Queue, s step) (any, error) {
		m, err := q.Metrics(ctx, arg[bullgo.State](s, 0))
		return append([]int{m.Count}, m.PerMinute...), err
	},
}
