package bullgo

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/bullgo/runtime/heartbeat"
	"github.com/bullgo/runtime/lock"
	"github.com/bullgo/runtime/lua"
	"github.com/bullgo/runtime/stalled"
)

const (
	// nearLanes is the number of calls in flight that keeps Redis busy while a reply is being worked through. A distant
	// Redis gets more, up to lanes, as each spends longer on the wire.
	nearLanes = 2
	lanes     = 4
	// flushTimeout is the last wait of a shutdown, for Redis to take what the handlers have left.
	flushTimeout = 1500 * time.Millisecond
)

// Worker runs the jobs of one queue. Its methods are safe for concurrent use.
type Worker struct {
	queue   *Queue
	handler Handler
	cfg     WorkerConfig
	hooks   Hooks
	log     *slog.Logger
	// settings is what every exchange tells its script of the worker.
	settings exchangeSettings
	checker  *stalled.Checker
	slots    *slots
	started  atomic.Bool
	health   healthState

	// Set by Run.
	client *lua.Client
	keeper *heartbeat.Keeper
	// lookUps has the values of Run's context, and ends when a shutdown can wait no longer for a marker.
	lookUps context.Context
	// jobsCtx has the same values and never ends: each delivery is cancelled by itself, with its own cause.
	jobsCtx context.Context
}

// NewWorker checks its settings and starts nothing.
func NewWorker(q *Queue, h Handler, cfg WorkerConfig) (*Worker, error) {
	if q == nil || h == nil {
		return nil, errors.New("bullgo: a worker needs a queue and a handler")
	}
	cfg = cfg.withDefaults()
	box, boxErr := newLetterBox(q, cfg)
	if err := errors.Join(cfg.validate(), boxErr); err != nil {
		return nil, fmt.Errorf("bullgo: worker for queue %q: %w", q.Name(), err)
	}

	w := &Worker{queue: q, handler: Wrap(h, cfg.Middleware...), cfg: cfg, slots: newSlots(cfg.Concurrency)}
	w.log = cfg.Logger.With("queue", q.Name())
	w.hooks = JoinHooks(logHooks(w.log), cfg.Hooks)
	w.settings = exchangeSettings{
		Name:          cfg.Name,
		LockMillis:    strconv.FormatInt(cfg.LockDuration.Milliseconds(), 10),
		MetricsPoints: cfg.MetricsDataPoints,
		DataBytes:     q.cfg.Limits.DataBytes,
		LetterBox:     box,
	}
	if l := cfg.Limiter; l != nil {
		w.settings.LimitMax, w.settings.LimitMillis = l.Max, l.Duration.Milliseconds()
	}

	var err error
	w.checker, err = stalled.NewChecker(q.rdb, q.Name(), stalled.Config{
		Prefix:          q.Prefix(),
		Interval:        cfg.StalledInterval,
		MaxStalledCount: cfg.MaxStalledCount,
		OnStall:         w.stalled,
		OnError:         w.hooks.Error,
	})
	if err != nil {
		return nil, fmt.Errorf("bullgo: %w", err)
	}
	return w, nil
}

// Run works until ctx ends, and then shuts down gracefully. It outlasts any fault of Redis, also at the start. Handlers
// see the values of ctx, but not its end. A worker runs once.
//
// A shutdown stops claiming, lets handlers go on for DrainTimeout, cancels the rest with [ErrShutdown], and hands back
// each job whose handler then returns a cancellation error. It spends no attempt and no stall, and takes at most
// DrainTimeout + AbandonAfter + 1.5 s.
//
// Run returns nil after a clean shutdown. Otherwise its error names the jobs that were left active, because a handler
// would not stop or Redis did not answer. Another worker recovers those as stalled.
func (w *Worker) Run(ctx context.Context) error {
	if w.started.Swap(true) {
		return errors.New("bullgo: the worker has already been run")
	}
	w.jobsCtx = context.WithoutCancel(ctx)
	life, end := context.WithCancel(w.jobsCtx)
	lookUps, endLookUps := context.WithCancel(life)
	w.lookUps = lookUps
	// Connections of our own, which handlers cannot exhaust: the lanes, the heartbeat and a spare.
	w.client = w.queue.client.Dedicated(lanes + 2)
	extender := lock.NewExtender(w.client)
	w.keeper = heartbeat.New(heartbeat.Config{
		Interval:     w.cfg.HeartbeatInterval,
		LockDuration: w.cfg.LockDuration,
		Extend:       extender.Extend,
		Check:        extender.Check,
		Renewed:      func(left time.Duration) { w.hooks.Renewed(float64(left) / float64(w.cfg.LockDuration)) },
		Failed:       w.hooks.RenewalFailed,
	})

	w.measureLink(ctx)
	var loops sync.WaitGroup
	loops.Go(func() { w.keeper.Run(life) }) // Locks outlive the drain.
	loops.Go(func() { w.checker.Run(ctx) })
	loops.Go(func() { w.listen(ctx) })
	if ctx.Err() == nil {
		for lane := range lanes {
			loops.Go(func() { w.runLane(life, lane) })
		}
	}

	<-ctx.Done()
	w.drain()
	endLookUps()
	w.slots.await(flushTimeout, (*slots).settled)
	left := w.slots.close()
	end()
	w.client.Close()
	loops.Wait()
	if err := w.slots.giveUp(left); err != nil {
		return fmt.Errorf("bullgo: shut down worker for queue %q: %w", w.queue.Name(), err)
	}
	return nil
}

// drain returns when all jobs have an outcome, or have had their time.
func (w *Worker) drain() {
	w.slots.stopClaiming()
	deadline := time.Now().Add(w.cfg.DrainTimeout)
	if w.slots.await(w.cfg.DrainTimeout, (*slots).noDeliveries) {
		// A claim whose reply is lost must get to its second try, or its jobs would stall.
		w.slots.await(min(time.Until(deadline), w.exchangeTimeout()), (*slots).settled)
		return
	}
	for _, d := range w.slots.running() {
		d.interrupt(ErrShutdown)
	}
	w.slots.await(w.cfg.AbandonAfter, (*slots).allDecided)
}

// stalled does not cancel anything by itself: a stall names no owner, and the job may be ours again by now.
func (w *Worker) stalled(s Stall) {
	w.keeper.Check(s.JobID)
	w.hooks.Stalled(s)
}

// Pause stops this worker from claiming. Jobs that are running go on. To pause all workers, use [Queue.Pause].
func (w *Worker) Pause() { w.slots.setPaused(true) }

// Resume undoes [Worker.Pause].
func (w *Worker) Resume() { w.slots.setPaused(false) }

// SetConcurrency changes the number of jobs run at once. Lowering it interrupts nothing.
func (w *Worker) SetConcurrency(n int) error {
	if n < 1 {
		return fmt.Errorf("bullgo: Concurrency is %d; it must be at least 1", n)
	}
	w.slots.setConcurrency(n)
	return nil
}
