package groups_test

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/bullgo/runtime/bullgo"
	"github.com/bullgo/runtime/internal/testing/expect"
	"github.com/bullgo/runtime/internal/testing/testenv"
	"github.com/bullgo/runtime/internal/testing/workertest"
)

func TestGroupsTakeTurnsByWeight(t *testing.T) {
	for name, groups := range map[string]bullgo.Groups{"unordered": {}, "ordered": ordered} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			expect.NoError(t, s.q.SetGroupWeight(t.Context(), "b", 2))
			s.add("a1", "a2", "a3", "a4", "b1", "b2", "b3", "b4", "c1", "c2")
			expect.Equal(t, "the order", strings.Join(s.runAll(10, groups), " "), "a1 b1 b2 c1 a2 b3 b4 c2 a3 a4")
		})
	}
}

func TestOneClaimIsSharedByWeight(t *testing.T) {
	s := newScene(t)
	expect.NoError(t, s.q.SetGroupWeight(t.Context(), "b", 2))
	s.add("a1", "a2", "a3", "a4", "b1", "b2", "b3", "b4", "b5", "c1")
	s.start(7, bullgo.Groups{})
	s.await("seven jobs run", func() bool { return len(s.startedSoFar()) == 7 })
	expect.Equal(t, "the jobs", slices.Sorted(slices.Values(s.startedSoFar())), []string{"a1", "a2", "b1", "b2", "b3", "b4", "c1"})
}

func TestAFloodIsSortedWhileEverySlotIsBusy(t *testing.T) {
	s := newScene(t)
	s.add("a1")
	s.start(1, bullgo.Groups{})
	s.expectStarts("a1")
	workertest.AddMany(t, s.q, 3000, &bullgo.JobOptions{Group: "noisy"})
	s.add("q1")
	s.await("all jobs are sorted", func() bool { return s.summary().Unsorted == 0 })
	expect.Equal(t, "the noisy group's size", s.group("noisy").Waiting, 3000)

	s.end("a1", nil)
	s.end("job", nil)
	s.end("q1", nil)
	expect.Equal(t, "the first jobs", s.startedSoFar()[:2], []string{"job", "q1"})
}

func TestAFloodOfDueJobsIsSortedToo(t *testing.T) {
	s := newScene(t)
	s.add("a1")
	s.start(1, bullgo.Groups{})
	s.expectStarts("a1")
	workertest.AddMany(t, s.q, 1000, &bullgo.JobOptions{Group: "noisy", Delay: time.Millisecond})
	s.await("all jobs are in their group", func() bool { return s.group("noisy").Waiting == 1000 })
}

func TestPriorityCountsInsideAGroupThatIsNotOrdered(t *testing.T) {
	for want, groups := range map[string]bullgo.Groups{"a5 a4 a2 a6 a3 a1": {}, "a1 a2 a3 a4 a5 a6": ordered} {
		t.Run(want, func(t *testing.T) {
			s := newScene(t)
			var jobs []bullgo.NewJob
			for i, opts := range []bullgo.JobOptions{{Priority: 9}, {}, {Priority: 1}, {LIFO: true}, {LIFO: true}, {}} {
				opts.Group = "a"
				jobs = append(jobs, bullgo.NewJob{Name: fmt.Sprint("a", i+1), Options: &opts})
			}
			_, err := s.q.AddBulk(t.Context(), jobs)
			expect.NoError(t, err)
			expect.Equal(t, "the order", strings.Join(s.runAll(6, groups), " "), want)
		})
	}
}

func TestAJobWithAPriorityDoesNotPassABacklogInItsOrderedGroup(t *testing.T) {
	s := newScene(t)
	workertest.AddMany(t, s.q, 1000, &bullgo.JobOptions{Group: "other"})
	workertest.Add(t, s.q, "a1", nil, &bullgo.JobOptions{Group: "a"})
	workertest.Add(t, s.q, "a2", nil, &bullgo.JobOptions{Group: "a", Priority: 1})
	s.start(5, ordered)
	s.expectStarts("job", "a1")
}

func TestConcurrencyHoldsOverAllWorkers(t *testing.T) {
	s := newScene(t)
	expect.NoError(t, s.q.SetGroupConcurrency(t.Context(), "b", 1))
	s.add("a1", "a2", "a3", "a4", "b1", "b2", "b3")
	for _, name := range []string{"none1", "none2", "none3"} {
		workertest.Add(t, s.q, name, nil, nil)
	}
	s.start(10, bullgo.Groups{Concurrency: 2})
	s.start(10, bullgo.Groups{Concurrency: 2})
	s.expectStarts("a1", "a2", "b1", "none1", "none2", "none3")
	info := s.group("a")
	expect.Equal(t, "group a", info, bullgo.GroupInfo{
		ID: "a", Waiting: 2, Active: 2, OldestJobID: "a3", Oldest: info.Oldest, Hold: bullgo.GroupFull,
	})

	s.end("a2", backOff)
	s.expectStarts("a3")
	expect.NoError(t, s.q.SetGroupConcurrency(t.Context(), "b", 0))
	s.expectStarts("b2")
}

