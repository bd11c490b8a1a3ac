package grpcmw

import (
	"context"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"

	"github.com/headgate-go/headgate/admission"
	"github.com/headgate-go/headgate/internal/serve"
)

func (g *guard) stream(server any, inner grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
	ctx := inner.Context()
	defer g.reportLoad(ctx)
	// An unknown-service handler, which has no server, gets any name that a caller
	// makes up. Such a method becomes known once the handler has served it.
	catchAll := server == nil && info.IsClientStream && info.IsServerStream
	m := method{name: info.FullMethod, known: !catchAll || knownMethods.lookup(info.FullMethod).known, stream: true}
	if !catchAll {
		knownMethods.add(m)
	}
	s := &admittedStream{ServerStream: inner, clientStreams: info.IsClientStream, reportsLoad: g.load != nil}
	if trailer, err := g.admit(ctx, m, nil, &s.call); err != nil {
		inner.SetTrailer(trailer)
		return err
	}
	s.call.MarkStream()
	outcome := admission.Failed
	defer func() { s.call.End(outcome) }()
	err := handler(server, s)
	if outcome = outcomeOf(err); catchAll && outcome == admission.Succeeded {
		knownMethods.add(m)
	}
	return withoutProof(ctx, err)
}

// admittedStream gives up its slot once the client sets the pace.
type admittedStream struct {
	grpc.ServerStream
	call          serve.Call
	clientStreams bool
	reportsLoad   bool
}

func (s *admittedStream) Context() context.Context { return &s.call }

// SetTrailer leaves out a load report, which a proxy has copied from its backend.
func (s *admittedStream) SetTrailer(md metadata.MD) {
	if s.reportsLoad && md[serve.LoadTrailer] != nil {
		md = md.Copy()
		delete(md, serve.LoadTrailer)
	}
	s.ServerStream.SetTrailer(md)
}

func (s *admittedStream) SendHeader(md metadata.MD) error {
	s.call.Responded()
	return s.ServerStream.SendHeader(md)
}

func (s *admittedStream) SendMsg(m any) error {
	s.call.Responded()
	return s.ServerStream.SendMsg(m)
}

func (s *admittedStream) RecvMsg(m any) error {
	if s.clientStreams {
		s.call.Detach()
	}
	// The one request of a server stream comes before the work that the slot is
	// for. Reading it is like reading a body.
	defer s.call.BeginIO().End()
	return s.ServerStream.RecvMsg(m)
}
