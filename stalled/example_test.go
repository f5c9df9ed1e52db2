package stalled_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/bullgo/runtime/internal/embedded"
	"github.com/bullgo/runtime/stalled"
)

func ExampleChecker() {
	server, err := embedded.Start("") // A program would use its Redis.
	if err != nil {
		log.Fatal(err)
	}
	defer server.Close()
	rdb := redis.NewClient(&redis.Options{Addr: server.Addr()})
	defer rdb.Close()
	ctx, stop := context.WithCancel(context.Background())
	defer stop()

	// What a dead worker leaves: an active job without a lock.
	rdb.HSet(ctx, "bull:mail:7", "name", "welcome")
	rdb.LPush(ctx, "bull:mail:active", "7")

	checker, err := stalled.NewChecker(rdb, "mail", stalled.Config{
		Interval: 50 * time.Millisecond,
		OnStall: func(s stalled.Stall) {
			fmt.Println("job", s.JobID, "has stalled; times so far:", s.Count)
			stop()
		},
	})
	if err != nil {
		log.Fatal(err)
	}
	checker.Run(ctx)
	// Output: job 7 has stalled; times so far: 1
}
