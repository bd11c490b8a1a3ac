package grpcmw

import (
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/protobuf/proto"

	"github.com/headgate-go/headgate/outbound"
)

// hedge returns the call's [outbound.Call.Hedge], or nil if it cannot have one.
// A hedge runs beside the first attempt, so it gets its own reply and its own
// places for the header, trailer and peer. Adopting it copies them to the caller's.
func (u *unaryCall) hedge() func(outbound.Attempt) (outbound.Result, func()) {
	reply, ok := u.reply.(proto.Message)
	if !ok {
		return nil
	}
	replyType := reply.ProtoReflect().Type()
	return func(plan outbound.Attempt) (outbound.Result, func()) {
		var header, trailer metadata.MD
		var from peer.Peer
		opts := []grpc.CallOption{grpc.Header(&header), grpc.Trailer(&trailer), grpc.Peer(&from)}
		var copies []func()
		for _, opt := range u.opts {
			switch opt := opt.(type) {
			case grpc.HeaderCallOption:
				copies = append(copies, func() { *opt.HeaderAddr = header })
			case grpc.TrailerCallOption:
				copies = append(copies, func() { *opt.TrailerAddr = trailer })
			case grpc.PeerCallOption:
				copies = append(copies, func() { *opt.PeerAddr = from })
			case grpc.OnFinishCallOption: // the first attempt calls it
			default:
				opts = append(opts, opt)
			}
		}
		own := replyType.New().Interface()
		return u.send(plan, own, opts), func() {
			proto.Reset(reply)
			proto.Merge(reply, own)
			for _, copyOut := range copies {
				copyOut()
			}
		}
	}
}
