package control

import (
	"cmp"
	"math"
	"net/http"
	"strconv"

	"github.com/nicd/nicd/internal/api"
)

func (s Server) status(r *http.Request) (api.Status, error) {
	status, err := s.Daemon.Status(r.Context())
	charge(r, len(status.Links)/linksPerRequest)
	return status, err
}

func (s Server) serveStatus(w http.ResponseWriter, r *http.Request) {
	limit, err := strconv.ParseUint(cmp.Or(r.URL.Query().Get("worst"), strconv.Itoa(math.MaxInt32)), 10, 31)
	if err != nil {
		reply(w, nil, api.Refusef(api.CodeBadRequest, "worst: want a number of links"))
		return
	}
	status, err := s.status(r)
	reply(w, status.Truncate(int(limit)), err)
}

func (s Server) serveHolds(w http.ResponseWriter, r *http.Request) {
	charge(r, requestsPerRound)
	holds, err := s.Daemon.Holds(r.Context())
	reply(w, holds, err)
}

func (s Server) serveHistory(w http.ResponseWriter, r *http.Request) {
	charge(r, requestsPerRound)
	history, err := s.Daemon.History(r.Context())
	charge(r, len(history.Switches)/switchesPerRequest)
	reply(w, history, err)
}

func (s Server) serveExplanation(w http.ResponseWriter, r *http.Request) {
	explanation, err := s.Daemon.Explain(r.Context(), r.PathValue("peer"))
	charge(r, len(explanation.Links))
	reply(w, explanation, err)
}

func (s Server) serveProfiles(w http.ResponseWriter, r *http.Request) {
	profiles, err := s.Daemon.Profiles(r.Context())
	reply(w, profiles, err)
}

func (s Server) serveCluster(w http.ResponseWriter, r *http.Request) {
	charge(r, requestsPerRound)
	cluster, err := s.Daemon.Cluster(r.Context())
	charge(r, len(cluster.Nodes))
	reply(w, cluster, err)
}

func (s Server) serveOverview(w http.ResponseWriter, r *http.Request) {
	overview, err := s.Daemon.Overview(r.Context())
	charge(r, overview.Links/linksPerRequest)
	overview.Events = s.Feed.latest()
	reply(w, overview, err)
}

func (s Server) serveMetrics(w http.ResponseWriter, r *http.Request) {
	charge(r, requestsPerScrape)
	s.Metrics.ServeHTTP(w, r)
}
