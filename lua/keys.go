package lua

import (
	"errors"
	"fmt"
	"strings"
)

// Keys names the Redis keys of one queue.
type Keys struct {
	prefix, queue, base string
}

// NewKeys checks a queue's prefix and name. An empty prefix means BullMQ's default, "bull".
func NewKeys(prefix, queue string) (Keys, error) {
	if queue == "" {
		return Keys{}, errors.New("queue name is empty")
	}
	if strings.Contains(queue, ":") {
		return Keys{}, fmt.Errorf("queue name %q contains ':'; put that part in Prefix", queue)
	}
	if prefix == "" {
		prefix = "bull"
	}
	return Keys{prefix: prefix, queue: queue, base: prefix + ":" + queue + ":"}, nil
}

// Prefix returns the queue's prefix.
func (k Keys) Prefix() string { return k.prefix }

// Queue returns the queue's name.
func (k Keys) Queue() string { return k.queue }

// Key returns "<prefix>:<queue>:<name>". A job's hash is Key(id).
func (k Keys) Key(name string) string { return k.base + name }

// HashTag returns the part of the keys that Redis Cluster hashes, or "" if they have no tag and so share no slot.
func (k Keys) HashTag() string {
	_, rest, _ := strings.Cut(k.base, "{")
	tag, _, closed := strings.Cut(rest, "}")
	if !closed {
		return ""
	}
	return tag
}

func (k Keys) errNoHashTag() error {
	return fmt.Errorf("queue %q has no hash tag, which Redis Cluster needs: use the prefix %q or the name %q, in Node too",
		k.queue, "{"+k.prefix+"}", "{"+k.queue+"}")
}
