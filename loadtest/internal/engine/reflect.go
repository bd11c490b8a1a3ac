package engine

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/jhump/protoreflect/v2/grpcreflect"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/dynamicpb"
)

// encode turns the call's JSON body into its message.
func (call *grpcCall) encode(server *grpcreflect.Client) error {
	method, err := findMethod(server, call.Path)
	if err != nil {
		return err
	}
	types, message := server.AsResolver().AsTypeResolver(), dynamicpb.NewMessage(method.Input())
	if body := bytes.TrimSpace(bytes.TrimPrefix(call.Body, []byte("\ufeff"))); len(body) > 0 {
		if err := (protojson.UnmarshalOptions{Resolver: types}).Unmarshal(body, message); err != nil {
			return fmt.Errorf("the body is not a %s in JSON: %w", method.Input().FullName(), err)
		}
	}
	if call.ExpectText != "" {
		call.toJSON = func(data []byte) []byte {
			// An answer that cannot be decoded has no text, and is counted as unexpected.
			answer, compact := dynamicpb.NewMessage(method.Output()), new(bytes.Buffer)
			if proto.Unmarshal(data, answer) == nil {
				text, _ := protojson.MarshalOptions{Resolver: types}.Marshal(answer)
				_ = json.Compact(compact, text) // protojson varies its spaces on purpose
			}
			return compact.Bytes()
		}
	}
	call.Stream = method.IsStreamingServer()
	call.Body, err = proto.Marshal(message)
	return err
}

func findMethod(server *grpcreflect.Client, path string) (protoreflect.MethodDescriptor, error) {
	serviceName, methodName, _ := strings.Cut(path[1:], "/")
	name := protoreflect.FullName(serviceName)
	file, err := server.FileContainingSymbol(name)
	var service protoreflect.ServiceDescriptor
	switch {
	case status.Code(err) == codes.Unimplemented:
		return nil, fmt.Errorf("the server offers no gRPC reflection, which is needed to encode a JSON body: %w", err)
	case err == nil:
		service = file.Services().ByName(name.Name())
	case !grpcreflect.IsElementNotFoundError(err):
		return nil, fmt.Errorf("gRPC reflection: %w", err)
	}
	if service == nil {
		known, _ := server.ListServices() // only a hint
		return nil, fmt.Errorf("the server has no service %q; it has %q", name, known)
	}
	methods := service.Methods()
	if method := methods.ByName(protoreflect.Name(methodName)); method != nil {
		return method, nil
	}
	known := make([]protoreflect.Name, methods.Len())
	for i := range known {
		known[i] = methods.Get(i).Name()
	}
	return nil, fmt.Errorf("%s has no method %q; it has %q", name, methodName, known)
}
