// Command worker is the process that the soak kills. Each job inserts a row into the table effects, and its result
// names that row. The job's name says what else happens.
//
// It logs to standard error, and writes a word to standard output for each event that the soak counts.
package main

import (
	"context"
	"database/sql"
	"errors"
	"flag"
	"fmt"
	"log"
	"os/signal"
	"syscall"
	"time"

	_ "github.com/jackc/pgx/v5/stdlib"
	"github.com/redis/go-redis/v9"

	"github.com/bullgo/runtime/bullgo"
	"github.com/bullgo/runtime/idempotency"
)

const concurrency = 12

var (
	redisAddr = flag.String("redis", "", "host:port of Redis")
	postgres  = flag.String("postgres", "", "URL of PostgreSQL")
	queue     = flag.String("queue", "", "name of the queue")
	lock      = flag.Duration("lock", 0, "lock duration")
	markers   = flag.Bool("markers", true, "use idempotency markers")
)

func main() {
	flag.Parse()
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	db, err := sql.Open("pgx", *postgres)
	if err != nil {
		return err
	}
	defer db.Close()
	db.SetMaxIdleConns(concurrency)
	handler, err := newHandler(db)
	if err != nil {
		return err
	}
	rdb := redis.NewClient(&redis.Options{Addr: *redisAddr})
	defer rdb.Close()
	q, err := bullgo.NewQueue(rdb, *queue, bullgo.QueueConfig{})
	if err != nil {
		return err
	}
	w, err := bullgo.NewWorker(q, handler, bullgo.WorkerConfig{
		Concurrency: concurrency, LockDuration: *lock, StalledInterval: *lock / 2, DrainTimeout: *lock / 10,
		Hooks: bullgo.Hooks{
			LockLost: func(*bullgo.Job, error) { fmt.Println("lock-lost") },
			Finished: func(_ *bullgo.Job, report bullgo.Report) {
				if report.Duplicate {
					fmt.Println("duplicate")
				}
			},
		},
	})
	if err != nil {
		return err
	}
	return w.Run(ctx)
}

func newHandler(db *sql.DB) (bullgo.Handler, error) {
	if !*markers {
		return withoutMarkers(db), nil
	}
	store, err := idempotency.NewSQL(db, idempotency.Postgres, idempotency.Config{IdleTimeout: *lock})
	if err != nil {
		return nil, err
	}
	var mux bullgo.Mux
	for _, name := range []string{"plain", "flaky", "doomed", "panics", "slow-commit", "refused-commit"} {
		mux.Handle(name, idempotency.Func(store, work))
	}
	mux.Handle("long", idempotency.Staged(store, outlastTheLock, work))
	return &mux, nil
}

// work inserts the effect before anything can go wrong, so that only a rollback takes it away.
func work(ctx context.Context, tx *sql.Tx, job *bullgo.Job, millis int) (string, error) {
	var id int64
	err := tx.QueryRowContext(ctx, "INSERT INTO effects (job, name) VALUES ($1, $2) RETURNING id", job.ID, job.Name).Scan(&id)
	if err != nil {
		return "", err
	}
	time.Sleep(time.Duration(millis) * time.Millisecond)
	switch {
	case job.Name == "doomed", job.Name == "flaky" && job.AttemptsMade == 0:
		return "", errors.New("planned failure")
	case job.Name == "panics":
		panic("planned failure")
	}
	return fmt.Sprintf("effect %d of %s.", id, job.ID), nil
}

func outlastTheLock(ctx context.Context, _ *bullgo.Job, millis int) (int, error) {
	select {
	case <-time.After(*lock * 5 / 4):
		return millis, nil
	case <-ctx.Done():
		return 0, context.Cause(ctx)
	}
}

// withoutMarkers still commits before it acknowledges, but does the work again at each delivery.
func withoutMarkers(db *sql.DB) bullgo.Handler {
	return bullgo.ResultFunc(func(ctx context.Context, job *bullgo.Job, millis int) (string, error) {
		tx, err := db.BeginTx(ctx, nil)
		if err != nil {
			return "", err
		}
		defer func() { _ = tx.Rollback() }() // It fails after a commit.
		result, err := work(ctx, tx, job, millis)
		if err != nil {
			return "", err
		}
		return result, tx.Commit()
	})
}
