package main

import (
	"context"
	"fmt"
	"io"
	"net/http"

	"google.golang.org/grpc"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/wrapperspb"
)

// The paths serve as HTTP routes and as gRPC methods. Unless the workload says
// otherwise, the side one does the same kind of work as the first, on a pool of its own.
const (
	workPath   = "/peers.Service/Work"
	sidePath   = "/peers.Service/Side"
	streamPath = "/peers.Service/Stream"

	eventStream = "text/event-stream"
)

var answer = []byte(`{"approved":true}`)

// service is the work behind each path.
type service struct {
	main, side work
	stream     streamWork
}

func (w workload) service(m *machine) service {
	s := service{main: w.handler(m), side: w.handler(m)}
	s.stream = repeating(s.main)
	if w.side != nil {
		s.side = w.side(m)
	}
	if w.stream != nil {
		s.stream = w.stream(m)
	}
	return s
}

func (s service) http() http.Handler {
	mux := http.NewServeMux()
	for path, do := range map[string]work{workPath: s.main, sidePath: s.side} {
		mux.HandleFunc("POST "+path, func(w http.ResponseWriter, r *http.Request) {
			_, err := io.Copy(io.Discard, r.Body)
			if err != nil || do(r.Context()) != nil {
				w.WriteHeader(http.StatusGatewayTimeout)
				return
			}
			_, _ = w.Write(answer) // the caller may have left
		})
	}
	mux.HandleFunc("POST "+streamPath, func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", eventStream)
		_, err := io.Copy(io.Discard, r.Body)
		if err != nil || s.stream(r.Context(), func() error {
			fmt.Fprintf(w, "data: %s\n\n", answer)
			return http.NewResponseController(w).Flush()
		}) != nil {
			panic(http.ErrAbortHandler) // a stream that is cut short must not look whole
		}
	})
	return mux
}

// grpc is what protoc would generate for messages of one bytes field.
func (s service) grpc() *grpc.ServiceDesc {
	return &grpc.ServiceDesc{
		ServiceName: "peers.Service",
		Methods: []grpc.MethodDesc{
			{MethodName: "Work", Handler: unaryMethod(workPath, s.main)},
			{MethodName: "Side", Handler: unaryMethod(sidePath, s.side)},
		},
		Streams: []grpc.StreamDesc{{StreamName: "Stream", ServerStreams: true, Handler: func(_ any, stream grpc.ServerStream) error {
			if err := stream.RecvMsg(new(wrapperspb.BytesValue)); err != nil {
				return err
			}
			return s.stream(stream.Context(), func() error { return stream.SendMsg(wrapperspb.Bytes(answer)) })
		}}},
	}
}

func unaryMethod(path string, do work) grpc.MethodHandler {
	handler := func(ctx context.Context, _ any) (any, error) {
		if err := do(ctx); err != nil {
			return nil, status.FromContextError(err).Err()
		}
		return wrapperspb.Bytes(answer), nil
	}
	return func(server any, ctx context.Context, decode func(any) error, intercept grpc.UnaryServerInterceptor) (any, error) {
		request := new(wrapperspb.BytesValue)
		if err := decode(request); err != nil {
			return nil, err
		}
		if intercept == nil {
			return handler(ctx, request)
		}
		return intercept(ctx, request, &grpc.UnaryServerInfo{Server: server, FullMethod: path}, handler)
	}
}
