package bullprom

import (
	"context"
	"maps"
	"sync"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"
)

var sourceUp = newGauge("bullgo_source_up", "Whether this scrape could read a queue, its event groups or an outbox.", "source", "name")

type sourceID struct{ kind, name string }

// source is a set of gauges that a server has to be asked for.
type source struct {
	read func(context.Context) ([]prometheus.Metric, error)
	down atomic.Bool

	mu      sync.Mutex
	pending *reading
}

// reading is one call of a source's read. Its other fields are set when done is closed.
type reading struct {
	done    chan struct{}
	metrics []prometheus.Metric
	err     error
}

// watch replaces any source of the same kind and name, whose series would clash with the new one's.
func (m *Metrics) watch(kind, name string, read func(context.Context) ([]prometheus.Metric, error)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.sources[sourceID{kind, name}] = &source{read: read}
}

func (m *Metrics) collectSources(ch chan<- prometheus.Metric) {
	m.mu.Lock()
	sources := maps.Clone(m.sources)
	m.mu.Unlock()

	ctx, cancel := context.WithTimeout(context.Background(), m.cfg.Timeout)
	defer cancel()
	var wg sync.WaitGroup
	for id, s := range sources {
		wg.Go(func() {
			metrics, err := m.await(ctx, s)
			if wasDown := s.down.Swap(err != nil); err != nil && !wasDown {
				m.cfg.Logger.Warn("metrics are left out until their source answers", "source", id.kind, "name", id.name, "error", err)
			}
			for _, metric := range metrics {
				ch <- metric
			}
			ch <- flag(sourceUp, err == nil, id.kind, id.name)
		})
	}
	wg.Wait()
}

// await does not wait for a read beyond the end of ctx, because go-redis by default does not stop for a context.
// Scrapes share the read that is under way, so a server that hangs costs one goroutine and not one for each scrape.
func (m *Metrics) await(ctx context.Context, s *source) ([]prometheus.Metric, error) {
	s.mu.Lock()
	if s.pending == nil {
		s.pending = &reading{done: make(chan struct{})}
		go m.read(s, s.pending)
	}
	r := s.pending
	s.mu.Unlock()

	select {
	case <-r.done:
		return r.metrics, r.err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (m *Metrics) read(s *source, r *reading) {
	ctx, cancel := context.WithTimeout(context.Background(), m.cfg.Timeout)
	defer cancel()
	r.metrics, r.err = s.read(ctx)
	s.mu.Lock()
	s.pending = nil
	s.mu.Unlock()
	close(r.done)
}
