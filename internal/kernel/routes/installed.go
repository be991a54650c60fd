package routes

import (
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"github.com/nicd/nicd/internal/cluster"
	"github.com/nicd/nicd/internal/kernel/rtnl"
	"github.com/nicd/nicd/linkstate"
)

// installed is nicd's part of the kernel.
type installed struct {
	routes   map[routeKey]route
	rules    map[int]ruleList
	kept     []netip.Addr
	version1 version1
}

func familyOf(key routeKey) int { return rtnl.Family(key.destination.Addr()) }

func (s socket) readInstalled() (installed, error) {
	routes, routesErr := s.listOwnRoutes()
	kept, keptErr := listKeptAddresses()
	found := installed{routes: routes, rules: map[int]ruleList{}, kept: kept}
	err := errors.Join(routesErr, keptErr)
	for _, family := range families {
		list, rulesErr := listRules(family)
		found.rules[family] = list
		err = errors.Join(err, rulesErr)
	}
	found.version1 = splitVersion1(&found)
	return found, err
}

// Detours counts the links that only a route of nicd's keeps on a backup.
func Detours(hasCarrier func(ifindex int) bool) (int, error) {
	s, err := openSocket()
	if err != nil {
		return 0, err
	}
	defer s.Close()
	found, err := s.readInstalled()
	return found.version1.detours(hasCarrier), err
}

// DescribeRules returns the rules that nicd would add while every port works, much as "ip rule" shows them.
func DescribeRules(view *cluster.View, ports []linkstate.Port, tableBase int) (lines []string, _ error) {
	p := plan{view: view, tableBase: tableBase, ports: ports}
	for _, family := range families {
		list, err := listRules(family)
		if err != nil {
			return nil, err
		}
		for _, r := range p.rules(family, list.mainPriority) {
			lines = append(lines, r.String())
		}
	}
	return lines, nil
}

// RemoveAll removes every rule, route, address and neighbour of nicd's. It knows them by their tags.
func RemoveAll() error {
	s, err := openSocket()
	if err != nil {
		return err
	}
	defer s.Close()
	found, err := s.readInstalled()
	if err != nil {
		return err
	}
	err = errors.Join(s.removeRules(found.version1.rules), s.syncSubstitutes(nil))
	for _, list := range found.rules {
		err = errors.Join(err, s.removeRules(list.own))
	}
	for _, key := range slices.AppendSeq(slices.Collect(maps.Keys(found.routes)), maps.Keys(found.version1.routes)) {
		err = errors.Join(err, s.removeRoute(key))
	}
	for _, address := range found.kept {
		err = errors.Join(err, s.dropAddress(address))
	}
	return errors.Join(err, s.removePlaceholders(func(neighbourKey, neighbour) bool { return true }))
}

// CheckTables refuses if a rule of the host's uses one of nicd's tables.
func CheckTables(base int) error {
	for _, family := range families {
		list, err := listRules(family)
		if err != nil {
			return err
		}
		if at := slices.IndexFunc(list.tables, func(t int) bool { return t >= base && t < base+tableCount }); at >= 0 {
			return fmt.Errorf("network.table_base: nicd needs tables %d to %d, but another rule uses table %d",
				base, base+tableCount-1, list.tables[at])
		}
	}
	return nil
}
