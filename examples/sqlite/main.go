// Command sqlite is a worker that records the orders of a Node producer in SQLite, once each.
package main

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log"
	"os"
	"os/signal"
	"syscall"

	"github.com/redis/go-redis/v9"
	_ "modernc.org/sqlite"

	"github.com/bullgo/runtime/bullgo"
	"github.com/bullgo/runtime/idempotency"
)

type order struct {
	Item     string `json:"item"`
	Quantity int    `json:"quantity"`
}

type confirmation struct {
	Number int64 `json:"number"`
}

// record writes in tx, which also holds the job's marker. So a second delivery never gets here.
func record(ctx context.Context, tx *sql.Tx, _ *bullgo.Job, o order) (c confirmation, err error) {
	if o.Quantity < 1 {
		return c, bullgo.Unrecoverable(errors.New("the quantity must be at least 1"))
	}
	err = tx.QueryRowContext(ctx, "INSERT INTO orders (item, quantity) VALUES (?, ?) RETURNING number", o.Item, o.Quantity).Scan(&c.Number)
	return c, err
}

func run(ctx context.Context, redisURL, path string) error {
	db, err := sql.Open("sqlite", "file:"+path+"?_pragma=busy_timeout(10000)&_pragma=journal_mode(WAL)&_txlock=immediate")
	if err != nil {
		return err
	}
	defer db.Close()
	if _, err := db.ExecContext(ctx, "CREATE TABLE IF NOT EXISTS orders (number INTEGER PRIMARY KEY, item TEXT, quantity INTEGER)"); err != nil {
		return fmt.Errorf("create the table in %s: %w", path, err)
	}
	store, err := idempotency.NewSQL(db, idempotency.SQLite, idempotency.Config{})
	if err != nil {
		return err
	}
	if err := store.Migrate(ctx); err != nil {
		return err
	}

	options, err := redis.ParseURL(redisURL)
	if err != nil {
		return err
	}
	rdb := redis.NewClient(options)
	defer rdb.Close()
	queue, err := bullgo.NewQueue(rdb, "orders", bullgo.QueueConfig{})
	if err != nil {
		return err
	}
	worker, err := bullgo.NewWorker(queue, idempotency.Func(store, record), bullgo.WorkerConfig{Concurrency: 4})
	if err != nil {
		return err
	}
	return worker.Run(ctx)
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if err := run(ctx, cmp.Or(os.Getenv("REDIS_URL"), "redis://localhost:6379"), "orders.db"); err != nil {
		log.Fatal(err)
	}
}
