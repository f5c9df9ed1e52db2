package embedded

import (
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/alicebob/miniredis/v2/server"
)

// clientList holds the named connections, which is how BullMQ finds a queue's workers.
type clientList struct {
	mu     sync.Mutex
	lastID int
	named  []*namedClient
}

type namedClient struct {
	peer *server.Peer
	id   int
	name string
}

func (l *clientList) setName(peer *server.Peer, name string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	isPeer := func(c *namedClient) bool { return c.peer == peer }
	if i := slices.IndexFunc(l.named, isPeer); i >= 0 {
		l.named[i].name = name
		return
	}
	l.lastID++
	l.named = append(l.named, &namedClient{peer: peer, id: l.lastID, name: name})
	peer.OnDisconnect(func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.named = slices.DeleteFunc(l.named, isPeer)
	})
}

// text is the reply to CLIENT LIST.
func (l *clientList) text() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	var b strings.Builder
	for _, c := range l.named {
		// A connection that closed inside a blocking command is not disconnected until that command wakes.
		if !c.peer.Closed() {
			fmt.Fprintf(&b, "id=%d addr=127.0.0.1:0 name=%s age=0 idle=0 flags=N db=0\n", c.id, c.name)
		}
	}
	return b.String()
}

func (s *Server) client(peer *server.Peer, sub string, args []string) bool {
	switch {
	case sub == "LIST":
		s.commands.Dispatch(peer, []string{"ECHO", s.clients.text()})
		return true
	case sub == "SETNAME" && len(args) == 1:
		s.nameClient(peer, args[0])
	}
	return false
}

// hello refuses RESP3. miniredis would agree to it and still send some replies in their RESP2 shape, which breaks
// BullMQ's QueueEvents. Clients fall back to RESP2.
func (s *Server) hello(peer *server.Peer, args []string) bool {
	if args[0] == "3" {
		peer.WriteError("NOPROTO unsupported protocol version")
		return true
	}
	if n := len(args); n >= 3 && strings.EqualFold(args[n-2], "SETNAME") {
		s.nameClient(peer, args[n-1])
	}
	return false
}

func (s *Server) nameClient(peer *server.Peer, name string) {
	if !strings.ContainsAny(name, " \n") {
		s.clients.setName(peer, name)
	}
}
