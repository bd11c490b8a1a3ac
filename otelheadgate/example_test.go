package otelheadgate_test

import (
	"log"
	"net/http"

	"go.opentelemetry.io/contrib/instrumentation/google.golang.org/grpc/otelgrpc"
	"go.opentelemetry.io/contrib/instrumentation/net/http/otelhttp"
	"go.opentelemetry.io/otel"
	"google.golang.org/grpc"

	"github.com/headgate-go/headgate/admission"
	"github.com/headgate-go/headgate/grpcmw"
	"github.com/headgate-go/headgate/httpmw"
	"github.com/headgate-go/headgate/otelheadgate"
	"github.com/headgate-go/headgate/outbound"
)

func Example() {
	ctrl, err := admission.New(admission.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer ctrl.Close()
	stock, err := outbound.New(outbound.Config{Name: "stock", Internal: true, OnCall: otelheadgate.OnCall})
	if err != nil {
		log.Fatal(err)
	}
	telemetry, err := otelheadgate.New(otel.GetMeterProvider(), ctrl, stock)
	if err != nil {
		log.Fatal(err)
	}
	defer telemetry.Close()

	// Over HTTP, tracing goes outside Headgate on both sides.
	guard := httpmw.New(ctrl, httpmw.Config{OnDecision: telemetry.OnDecision})
	_ = &http.Server{Handler: otelhttp.NewHandler(guard(http.NewServeMux()), "shop")}
	_ = &http.Client{Transport: otelhttp.NewTransport(httpmw.NewTransport(stock, nil))}

	// Over gRPC, the order of the options does not matter.
	_ = grpc.NewServer(append(grpcmw.ServerOptions(ctrl, grpcmw.Config{OnDecision: telemetry.OnDecision}),
		grpc.StatsHandler(otelgrpc.NewServerHandler()))...)
	_ = append(grpcmw.DialOptions(stock), grpc.WithStatsHandler(otelheadgate.ClientHandler(otelgrpc.NewClientHandler())))
	// Output:
}
