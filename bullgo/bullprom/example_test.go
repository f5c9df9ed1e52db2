package bullprom_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/redis/go-redis/v9"

	"github.com/bullgo/runtime/bullgo"
	"github.com/bullgo/runtime/bullgo/bullprom"
	"github.com/bullgo/runtime/internal/embedded"
)

func Example() {
	must := func(err error) {
		if err != nil {
			log.Fatal(err)
		}
	}
	server, err := embedded.Start("") // It stands in for your Redis.
	must(err)
	defer server.Close()
	rdb := redis.NewClient(&redis.Options{Addr: server.Addr()})
	defer rdb.Close()
	q, err := bullgo.NewQueue(rdb, "mail", bullgo.QueueConfig{})
	must(err)

	metrics, registry := bullprom.New(bullprom.Config{Timeout: 8 * time.Second}), prometheus.NewRegistry()
	registry.MustRegister(metrics)

	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	handleOne := bullgo.Func(func(context.Context, *bullgo.Job, struct{}) error {
		stop()
		return nil
	})
	w, err := bullgo.NewWorker(q, handleOne, bullgo.WorkerConfig{Hooks: metrics.Hooks(q)})
	must(err)
	metrics.WatchWorker(q, w)
	metrics.WatchQueue(q)

	mux := http.NewServeMux()
	mux.Handle("/metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	mux.Handle("/", bullgo.HealthHandler(w))

	_, err = q.Add(ctx, "welcome", nil, nil)
	must(err)
	must(w.Run(ctx))

	page := httptest.NewRecorder()
	mux.ServeHTTP(page, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	for line := range strings.Lines(page.Body.String()) {
		if strings.Contains(line, `"completed"`) && strings.HasSuffix(line, " 1\n") {
			fmt.Print(line)
		}
	}
	// Output:
	// bullgo_jobs{queue="mail",state="completed"} 1
	// bullgo_outcomes_total{name="welcome",outcome="completed",queue="mail"} 1
	// bullmq_job_count{queue="mail",state="completed"} 1
}
