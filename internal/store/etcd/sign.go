package etcd

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/nicd/nicd/internal/cluster/clusterkey"
	"github.com/nicd/nicd/internal/config"
)

const (
	version = 1
	// maxValueSize is far above the size of the most holds that a node may have.
	maxValueSize = 1 << 20
)

// An envelope is a value in etcd. Its MAC covers the key too, so that a record cannot be passed off as another.
type envelope struct {
	Version int             `json:"version"`
	Body    json.RawMessage `json:"body"`
	MAC     []byte          `json:"mac"`
}

type signer struct {
	prefix string
	keys   []clusterkey.Key
}

func mac(secret clusterkey.Key, name string, body []byte) []byte {
	hash := hmac.New(sha256.New, secret[:])
	fmt.Fprintf(hash, "nicd etcd %d\x00%s\x00%s", version, name, body)
	return hash.Sum(nil)
}

// sign returns the key and the signed value for a record with a name such as "members/a".
func (s signer) sign(name string, record any) (key, value string) {
	body, _ := json.Marshal(record) // every record of nicd's can be encoded
	signed, _ := json.Marshal(envelope{version, body, mac(s.keys[0], s.prefix+name, body)})
	return s.prefix + name, string(signed)
}

// verify checks a value's signature against each key, and then decodes the record.
func (s signer) verify(key, value []byte, record any) error {
	var e envelope
	name := strings.TrimPrefix(string(key), s.prefix)
	if len(value) > maxValueSize || json.Unmarshal(value, &e) != nil || e.Version == 0 {
		return fmt.Errorf("%.300q is no record of nicd's", name)
	}
	if e.Version != version {
		return fmt.Errorf("%.300q has version %d, which this nicd does not know", name, e.Version)
	}
	for _, secret := range s.keys {
		if hmac.Equal(e.MAC, mac(secret, string(key), e.Body)) {
			return json.Unmarshal(e.Body, record)
		}
	}
	return fmt.Errorf("%.300q is not signed with this cluster's key", name)
}

// ClusterIDs returns one ID for each key. Two configurations that share an ID are of the same cluster, and so share its
// members.
func ClusterIDs(settings *config.Etcd, keys []clusterkey.Key) (ids []string) {
	for _, secret := range keys {
		ids = append(ids, fmt.Sprintf("%.8x", mac(secret, settings.Prefix, nil)))
	}
	return ids
}
