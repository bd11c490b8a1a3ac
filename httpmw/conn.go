package httpmw

import (
	"context"
	"net"

	"github.com/headgate-go/headgate/internal/serve"
)

// ConnContext is for [http.Server.ConnContext]. It lets the middleware ask the
// kernel how long a request lay unread in its socket, and take that off the
// request's timeout: after a pause, requests whose callers gave up long ago
// would otherwise look fresh. It also shows which callers have hung up.
//
// The kernel is asked only while the controller is strained. ConnContext does
// nothing outside Linux, or on connections other than TCP and TLS over TCP.
func ConnContext(ctx context.Context, conn net.Conn) context.Context {
	if socket := serve.NewSocket(conn); socket != nil {
		return context.WithValue(ctx, socketKey{}, socket)
	}
	return ctx
}

type socketKey struct{}

func inspectSocket(ctx context.Context) serve.SocketState {
	socket, _ := ctx.Value(socketKey{}).(*serve.Socket)
	return socket.State()
}