func TestRateLimitHoldsForEachGroup(t *testing.T) {
	s := newScene(t)
	expect.NoError(t, s.q.SetGroupRateLimit(t.Context(), "b", &bullgo.Limiter{Max: 1, Duration: time.Hour}))
	s.add("a1", "a2", "a3", "b1")
	s.start(10, bullgo.Groups{Limiter: &bullgo.Limiter{Max: 2, Duration: time.Hour}})
	s.expectStarts("a1", "a2", "b1")
	if left := time.Until(s.awaitHold("a", bullgo.GroupRateLimited).HeldUntil); left < 50*time.Minute || left > time.Hour {
		t.Errorf("the limit ends in %v", left)
	}

	// A group that has run out of jobs is still limited when the next one comes.
	s.end("b1", nil)
	s.expectStarts()
	s.add("b2")
	s.expectStarts()
	expect.NoError(t, s.q.SetGroupRateLimit(t.Context(), "b", &bullgo.Limiter{Max: 1, Duration: time.Millisecond}))
	s.expectStarts("b2")
}

func TestRateLimitSpacesWindowsAndLeavesNoKey(t *testing.T) {
	s := newScene(t)
	s.add("a1", "a2", "a3", "a4", "a5")
	cfg := config(5, bullgo.Groups{Limiter: &bullgo.Limiter{Max: 2, Duration: 100 * time.Millisecond}})
	fences := make(chan int64, 5)
	workertest.Start(t, s.q, workertest.Do(func(_ context.Context, job *bullgo.Job) error {
		fences <- job.Fence()
		return nil
	}), cfg)
	var millis []int64
	for range 5 {
		millis = append(millis, workertest.Receive(t, fences)/1000)
	}
	slices.Sort(millis)
	if millis[2]-millis[0] < 100 || millis[4]-millis[0] < 200 {
		t.Errorf("the jobs were claimed at %v", millis)
	}
	s.await("no key is left", func() bool { return len(s.indexKeys()) == 0 })
}

func TestRateLimitGroupHoldsOneGroupAndSpendsNoAttempt(t *testing.T) {
	s := newScene(t)
	s.add("a1", "a2", "b1")
	w := s.start(5, bullgo.Groups{Concurrency: 1})
	s.expectStarts("a1", "b1")
	s.end("a1", bullgo.RateLimitGroup(time.Hour))
	expect.Equal(t, "the outcome", w.Await(t, 1)[0].Outcome, bullgo.OutcomeRateLimited)
	s.awaitHold("a", bullgo.GroupRateLimited)
	s.await("the log names the group", func() bool { return strings.Contains(w.Log(), `a group is rate limited by a job" queue=jobs group=a`) })
	s.add("c1")
	s.expectStarts("c1")

	expect.NoError(t, s.q.ResumeGroup(t.Context(), "a"))
	s.expectStarts("a1")
	s.end("a1", bullgo.RateLimitGroup(20*time.Millisecond))
	s.end("a1", nil)
	expect.Equal(t, "the attempts before the last run", w.Await(t, 3)[2].Job.AttemptsMade, 0)
}

func TestRateLimitGroupWithoutGroupsLimitsTheQueue(t *testing.T) {
	s := newScene(t)
	s.add("a1")
	w := s.startWith(bullgo.WorkerConfig{})
	s.end("a1", bullgo.RateLimitGroup(time.Hour))
	w.Await(t, 1)
	expect.Equal(t, "the queue is limited", s.rdb.PTTL(t.Context(), s.key("limiter")).Val() > time.Minute, true)
}

func TestTheQueuesOwnLimitsApply(t *testing.T) {
	s := newScene(t)
	expect.NoError(t, s.q.Pause(t.Context()))
	expect.NoError(t, s.q.SetGlobalConcurrency(t.Context(), 2))
	s.add("a1", "a2", "b1", "c1")
	s.start(10, bullgo.Groups{})
	s.await("the jobs are sorted", func() bool { return s.summary().Ready == 4 })
	expect.Equal(t, "the jobs that started in a paused queue", len(s.startedSoFar()), 0)

	expect.NoError(t, s.q.Resume(t.Context()))
	s.await("two jobs run", func() bool { return len(s.startedSoFar()) >= 2 })
	expect.Equal(t, "the jobs that are left", s.summary().Ready, 2)
	s.end("a1", nil)
	s.end("c1", nil)
}

