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

// protocol is the ALPN name. Later versions can negotiate another protocol by offering another name.
const protocol = "nicd/1"

var errWrongKey = errors.New("it has another cluster key, or another name")

// nodeKey derives a node's key pair from the cluster key and the node's name. So every node knows which key to expect
// of a peer, and there are no certificates to issue, check the dates of, or renew.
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

// configFor returns the TLS configuration, as client or as server, for a connection to the named peer.
func (id identity) configFor(peer string) *tls.Config {
	return &tls.Config{
		MinVersion:             tls.VersionTLS13,
		NextProtos:             []string{protocol},
		Certificates:           []tls.Certificate{id.certificate},
		SessionTicketsDisabled: true,
		// VerifyConnection pins the peer's key, in place of checking a certificate chain.
		ClientAuth:         tls.RequireAnyClientCert,
		InsecureSkipVerify: true,
		VerifyConnection: func(state tls.ConnectionState) error {
			for _, key := range id.keys {
				private, err := nodeKey(key, peer)
				if err == nil && private.Public().(ed25519.PublicKey).Equal(state.PeerCertificates[0].PublicKey) {
					return nil
				}
			}
			return errWrongKey
		},
	}
}
