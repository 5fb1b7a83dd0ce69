package scheduler

import (
	"cmp"
	"slices"
)

// Placement says where one server is.
type Placement struct {
	Name, Class, Group string
	// Cost is how much its removal would take. Where the spread allows, the cheapest goes first.
	Cost int
}

// Layout is all the servers of one cluster.
type Layout []Placement

// Emptiest returns the group that gets the class's next server: the one with the fewest of
// the class, then the fewest of any class, then the first by name.
func (l Layout) Emptiest(class string, groups []string) string {
	own, all := l.count(class)
	return slices.MinFunc(groups, func(a, b string) int {
		return cmp.Or(own[a]-own[b], all[a]-all[b], cmp.Compare(a, b))
	})
}

// Surplus returns the server that the class gives up next: one in a group with the most of
// the class, then the cheapest, then in the group with the most of any class, then the last
// by name. The class must have a server.
func (l Layout) Surplus(class string) Placement {
	own, all := l.count(class)
	return slices.MaxFunc(l.Of(class), func(a, b Placement) int {
		return cmp.Or(own[a.Group]-own[b.Group], b.Cost-a.Cost, all[a.Group]-all[b.Group],
			cmp.Compare(a.Group, b.Group), cmp.Compare(a.Name, b.Name))
	})
}

// Skew returns how many more of the class's servers its fullest group has than its emptiest.
func (l Layout) Skew(class string, groups []string) int {
	own, _ := l.count(class)
	bySize := func(a, b string) int { return own[a] - own[b] }
	return own[slices.MaxFunc(groups, bySize)] - own[slices.MinFunc(groups, bySize)]
}

// Of returns the servers of one class.
func (l Layout) Of(class string) Layout {
	return slices.DeleteFunc(slices.Clone(l), func(p Placement) bool { return p.Class != class })
}

// count returns, by group, the number of servers of one class and of all classes.
func (l Layout) count(class string) (own, all map[string]int) {
	own, all = map[string]int{}, map[string]int{}
	for _, p := range l {
		all[p.Group]++
		if p.Class == class {
			own[p.Group]++
		}
	}
	return own, all
}
