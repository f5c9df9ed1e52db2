// Command outbox signs up users in PostgreSQL. Each sign-up enqueues a welcome job in its own transaction, so there is a
// job for every user and none for a sign-up that was rolled back.
package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"os/signal"
	"sync"
	"syscall"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/redis/go-redis/v9"

	"github.com/bullgo/runtime/bullgo"
	"github.com/bullgo/runtime/idempotency"
	"github.com/bullgo/runtime/idempotency/pgxstore"
)

const queueName = "welcome"

// signUp does not talk to Redis, so it also works while Redis is down.
func signUp(ctx context.Context, pool *pgxpool.Pool, store *idempotency.Store[pgx.Tx], email string) error {
	return pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
		if _, err := store.Enqueue(ctx, tx, queueName, "grant credits", email, &bullgo.JobOptions{Attempts: 3}); err != nil {
			return err
		}
		_, err := tx.Exec(ctx, "INSERT INTO example_users (email) VALUES ($1)", email)
		return err
	})
}

// grantCredits would add twice if it ran twice. The marker sees to it that it does not.
func grantCredits(ctx context.Context, tx pgx.Tx, _ *bullgo.Job, email string) (credits int, err error) {
	err = tx.QueryRow(ctx, "UPDATE example_users SET credits = credits + 10 WHERE email = $1 RETURNING credits", email).Scan(&credits)
	return credits, err
}

func run(ctx context.Context, out io.Writer, redisURL, databaseURL string, emails []string) error {
	pool, err := pgxpool.New(ctx, databaseURL)
	if err != nil {
		return err
	}
	defer pool.Close()
	if _, err := pool.Exec(ctx, "CREATE TABLE IF NOT EXISTS example_users (email text PRIMARY KEY, credits integer DEFAULT 0)"); err != nil {
		return err
	}
	store, err := pgxstore.New(pool, idempotency.Config{})
	if err != nil {
		return err
	}
	if err := store.Migrate(ctx); err != nil {
		return err
	}

	for _, email := range emails {
		if err := signUp(ctx, pool, store, email); err != nil {
			fmt.Fprintf(out, "%s: rolled back: %v\n", email, err)
		} else {
			fmt.Fprintf(out, "%s: signed up\n", email)
		}
	}
	return serve(ctx, out, redisURL, store)
}

// serve runs a relay and a worker until ctx ends. They could as well be in other processes.
func serve(ctx context.Context, out io.Writer, redisURL string, store *idempotency.Store[pgx.Tx]) error {
	options, err := redis.ParseURL(redisURL)
	if err != nil {
		return err
	}
	rdb := redis.NewClient(options)
	defer rdb.Close()
	relay, err := idempotency.NewRelay(store, rdb, idempotency.RelayConfig{})
	if err != nil {
		return err
	}
	queue, err := bullgo.NewQueue(rdb, queueName, bullgo.QueueConfig{})
	if err != nil {
		return err
	}
	worker, err := bullgo.NewWorker(queue, idempotency.Func(store, grantCredits), bullgo.WorkerConfig{Hooks: bullgo.Hooks{
		Finished: func(job *bullgo.Job, r bullgo.Report) { fmt.Fprintf(out, "%s %s: %s\n", job.Name, job.Data, r.Outcome) },
	}})
	if err != nil {
		return err
	}

	var running sync.WaitGroup
	var relayErr error
	running.Go(func() { relayErr = relay.Run(ctx) })
	err = worker.Run(ctx)
	running.Wait()
	return errors.Join(err, relayErr)
}

func main() {
	databaseURL := os.Getenv("DATABASE_URL")
	if databaseURL == "" {
		log.Fatal("usage: DATABASE_URL=postgres://… outbox [EMAIL...]")
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if err := run(ctx, os.Stdout, cmp.Or(os.Getenv("REDIS_URL"), "redis://localhost:6379"), databaseURL, os.Args[1:]); err != nil {
		log.Fatal(err)
	}
}
