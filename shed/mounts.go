package shed

import (
	"io/fs"
	"path"
	"slices"
	"strings"
)

// findCPULevels returns the process's CPU cgroup and then its visible ancestors,
// given /proc/self/cgroup and /proc/self/mountinfo.
func findCPULevels(membership, mountinfo string) []level {
	levels := findLevels(membership, mountinfo, "cpu")
	group, v1 := findGroup(membership, "cpu")
	// A cpuacct hierarchy laid out differently counts other processes.
	var counters []string
	if counted, _ := findGroup(membership, "cpuacct"); v1 && counted == group {
		counters = findDirs(mountinfo, "cpuacct", group)
	}
	for depth, l := range levels {
		if l.v2 {
			levels[depth].usage = usageFile{path: path.Join(l.dir, "cpu.stat"), v2: true}
		} else if depth < len(counters) {
			levels[depth].usage = usageFile{path: path.Join(counters[depth], "cpuacct.usage")}
		}
	}
	return levels
}

func findMemoryLevels(membership, mountinfo string) []level {
	return findLevels(membership, mountinfo, "memory")
}

func findLevels(membership, mountinfo, controller string) (levels []level) {
	// On a hybrid host a controller belongs to v1 if a v1 line names it.
	group, v1 := findGroup(membership, controller)
	if !v1 {
		controller = ""
		group, _ = findGroup(membership, controller)
	}
	for _, dir := range findDirs(mountinfo, controller, group) {
		levels = append(levels, level{dir: dir, v2: !v1})
	}
	return levels
}

// findGroup returns the process's path in a v1 controller's hierarchy, or in
// the v2 hierarchy if controller is empty.
func findGroup(membership, controller string) (string, bool) {
	for line := range strings.Lines(membership) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		if len(fields) == 3 && listed(fields[1], controller) {
			return fields[2], true
		}
	}
	return "", false
}

var unescapeMount = strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`)

// findDirs returns the directories of a group and its ancestors, innermost
// first and without the leading slash, under the mount that shows the most.
func findDirs(mountinfo, controller, group string) []string {
	var best []string
	for line := range strings.Lines(mountinfo) {
		// "id parent device root point options... - type source options"
		head, tail, _ := strings.Cut(line, " - ")
		mount, system := strings.Fields(head), strings.Fields(tail)
		if len(mount) < 5 || len(system) < 2 {
			continue
		}
		holds := system[0] == "cgroup2"
		if controller != "" {
			holds = system[0] == "cgroup" && listed(system[len(system)-1], controller)
		}
		if !holds {
			continue
		}
		dirs := ancestry(unescapeMount.Replace(mount[3]), unescapeMount.Replace(mount[4]), group)
		if len(dirs) >= len(best) {
			best = dirs
		}
	}
	return best
}

// ancestry is findDirs for one mount, which shows the hierarchy from root down
// at point. It returns nothing if the group lies outside the mount, as one
// beyond the process's cgroup namespace does.
func ancestry(root, point, group string) []string {
	below, inside := strings.CutPrefix(strings.TrimSuffix(group, "/")+"/", strings.TrimSuffix(root, "/")+"/")
	below, point = path.Clean(below), path.Clean(strings.TrimPrefix(point, "/"))
	if group == "" || !inside || !fs.ValidPath(below) || !fs.ValidPath(point) {
		return nil
	}
	var dirs []string
	for ; below != "."; below = path.Dir(below) {
		dirs = append(dirs, path.Join(point, below))
	}
	return append(dirs, point)
}

func listed(list, word string) bool { return slices.Contains(strings.Split(list, ","), word) }
