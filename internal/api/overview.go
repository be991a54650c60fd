package api

import (
	"net/netip"
	"slices"
	"time"
)

// An Overview is the body of GET /v1/overview: what "nicd top" shows, with one severity for each port and peer.
type Overview struct {
	Time    time.Time `json:"time"`
	Summary string    `json:"summary"`
	Links   int       `json:"links"`
	Peers   []string  `json:"peers"`
	Rows    []Row     `json:"ports"`
	// Faults are the worst links that are not protected. Events are the latest events, without their moves.
	Faults []Link  `json:"faults"`
	Events []Event `json:"events"`
}

// A Row is one port of an Overview.
type Row struct {
	Port
	// Severities has, for each peer, the severity of the port's worst link to that peer, or NoLink.
	Severities    []Severity `json:"standings"`
	SentBytes     uint64     `json:"sent_bytes"`
	ReceivedBytes uint64     `json:"received_bytes"`
}

// Overview returns the status as a grid. The caller adds the traffic and the events.
func (s Status) Overview(now time.Time) Overview {
	const faultsShown = 32
	o := Overview{
		Time:    now,
		Summary: s.Summary(),
		Links:   len(s.Links),
		Peers:   []string{},
		Faults:  s.faults(faultsShown),
	}
	columns, rows := map[string]int{}, map[netip.Addr][]Severity{}
	for i, peer := range s.Peers {
		o.Peers = append(o.Peers, peer.Name)
		columns[peer.Name] = i
	}
	for _, port := range s.Ports {
		rows[port.Address] = slices.Repeat([]Severity{NoLink}, len(s.Peers))
		o.Rows = append(o.Rows, Row{Port: port, Severities: rows[port.Address]})
	}
	for _, link := range s.Links {
		cell := &rows[link.Local][columns[link.Peer]]
		*cell = min(*cell, link.Severity())
	}
	return o
}

func (s Status) faults(limit int) []Link {
	return slices.DeleteFunc(s.WorstLinks(limit), func(l Link) bool { return l.Severity() == Protected })
}
