// Failures shows two ways to act on a failed job exactly once: a dead-letter worker, and an event group.
//
// It charges three orders, of which one is declined, prints what became of them, and exits:
//
//	go run ./examples/failures -redis redis://localhost:6379 -db failures.db
package main

import (
	"context"
	"database/sql"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"os/signal"
	"time"

	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/errgroup"
	_ "modernc.org/sqlite"

	"github.com/bullgo/runtime/bullgo"
	"github.com/bullgo/runtime/idempotency"
)

type order struct {
	Customer string `json:"customer"`
	Cents    int    `json:"cents"`
}

var orders = []order{{"a", 1200}, {"b", 99000}, {"c", 450}}

// charge is the work.
func charge(_ context.Context, _ *bullgo.Job, o order) error {
	if o.Cents > 50000 {
		return errors.New("card declined")
	}
	return nil
}

// cancelOrder handles a dead letter. It is an ordinary handler, with retries and a marker of its own.
func cancelOrder(ctx context.Context, tx *sql.Tx, _ *bullgo.Job, letter bullgo.DeadLetter) (string, error) {
	return "cancelled", record(ctx, tx,
		fmt.Sprintf("dead letter: cancelled %s after %d attempts: %s", letter.Data, letter.AttemptsMade, letter.Reason))
}

// audit handles an event, whichever worker caused it, in Go or Node. The marker makes a redelivery harmless.
func audit(store *idempotency.Store[*sql.Tx]) func(context.Context, bullgo.Event) error {
	return func(ctx context.Context, e bullgo.Event) error {
		return store.Once(ctx, e.Key(), func(ctx context.Context, tx *sql.Tx) error {
			return record(ctx, tx, fmt.Sprintf("event: job %s %s", e.JobID, e.Name))
		})
	}
}

func record(ctx context.Context, tx *sql.Tx, line string) error {
	_, err := tx.ExecContext(ctx, `INSERT INTO ledger (line) VALUES (?)`, line)
	return err
}

// setUp returns the queue of orders, and the three loops that serve it.
func setUp(rdb *redis.Client, store *idempotency.Store[*sql.Tx]) (*bullgo.Queue, []func(context.Context) error, error) {
	cfg := bullgo.QueueConfig{Prefix: "example"}
	q, err := bullgo.NewQueue(rdb, "orders", cfg)
	if err != nil {
		return nil, nil, err
	}
	dead, err := bullgo.NewQueue(rdb, "orders-dead", cfg)
	if err != nil {
		return nil, nil, err
	}
	worker, err := bullgo.NewWorker(q, bullgo.Func(charge), bullgo.WorkerConfig{DeadLetter: dead})
	if err != nil {
		return nil, nil, err
	}
	canceller, err := bullgo.NewWorker(dead, idempotency.Func(store, cancelOrder), bullgo.WorkerConfig{})
	if err != nil {
		return nil, nil, err
	}
	auditor, err := bullgo.NewEventGroup(q, "audit", audit(store), bullgo.EventGroupConfig{Events: []string{"completed", "failed"}})
	if err != nil {
		return nil, nil, err
	}
	return q, []func(context.Context) error{worker.Run, canceller.Run, auditor.Run}, nil
}

// placeOrders adds the orders, and prints the ledger's new lines: an event for each order, and one cancellation.
func placeOrders(ctx context.Context, q *bullgo.Queue, db *sql.DB, out io.Writer) error {
	var last int
	if err := db.QueryRowContext(ctx, `SELECT count(*) FROM ledger`).Scan(&last); err != nil {
		return err
	}
	for _, o := range orders {
		if _, err := q.Add(ctx, "charge", o, &bullgo.JobOptions{Attempts: 2}); err != nil {
			return err
		}
	}
	for end := last + len(orders) + 1; last < end; {
		var line string
		switch err := db.QueryRowContext(ctx, `SELECT line FROM ledger WHERE rowid = ?`, last+1).Scan(&line); {
		case errors.Is(err, sql.ErrNoRows):
			time.Sleep(50 * time.Millisecond)
		case err != nil:
			return err
		default:
			fmt.Fprintln(out, line)
			last++
		}
	}
	return nil
}

func run(ctx context.Context, redisURL, path string, out io.Writer) error {
	options, err := redis.ParseURL(redisURL)
	if err != nil {
		return err
	}
	rdb := redis.NewClient(options)
	defer rdb.Close()
	db, err := sql.Open("sqlite", path+"?_txlock=immediate&_pragma=busy_timeout(10000)&_pragma=journal_mode(WAL)")
	if err != nil {
		return err
	}
	defer db.Close()
	store, err := idempotency.NewSQL(db, idempotency.SQLite, idempotency.Config{})
	if err != nil {
		return err
	}
	if err := store.Migrate(ctx); err != nil {
		return err
	}
	if _, err := db.ExecContext(ctx, `CREATE TABLE IF NOT EXISTS ledger (line TEXT)`); err != nil {
		return err
	}
	q, loops, err := setUp(rdb, store)
	if err != nil {
		return err
	}

	ctx, stop := context.WithCancel(ctx)
	defer stop()
	all, ctx := errgroup.WithContext(ctx)
	for _, loop := range loops {
		all.Go(func() error { return loop(ctx) })
	}
	all.Go(func() error {
		defer stop()
		return placeOrders(ctx, q, db, out)
	})
	return all.Wait()
}

func main() {
	redisURL := flag.String("redis", "redis://localhost:6379", "the Redis server")
	path := flag.String("db", "failures.db", "the SQLite file, which is made if it is missing")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	if err := run(ctx, *redisURL, *path, os.Stdout); err != nil {
		log.Fatal(err)
	}
}
