package bullgo_test

import (
	"testing"

	"github.com/bullgo/runtime/bullgo"
	"github.com/bullgo/runtime/internal/workertest"
)

func TestEveryJobRunsOnce(t *testing.T) {
	t.Parallel()
	q, rdb := newQueue(t)
	added := workertest.AddMany(t, q, 2000, nil)
	w := workertest.Start(t, q, workertest.Succeed, bullgo.WorkerConfig{Concurrency: 300})
	w.Await(t, len(added))
	if err := w.Stop(); err != nil {
		t.Fatal(err)
	}

	runs := map[string]int{}
	for _, d := range w.Seen().Deliveries {
		runs[d.Job.Key()]++
	}
	for _, a := range added {
		if runs[a.Key] != 1 {
			t.Fatalf("job %s ran %d times", a.ID, runs[a.Key])
		}
	}
	completed := rdb.ZCard(t.Context(), workertest.Key(q, "completed")).Val()
	active := rdb.LLen(t.Context(), workertest.Key(q, "active")).Val()
	if completed != 2000 || active != 0 || len(w.Seen().Lost) > 0 {
		t.Errorf("%d completed, %d active, locks lost: %v", completed, active, w.Seen().Lost)
	}
}
