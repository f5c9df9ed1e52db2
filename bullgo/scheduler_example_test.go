package bullgo_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/bullgo/runtime/bullgo"
	"github.com/bullgo/runtime/internal/embedded"
)

func ExampleQueue_UpsertScheduler() {
	server, err := embedded.Start("") // stands in for Redis
	if err != nil {
		log.Fatal(err)
	}
	defer server.Close()
	rdb := redis.NewClient(&redis.Options{Addr: server.Addr()})
	defer rdb.Close()
	q, err := bullgo.NewQueue(rdb, "reports", bullgo.QueueConfig{})
	if err != nil {
		log.Fatal(err)
	}
	ctx := context.Background()

	// The second schedule takes the place of the first.
	for _, schedule := range []bullgo.Schedule{
		{Every: time.Hour},
		{Pattern: "0 9 * * mon-fri", TZ: "Europe/Paris", StartDate: time.Date(2038, 1, 2, 0, 0, 0, 0, time.UTC)},
	} {
		if _, err := q.UpsertScheduler(ctx, "digest", schedule, bullgo.JobTemplate{Data: "sales"}); err != nil {
			log.Fatal(err)
		}
	}
	for s, err := range q.Schedulers(ctx) {
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(s.ID, string(s.Data), s.Next.UTC().Format(time.RFC1123))
	}
	fmt.Println(q.RemoveScheduler(ctx, "digest"))
	// Output:
	// digest "sales" Mon, 04 Jan 2038 08:00:00 UTC
	// true <nil>
}