func TestLargeJobsKeepTheirTurns(t *testing.T) {
	s := newScene(t)
	data := json.RawMessage(`"` + strings.Repeat("x", 400_000) + `"`)
	names := []string{"a1", "b1", "c1", "d1", "e1", "a2", "b2", "c2", "d2", "e2"}
	for _, name := range slices.Sorted(slices.Values(names)) {
		workertest.Add(t, s.q, name, data, &bullgo.JobOptions{JobID: name, Group: name[:1]})
	}
	cfg := config(7, bullgo.Groups{Limiter: &bullgo.Limiter{Max: 2, Duration: time.Hour}})
	workertest.Start(t, s.q, workertest.Succeed, cfg).Await(t, 10)
	expect.Equal(t, "the order", s.announced("active"), names)
}

// A claim ends after 1 MiB of data, which here is in the middle of a turn or at its end.
func TestLargeJobsKeepTheirGroupsWeights(t *testing.T) {
	for _, c := range []struct {
		weight, bytes int
		want          string
	}{
		{2, 600_000, "aabaabaabaaa"},
		{3, 600_000, "aaabaaabaaab"},
		{4, 400_000, "aaaabaaaabab"},
	} {
		t.Run(fmt.Sprintf("weight %d, %d bytes", c.weight, c.bytes), func(t *testing.T) {
			s := newScene(t)
			expect.NoError(t, s.q.SetGroupWeight(t.Context(), "a", c.weight))
			data := json.RawMessage(`"` + strings.Repeat("x", c.bytes) + `"`)
			for i, group := range strings.Split("aaaaaaaaabbb", "") {
				workertest.Add(t, s.q, "job", data, &bullgo.JobOptions{JobID: fmt.Sprint(group, i), Group: group})
			}
			workertest.Start(t, s.q, workertest.Succeed, config(50, bullgo.Groups{})).Await(t, len(c.want))
			var turns []byte
			for _, id := range s.announced("active") {
				turns = append(turns, id[0])
			}
			expect.Equal(t, "the turns", string(turns), c.want)
		})
	}
}

func TestDrainedIsAnnouncedWhenOnlyARemovedJobWasLeft(t *testing.T) {
	s := newScene(t)
	s.add("a1", "a2")
	w := s.start(1, ordered)
	s.expectStarts("a1")
	s.postponeCheck()
	expect.NoError(t, s.q.Remove(t.Context(), "a2", bullgo.RemoveOptions{}))
	s.end("a1", nil)
	w.Await(t, 1)
	expect.Equal(t, "the drained events", len(s.announced("drained")), 1)
}

func TestRemovedJobsCostTheirGroupNothing(t *testing.T) {
	s := newScene(t)
	ctx := t.Context()
	groups := bullgo.Groups{Concurrency: 2, Limiter: &bullgo.Limiter{Max: 2, Duration: time.Hour}}
	expect.NoError(t, s.q.Pause(ctx))
	s.add("a1", "a2", "a3", "a4", "b1", "b2", "b3", "b4", "c1", "c2", "d1")
	s.start(20, groups)
	s.await("the jobs are sorted", func() bool { return s.summary().Unsorted == 0 && s.summary().Groups == 4 })
	s.postponeCheck()
	for _, id := range []string{"a1", "b2", "d1"} {
		expect.NoError(t, s.q.Remove(ctx, id, bullgo.RemoveOptions{}))
	}

	expect.NoError(t, s.q.Resume(ctx))
	s.expectStarts("a2", "a3", "b1", "b3", "c1", "c2")
	expect.Equal(t, "the groups", slices.Sorted(maps.Keys(s.groups())), []string{"a", "b", "c"})
	expect.Equal(t, "the groups with a state", s.summary().Groups, 3)
}

func TestBacklogLeavesOutHeldJobs(t *testing.T) {
	s := newScene(t)
	expect.NoError(t, s.q.PauseGroup(t.Context(), "p"))
	s.addWith("p1", bullgo.JobOptions{Timestamp: time.Now().Add(-time.Hour)})
	s.add("p2", "a1", "a2", "b1", "b2")
	s.start(1, ordered)
	s.await("a job runs", func() bool { return len(s.startedSoFar()) == 1 })
	backlog, err := s.q.Backlog(t.Context())
	expect.NoError(t, err)
	expect.Equal(t, "the backlog", backlog, bullgo.Backlog{Runnable: 1, Held: 4, OldestAge: min(backlog.OldestAge, 30*time.Minute)})
	expect.Equal(t, "the summary", s.summary(), bullgo.GroupSummary{
		Settings: &ordered, HasWorkers: true, Groups: 3, Ready: 1, Full: 2, Paused: 2,
	})

	place, err := s.q.GroupPlace(t.Context(), "p2")
	expect.NoError(t, err)
	expect.Equal(t, "the place of p2", []any{place.Ahead, place.Group.Hold}, []any{1, bullgo.GroupPaused})
	place, err = s.q.GroupPlace(t.Context(), "a1")
	expect.NoError(t, err)
	expect.Equal(t, "the place of a running job", place, nil)
}

