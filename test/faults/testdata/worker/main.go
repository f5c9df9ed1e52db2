// Command worker runs jobs that keep its one CPU busy for two lock durations: worker ADDR PREFIX.
package main

import (
	"context"
	"log"
	"os"
	"runtime"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/bullgo/runtime/bullgo"
)

const lockDuration = 4 * time.Second

func main() {
	runtime.GOMAXPROCS(1)
	q, err := bullgo.NewQueue(redis.NewClient(&redis.Options{Addr: os.Args[1]}), "q", bullgo.QueueConfig{Prefix: os.Args[2]})
	if err != nil {
		log.Fatal(err)
	}
	w, err := bullgo.NewWorker(q, bullgo.Func(func(ctx context.Context, job *bullgo.Job, _ any) error {
		log.Println("started", job.ID)
		for end := time.Now().Add(2 * lockDuration); time.Now().Before(end); { //nolint:revive // The spinning is the point.
		}
		return ctx.Err()
	}), bullgo.WorkerConfig{Concurrency: 8, LockDuration: lockDuration, StalledInterval: 200 * time.Millisecond})
	if err != nil {
		log.Fatal(err)
	}
	log.Fatal(w.Run(context.Background()))
}
