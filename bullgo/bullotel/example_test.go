package bullotel_test

import (
	"context"
	"fmt"
	"log"

	"github.com/redis/go-redis/v9"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"

	"github.com/bullgo/runtime/bullgo"
	"github.com/bullgo/runtime/bullgo/bullotel"
	"github.com/bullgo/runtime/internal/embedded"
)

func Example() {
	server, err := embedded.Start("") // It stands in for your Redis.
	if err != nil {
		log.Fatal(err)
	}
	defer server.Close()
	rdb := redis.NewClient(&redis.Options{Addr: server.Addr()})
	defer rdb.Close()

	tracing := bullotel.Config{TracerProvider: sdktrace.NewTracerProvider()}
	q, err := bullgo.NewQueue(rdb, "mail", bullgo.QueueConfig{TraceContext: bullotel.TraceContext(tracing)})
	if err != nil {
		log.Fatal(err)
	}

	inRequest, request := tracing.TracerProvider.Tracer("shop").Start(context.Background(), "POST /signup")
	if _, err := q.Add(inRequest, "welcome", nil, nil); err != nil {
		log.Fatal(err)
	}
	request.End()

	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	handler := bullgo.Func(func(ctx context.Context, _ *bullgo.Job, _ struct{}) error {
		fmt.Println("same trace:", trace.SpanContextFromContext(ctx).TraceID() == request.SpanContext().TraceID())
		stop()
		return nil
	})
	w, err := bullgo.NewWorker(q, handler, bullgo.WorkerConfig{Middleware: []bullgo.Middleware{bullotel.Middleware(tracing)}})
	if err != nil {
		log.Fatal(err)
	}
	if err := w.Run(ctx); err != nil {
		log.Fatal(err)
	}
	// Output: same trace: true
}