func TestListingGoesThroughEveryGroup(t *testing.T) {
	s := newScene(t)
	expect.NoError(t, s.q.Pause(t.Context()))
	expect.NoError(t, s.q.SetGroupWeight(t.Context(), "empty", 3))
	var jobs []bullgo.NewJob
	for i := range 1400 {
		jobs = append(jobs, bullgo.NewJob{Name: "job", Data: map[string]int{"n": i / 2}})
	}
	_, err := s.q.AddBulk(t.Context(), jobs)
	expect.NoError(t, err)
	s.start(1, bullgo.Groups{By: "n"})
	s.await("the jobs are sorted", func() bool { return s.summary().Ready == 1400 })
	groups := s.groups()
	expect.Equal(t, "the number of groups", len(groups), 701)
	expect.Equal(t, "the size of one", groups["699"].Waiting, 2)
	expect.Equal(t, "the group without jobs", groups["empty"], bullgo.GroupInfo{ID: "empty", Weight: 3})
}

func TestDrainGroupFindsSortedAndUnsortedJobs(t *testing.T) {
	s := newScene(t)
	s.add("a1", "b1", "b2")
	workertest.AddMany(t, s.q, 300, &bullgo.JobOptions{Group: "a"})
	groups := bullgo.Groups{By: "shop", Ordered: true}
	w := s.start(5, groups)
	s.expectStarts("a1", "b1")
	s.end("a1", backOff)
	s.awaitHold("a", bullgo.GroupDelayed)
	expect.NoError(t, w.Stop())
	workertest.Add(t, s.q, "a2", map[string]string{"shop": "a"}, nil)
	s.addWith("a3", bullgo.JobOptions{Priority: 3})

	n, err := s.q.DrainGroup(t.Context(), "a", bullgo.DrainOptions{})
	expect.NoError(t, err)
	expect.Equal(t, "the ready jobs that were drained", n, 302)
	n, err = s.q.DrainGroup(t.Context(), "a", bullgo.DrainOptions{Delayed: true})
	expect.NoError(t, err)
	expect.Equal(t, "the delayed jobs that were drained", n, 1)
	s.add("a4")
	expect.Equal(t, "what is left", slices.Sorted(slices.Values(s.runAll(3, groups))), []string{"a4", "b1", "b2"})
	expect.Equal(t, "the keys that are left", len(s.indexKeys()), 0)
}

func TestGroupsOnACluster(t *testing.T) {
	t.Parallel()
	s := sceneOn(t, testenv.StartCluster(t, 0).Client(t), "{bull}")
	expect.NoError(t, s.q.SetGroupWeight(t.Context(), "{b}", 2))
	for _, name := range []string{"a1", "a2", "b1", "b2"} {
		workertest.Add(t, s.q, name, nil, &bullgo.JobOptions{Group: "{" + name[:1] + "}"})
	}
	expect.Equal(t, "the order", s.runAll(4, ordered), []string{"a1", "b1", "b2", "a2"})
	expect.Equal(t, "the groups with settings", len(s.groups()), 1)
}

func TestBadSettingsAreRefused(t *testing.T) {
	s := newScene(t)
	for want, groups := range map[string]bullgo.Groups{
		`"$.customer"`: {By: "$.customer"}, `"a..b"`: {By: "a..b"}, `"items[0]"`: {By: "items[0]"},
		"Groups.Concurrency is -1": {Concurrency: -1}, "one job at a time": {Ordered: true, Concurrency: 2},
		"needs Groups.Ordered": {PauseOnFailure: true}, "in Groups, the Limiter": {Limiter: &bullgo.Limiter{}},
	} {
		_, err := bullgo.NewWorker(s.q, workertest.Succeed, config(1, groups))
		expect.Contains(t, "the error", fmt.Sprint(err), want)
	}
	_, err := s.q.DrainGroup(t.Context(), "", bullgo.DrainOptions{})
	expect.Contains(t, "the error", fmt.Sprint(err), "id is empty")
	expect.Contains(t, "the error", fmt.Sprint(s.q.SetGroupWeight(t.Context(), "a", -1)), "is -1; it must be from 1 to 1000000,")
}
