package scenario

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/headgate-go/headgate/loadtest/internal/engine"
)

const (
	fileVersion = 1
	maxFile     = 1 << 20
	maxBody     = 64 << 20
)

func readLimited(path string, limit int64) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, limit+1))
	if int64(len(data)) > limit {
		return nil, fmt.Errorf("%s is larger than %d MiB", path, limit>>20)
	}
	return data, err
}

// load reads the scenario file, and reports all its mistakes at once.
func (s *Scenario) load() error {
	data, err := readLimited(s.File, maxFile)
	if err != nil {
		return err
	}
	s.dir = filepath.Dir(s.File)
	defer func() { s.dir = "" }()
	d := &decoder{file: s.File, secrets: &s.Secrets}
	if root := d.parse(data); root != nil {
		d.mapping(s.rootFields(d))(root)
		if line, ok := d.lines["stages"]; ok && s.FirstGiven("rate", "duration", "workers") != "" {
			d.fail(line, "stages take the place of rate, workers and duration: give one or the other")
		}
	}
	return errors.Join(d.mistakes...)
}

// fieldsOf returns the keys for the settings of some groups.
func (s *Scenario) fieldsOf(d *decoder, settings []setting, groups Group) fields {
	f := make(fields)
	for _, set := range settings {
		if set.group&groups != 0 {
			f[set.key()] = d.scalar(func(text string) error {
				s.given[set.name] = true
				return set.set(text)
			})
		}
	}
	return f
}

func (s *Scenario) rootFields(d *decoder) fields {
	of := func(groups Group) fields { return s.fieldsOf(d, s.settings(), groups) }
	sweep := of(Sweeping)
	sweep["rates"] = d.commaList(sweep["rates"])

	root := of(Traffic | Rate | Length)
	root["version"] = d.scalar(func(text string) error {
		if strings.TrimSpace(text) != fmt.Sprint(fileVersion) {
			return fmt.Errorf("this loadtest reads version %d, not %q", fileVersion, text)
		}
		return nil
	})
	root["headers"] = s.headers(d, s.header)
	root["stages"] = d.list(func(node *yaml.Node) { s.readStage(d, node) })
	root["requests"] = d.list(func(node *yaml.Node) { s.readRequest(d, node) })
	root["sweep"] = d.mapping(sweep)
	root["gameday"] = d.mapping(of(GameDay))
	root["thresholds"] = d.mapping(of(Thresholds | Recovery))
	return root
}

func (s *Scenario) headers(d *decoder, header http.Header) reader {
	return func(node *yaml.Node) {
		d.pairs(node, func(name, value *yaml.Node) {
			header.Del(name.Value)
			d.scalar(func(text string) error { return s.addHeader(header, name.Value, text) })(value)
		})
	}
}

func (s *Scenario) readStage(d *decoder, node *yaml.Node) {
	var stage engine.Stage
	seen := d.read(node, fields{
		"rate":     d.scalar(into(&stage.Rate, parseRate)),
		"duration": d.scalar(into(&stage.Duration, durationFrom(time.Millisecond))),
		"ramp":     d.scalar(into(&stage.Ramp, parseBool)),
	})
	if seen != nil && (!seen["rate"] || !seen["duration"]) {
		d.fail(node.Line, "a stage needs both a rate and a duration")
	}
	s.Plan.Stages = append(s.Plan.Stages, stage)
}

func (s *Scenario) readRequest(d *decoder, node *yaml.Node) {
	r := engine.Request{Header: make(http.Header)}
	known := s.fieldsOf(d, s.requestSettings(&r), Request)
	var thresholds *yaml.Node
	maps.Copy(known, fields{
		"name":          d.scalar(into(&r.Name, trimmed)),
		"weight":        d.scalar(into(&r.Weight, parseWeight)),
		"path":          d.scalar(into(&r.Path, parsePath)),
		"headers":       s.headers(d, r.Header),
		"body":          d.body(&r.Body),
		"body-file":     d.scalar(func(name string) error { text, err := s.readFile(name); r.Body = []byte(text); return err }),
		"expect-status": d.commaList(known["expect-status"]),
		"thresholds":    func(node *yaml.Node) { thresholds = node },
	})
	seen := d.read(node, known)
	switch {
	case seen == nil:
	case !seen["path"]:
		d.fail(node.Line, "a request needs a path, such as /v1/accounts or package.Service/Method")
	case seen["body"] && seen["body-file"]:
		d.fail(node.Line, "a request has a body or a body-file, not both")
	case thresholds != nil && r.Name == "":
		d.fail(node.Line, "a request with thresholds needs a name")
	case thresholds != nil:
		d.read(thresholds, s.fieldsOf(d, s.latencySettings(r.Name), Thresholds))
	}
	s.Plan.Requests, s.pathLines = append(s.Plan.Requests, r), append(s.pathLines, d.lines["path"])
}

func parsePath(text string) (string, error) {
	if path, _, _ := strings.Cut(text, "?"); strings.Contains(path, "://") {
		return "", errors.New("it is added to the target, so it cannot be a whole URL")
	}
	return trimmed(text)
}
