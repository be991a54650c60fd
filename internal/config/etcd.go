package config

import (
	"cmp"
	"net/url"
	"strings"
)

const maxEndpoints = 16

// Etcd says how to reach etcd.
type Etcd struct {
	// Endpoints are URLs that all have the same scheme.
	Endpoints []string
	// Prefix ends in a slash.
	Prefix                    string
	CAFile, CertFile, KeyFile string
	// Entries are the file's nodes. Each node publishes its own entry.
	Entries []NodeEntry
}

// UsesTLS reports whether the endpoints are https.
func (e *Etcd) UsesTLS() bool { return strings.HasPrefix(e.Endpoints[0], "https:") }

// LearnsPeers reports whether the file lists one node only, whose peers are then etcd's members.
func (c *Config) LearnsPeers() bool { return c.Etcd != nil && len(c.Etcd.Entries) == 1 }

type fileEtcd struct {
	Endpoints []string `toml:"endpoints"`
	Prefix    string   `toml:"prefix"`
	CAFile    string   `toml:"ca_file"`
	CertFile  string   `toml:"cert_file"`
	KeyFile   string   `toml:"key_file"`
}

func (c *checker) etcd(typed *fileEtcd, dir string) *Etcd {
	if typed == nil {
		return nil
	}
	if len(typed.Endpoints) == 0 || len(typed.Endpoints) > maxEndpoints {
		c.failf("etcd.endpoints", "want between 1 and %d, found %d", maxEndpoints, len(typed.Endpoints))
		return nil
	}
	e := &Etcd{
		Prefix:   strings.TrimSuffix(cmp.Or(typed.Prefix, "/nicd"), "/") + "/",
		CAFile:   resolvePath(dir, typed.CAFile),
		CertFile: resolvePath(dir, typed.CertFile),
		KeyFile:  resolvePath(dir, typed.KeyFile),
	}
	for _, endpoint := range typed.Endpoints {
		endpoint = c.endpoint(endpoint)
		e.Endpoints = append(e.Endpoints, endpoint)
		if strings.HasPrefix(endpoint, "https:") != e.UsesTLS() {
			c.failf("etcd.endpoints", "some are http and some https")
		}
	}
	switch {
	case (e.CertFile == "") != (e.KeyFile == ""):
		c.failf("etcd", "cert_file and key_file go together")
	case !e.UsesTLS() && e.CAFile+e.CertFile != "":
		c.failf("etcd.endpoints", "they are http, so the certificates would not be used")
	}
	return e
}

func (c *checker) endpoint(typed string) string {
	u, err := url.Parse(strings.TrimSpace(typed))
	if err != nil || !isEndpoint(u) {
		c.failf("etcd.endpoints", `%.80q is not a URL with a port, such as "https://10.0.0.9:2379"`, typed)
		return ""
	}
	return u.Scheme + "://" + u.Host
}

func isEndpoint(u *url.URL) bool {
	isHTTP := u.Scheme == "http" || u.Scheme == "https"
	hasHostAndPort := u.Hostname() != "" && u.Port() != ""
	return isHTTP && hasHostAndPort && u.User == nil && strings.Trim(u.Path, "/") == ""
}
