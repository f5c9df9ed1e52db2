package bullgo_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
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
