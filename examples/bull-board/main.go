// Command bull-board adds a few jobs and works on them, so that Bull Board has something to show.
package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/bullgo/runtime/bullgo"
)

type mail struct {
	To string `json:"to"`
}

type delivery struct {
	Accepted string `json:"accepted"`
	Attempt  int    `json:"attempt"`
}

// send pretends to send a mail. One mailbox is full at first, and has room by the time that someone presses Retry.
func send(ctx context.Context, job *bullgo.Job, m mail) (delivery, error) {
	if err := errors.Join(job.Log(ctx, "rendered the mail for "+m.To), job.UpdateProgress(ctx, 60)); err != nil {
		return delivery{}, err
	}
	if m.To == "full@example.com" && job.AttemptsMade == 0 {
		return delivery{}, fmt.Errorf("send to %s: the mailbox is full", m.To)
	}
	return delivery{Accepted: m.To, Attempt: job.AttemptsMade + 1}, job.UpdateProgress(ctx, 100)
}

func run(ctx context.Context) error {
	options, err := redis.ParseURL(cmp.Or(os.Getenv("REDIS_URL"), "redis://127.0.0.1:6379"))
	if err != nil {
		return fmt.Errorf("REDIS_URL: %w", err)
	}
	rdb := redis.NewClient(options)
	defer rdb.Close()

	q, err := bullgo.NewQueue(rdb, "mail", bullgo.QueueConfig{})
	if err != nil {
		return err
	}
	_, err = q.AddBulk(ctx, []bullgo.NewJob{
		{Name: "welcome", Data: mail{To: "new@example.com"}},
		{Name: "invoice", Data: mail{To: "full@example.com"}},
		{Name: "reminder", Data: mail{To: "later@example.com"}, Options: &bullgo.JobOptions{Delay: time.Hour}},
	})
	if err != nil {
		return err
	}

	w, err := bullgo.NewWorker(q, bullgo.ResultFunc(send), bullgo.WorkerConfig{Name: "go-mailer", MetricsDataPoints: 60})
	if err != nil {
		return err
	}
	log.Print("added 3 jobs; working until interrupted")
	return w.Run(ctx)
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx)
	stop()
	if err != nil {
		log.Fatal(err)
	}
}
