package grpcmw

import (
	"sync"
	"sync/atomic"
)

// knownMethods holds the methods that this process is known to serve. grpc-go
// tells a tap neither whether a method exists nor whether it streams, and a
// scanner's made-up names must not use up the controller's routes. It belongs to
// the package because the tap and the interceptors can be built apart.
var knownMethods methodTable

// maxMethodBytes bounds the table, since an unknown-service handler may accept
// any name.
const maxMethodBytes = 256 << 10

type methodTable struct {
	streams sync.Map // from a method's name to whether it streams
	bytes   atomic.Int64
}

// method is what is known of a call's method.
type method struct {
	name          string
	known, stream bool
}

func (t *methodTable) lookup(name string) method {
	stream, known := t.streams.Load(name)
	return method{name: name, known: known, stream: stream == true}
}

func (t *methodTable) add(m method) {
	size := int64(len(m.name))
	if t.lookup(m.name).known || t.bytes.Load()+size > maxMethodBytes {
		return
	}
	if _, had := t.streams.LoadOrStore(m.name, m.stream); !had {
		t.bytes.Add(size)
	}
}
