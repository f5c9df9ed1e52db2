package bullgo_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/bullgo/runtime/bullgo"
	"github.com/bullgo/runtime/internal/embedded"
)

// mailQueue gives the examples a queue on a server of their own. A program would use its Redis.
func mailQueue() (q *bullgo.Queue, stop func()) {
	server, err := embedded.Start("")
	if err != nil {
		log.Fatal(err)
	}
	rdb := redis.NewClient(&redis.Options{Addr: server.Addr()})
	if q, err = bullgo.NewQueue(rdb, "mail", bullgo.QueueConfig{}); err != nil {
		log.Fatal(err)
	}
	return q, func() { _ = rdb.Close(); server.Close() }
}

// runUntil runs a worker until the job with this id has ended, and returns its result.
func runUntil(q *bullgo.Queue, h bullgo.Handler, id string) json.RawMessage {
	w, err := bullgo.NewWorker(q, h, bullgo.WorkerConfig{})
	if err != nil {
		log.Fatal(err)
	}
	ctx, stop := context.WithCancel(context.Background())
	done := make(chan error)
	go func() { done <- w.Run(ctx) }()
	result, err := q.Wait(ctx, id)
	stop()
	if err := errors.Join(err, <-done); err != nil {
		log.Fatal(err)
	}
	return result
}

func ExampleNewWorker() {
	q, closeQueue := mailQueue()
	defer closeQueue()
	ctx, stop := context.WithCancel(context.Background())
	defer stop()

	type mail struct{ To string }
	if _, err := q.Add(ctx, "welcome", mail{To: "user@example.com"}, nil); err != nil {
		log.Fatal(err)
	}

	w, err := bullgo.NewWorker(q, bullgo.Func(func(_ context.Context, job *bullgo.Job, m mail) error {
		fmt.Println(job.Name, m.To)
		stop() // A graceful shutdown still acknowledges this job.
		return nil
	}), bullgo.WorkerConfig{Concurrency: 10})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(w.Run(ctx))
	// Output:
	// welcome user@example.com
	// <nil>
}

func ExampleQueue_Add() {
	q, stop := mailQueue()
	defer stop()

	opts := &bullgo.JobOptions{
		JobID:            "order-17",
		Attempts:         5,
		Backoff:          bullgo.Backoff{Type: "exponential", Delay: time.Second},
		RemoveOnComplete: bullgo.KeepFor(time.Hour).AtMost(1000),
	}
	for range 2 {
		added, err := q.Add(context.Background(), "receipt", map[string]int{"order": 17}, opts)
		fmt.Println(added.ID, added.Duplicate, err)
	}
	// Output:
	// order-17 false <nil>
	// order-17 true <nil>
}

func ExampleQueue_AddFlow() {
	q, stop := mailQueue()
	defer stop()

	added, err := q.AddFlow(context.Background(), bullgo.Flow{Name: "report", Children: []bullgo.Flow{
		{Name: "send", Data: "a@example.com"},
		{Name: "send", Data: "b@example.com"},
	}})
	if err != nil {
		log.Fatal(err)
	}

	var mux bullgo.Mux
	mux.Handle("send", bullgo.Func(func(context.Context, *bullgo.Job, string) error { return nil }))
	mux.Handle("report", bullgo.ResultFunc(func(ctx context.Context, job *bullgo.Job, _ struct{}) (string, error) {
		values, err := job.ChildrenValues(ctx)
		return fmt.Sprint(len(values), " sent"), err
	}))
	fmt.Printf("%s\n", runUntil(q, &mux, added.ID))
	// Output: "2 sent"
}

func ExampleJob_Commit() {
	q, stop := mailQueue()
	defer stop()
	added, err := q.Add(context.Background(), "welcome", nil, nil)
	if err != nil {
		log.Fatal(err)
	}

	handler := bullgo.HandlerFunc(func(ctx context.Context, job *bullgo.Job) (bullgo.Receipt, error) {
		// Begin a transaction and write to it, then pass its Commit method.
		return job.Commit(ctx, 42, func() error {
			fmt.Println("committing, with the lock confirmed")
			return nil
		})
	})
	fmt.Printf("%s\n", runUntil(q, handler, added.ID))
	// Output:
	// committing, with the lock confirmed
	// 42
}

func ExampleDelay() {
	q, stop := mailQueue()
	defer stop()
	added, err := q.Add(context.Background(), "invoice", nil, nil)
	if err != nil {
		log.Fatal(err)
	}

	handler := bullgo.ResultFunc(func(_ context.Context, job *bullgo.Job, _ struct{}) (string, error) {
		if ready := job.AttemptsStarted > 2; !ready {
			return "", bullgo.Delay(10 * time.Millisecond)
		}
		return fmt.Sprintf("%d starts, %d attempts spent", job.AttemptsStarted, job.AttemptsMade), nil
	})
	fmt.Printf("%s\n", runUntil(q, handler, added.ID))
	// Output: "3 starts, 0 attempts spent"
}

func ExampleMux() {
	q, closeQueue := mailQueue()
	defer closeQueue()
	added, err := q.Add(context.Background(), "welcome", "user@example.com", nil)
	if err != nil {
		log.Fatal(err)
	}

	var mux bullgo.Mux
	mux.Handle("welcome", bullgo.ResultFunc(func(_ context.Context, _ *bullgo.Job, to string) (string, error) {
		return "welcomed " + to, nil
	}))
	announce := func(next bullgo.Handler) bullgo.Handler {
		return bullgo.HandlerFunc(func(ctx context.Context, job *bullgo.Job) (bullgo.Receipt, error) {
			fmt.Println("starting", job.Name)
			return next.Process(ctx, job)
		})
	}
	fmt.Printf("%s\n", runUntil(q, bullgo.Wrap(&mux, announce), added.ID))
	// Output:
	// starting welcome
	// "welcomed user@example.com"
}

func ExampleQueue_AddBulk() {
	q, closeQueue := mailQueue()
	defer closeQueue()

	added, err := q.AddBulk(context.Background(), []bullgo.NewJob{
		{Name: "welcome"},
		{Name: "attachment", Options: &bullgo.JobOptions{Parent: &bullgo.JobRef{ID: "gone"}}},
	})
	if partial, ok := errors.AsType[*bullgo.BulkError](err); ok {
		for i, err := range partial.Errors {
			fmt.Printf("id %q, refused: %t\n", added[i].ID, errors.Is(err, bullgo.ErrInvalidJob))
		}
	}
	// Output:
	// id "1", refused: false
	// id "", refused: true
}

func ExampleUnknownAddError_Retry() {
	q, closeQueue := mailQueue()
	defer closeQueue()
	ctx := context.Background()

	added, err := q.Add(ctx, "welcome", nil, nil)
	if unknown, ok := errors.AsType[*bullgo.UnknownAddError](err); ok {
		// A second Add could make a second job.
		added, err = unknown.Retry(ctx)
	}
	fmt.Println(added.ID, err)
	// Output: 1 <nil>
}

func ExampleHealthHandler() {
	q, closeQueue := mailQueue()
	defer closeQueue()
	w, err := bullgo.NewWorker(q, new(bullgo.Mux), bullgo.WorkerConfig{})
	if err != nil {
		log.Fatal(err)
	}

	probe := httptest.NewRecorder()
	bullgo.HealthHandler(w).ServeHTTP(probe, httptest.NewRequest(http.MethodGet, "/readyz", nil))
	fmt.Println(probe.Code, probe.Body)
	// Output: 503 mail: failing: the worker has not reached Redis yet
}
