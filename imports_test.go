package headgate_test

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const module = "github.com/headgate-go/headgate/"

// A user compiles only the dependencies of the packages that they import.
func TestLibraryPackagesImportOnlyWhatTheyNeed(t *testing.T) {
	const (
		admission = module + "admission"
	)
	cpu := []string{"github.com/shirou/gopsutil", "github.com/tklauser", "github.com/shoenig/go-m1cpu", "github.com/yusufpapurcu/wmi", "github.com/go-ole", "golang.org/x/sys"}
	grpc := []string{"google.golang.org", "golang.org/x/net", "golang.org/x/text"}
	prometheus := []string{"github.com/prometheus", "github.com/beorn7", "github.com/cespare", "github.com/munnerz", "go.yaml.in", "google.golang.org/protobuf"}
	core := append([]string{admission}, cpu...)
	for name, allowed := range map[string][]string{
		"priority": nil, "deadline": nil, "lifo": nil,
		"shed": cpu, "admission": core, "decision": core, "tlsmw": core, "status": core, "httpmw": core,
		"outbound": nil,
		"settings": append([]string{"golang.org/x/text"}, core...),
		"grpcmw":   append(grpc, core...),
		"metrics":  append(prometheus, core...),
	} {
		listed, err := exec.CommandContext(t.Context(), "go", "list", "-deps", "-f", "{{if not .Standard}}{{.ImportPath}}{{end}}", "./"+name).Output()
		require.NoError(t, err)
		for _, path := range strings.Fields(string(listed)) {
			own, inModule := strings.CutPrefix(path, module)
			ok := inModule && path != admission && !strings.HasPrefix(own, "loadtest") && !strings.HasPrefix(own, "example-ledger")
			for _, prefix := range allowed {
				ok = ok || strings.HasPrefix(path, prefix)
			}
			assert.True(t, ok, "%s imports %s", name, path)
		}
	}
}
