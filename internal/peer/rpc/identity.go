package rpc

import (
	"crypto/ed25519"
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"

	"github.com/nicd/nicd/internal/cluster/clusterkey"
)

// protocol is the ALPN name, which is how later versions will agree on another.
const protocol = "nicd/1"

var errWrongKey = errors.New("it has another cluster key, or another name")

// Every node's key pair follows from the cluster key and its name. So each knows what
// key to expect of another, and there are no certificates to issue, check the dates of, or renew.
func nodeKey(key clusterkey.Key, node string) (ed25519.PrivateKey, error) {
	seed, err := hkdf.Key(sha256.New, key[:], nil, "nicd tls 1 "+node, ed25519.SeedSize)
	if err != nil {
		return nil, err
	}
	return ed25519.NewKeyFromSeed(seed), nil
}

type identity struct {
	keys        []clusterkey.Key
	certificate tls.Certificate
}

func newIdentity(self string, keys []clusterkey.Key) (identity, error) {
	private, err := nodeKey(keys[0], self)
	if err != nil {
		return identity{}, err
	}
	template := &x509.Certificate{Subject: pkix.Name{CommonName: self}}
	der, err := x509.CreateCertificate(rand.Reader, template, template, private.Public(), private)
	return identity{keys, tls.Certificate{Certificate: [][]byte{der}, PrivateKey: private}}, err
}

// configFor serves either end of a connection that must have the named node at the other.
func (id identity) configFor(peer string) *tls.Config {
	return &tls.Config{
		MinVersion:             tls.VersionTLS13,
		NextProtos:             []string{protocol},
		Certificates:           []tls.Certificate{id.certificate},
		SessionTicketsDisabled: true,
		// The key is pinned below, in place of a chain.
		ClientAuth:         tls.RequireAnyClientCert,
		InsecureSkipVerify: true,
		VerifyConnection: func(state tls.ConnectionState) error {
			for _, key := range id.keys {
				if private, err := nodeKey(key, peer); err == nil && private.Public().(ed25519.PublicKey).Equal(state.PeerCertificates[0].PublicKey) {
					return nil
				}
			}
			return errWrongKey
		},
	}
}
