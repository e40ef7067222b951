// Runs gort's tls against Go's crypto/tls, with each as the client and as the
// server. GORT_PEER names the program that peer.cc builds.
package crosscheck

import (
	"bufio"
	"bytes"
	"context"
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// An identity is a key, its certificate, and the chain to present, in PEM.
type identity struct {
	key   crypto.Signer
	cert  *x509.Certificate
	chain string
}

func encode(kind string, der []byte) string {
	return string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}))
}

// issue makes a certificate for localhost. Without a parent it signs itself.
func issue(parent *identity, name string, key crypto.Signer, edits ...func(*x509.Certificate)) *identity {
	if key == nil {
		key = must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	}
	template := &x509.Certificate{
		Subject:               pkix.Name{CommonName: name},
		DNSNames:              []string{"localhost"},
		NotBefore:             time.Now().Add(-time.Hour),
		NotAfter:              time.Now().Add(time.Hour),
		BasicConstraintsValid: true,
	}
	for _, edit := range edits {
		edit(template)
	}
	if parent == nil {
		parent = &identity{key: key, cert: template}
	}
	der := must(x509.CreateCertificate(rand.Reader, template, parent.cert, key.Public(), parent.key))
	made := &identity{key, must(x509.ParseCertificate(der)), encode("CERTIFICATE", der)}
	if parent.cert.Issuer.CommonName != parent.cert.Subject.CommonName {
		made.chain += parent.chain
	}
	return made
}

func authority(c *x509.Certificate) { c.IsCA, c.KeyUsage = true, x509.KeyUsageCertSign }
func expired(c *x509.Certificate)   { c.NotAfter = time.Now().Add(-time.Minute) }
func misnamed(c *x509.Certificate)  { c.DNSNames = []string{"other.test"} }

func (id *identity) pem() string {
	if id == nil {
		return ""
	}
	return id.chain + encode("PRIVATE KEY", must(x509.MarshalPKCS8PrivateKey(id.key)))
}

// A meeting describes one connection, whichever end is gort's.
type meeting struct {
	name           string
	server, client *identity
	mutual         bool   // The server demands a client's certificate.
	offered        string // The client's protocols, with commas.
	served         string // The server's.
	agreed         string
	tune           func(*tls.Config) // Applied to Go's end.
	systemRoots    bool              // gort's client finds the root as the system's.
	cut            bool              // Go's end stops inside a record.

	// Part of the error at each end, in the same words from gort and from Go.
	serverError, clientError string
}

func TestAgainstGo(t *testing.T) {
	root := issue(nil, "root", nil, authority)
	good, user := issue(root, "good", nil), issue(root, "user", nil)
	// It has the root's name, so that a client does not withhold its certificate.
	impostor := issue(nil, "root", nil, authority)
	rsaKey := must(rsa.GenerateKey(rand.Reader, 2048))
	_, edKey, _ := ed25519.GenerateKey(rand.Reader)
	const (
		remote = "remote error: tls: "
		// In TLS 1.3, a client on OpenSSL 3.0 does not encrypt the alert with which it
		// refuses a certificate. Go's server then reports a local error, "bad record MAC".
		refused = " error: tls: "
		unknown = "tls: failed to verify certificate: x509: certificate signed by unknown authority"
		stale   = "tls: failed to verify certificate: x509: certificate has expired or is not yet valid"
	)

	for _, m := range []meeting{
		{name: "ECDSA", server: good},
		{name: "RSA", server: issue(root, "rsa", rsaKey), client: issue(root, "user", rsaKey), mutual: true},
		{name: "Ed25519", server: issue(root, "ed", edKey)},
		{name: "Intermediate", server: issue(issue(root, "middle", nil, authority), "leaf", nil)},
		{name: "SystemRoots", server: good, systemRoots: true},
		{name: "OtherCurve", server: good, tune: func(c *tls.Config) {
			c.CurvePreferences = []tls.CurveID{tls.CurveP384, tls.CurveP256}
		}},
		{name: "ChaCha", server: good, tune: func(c *tls.Config) {
			c.CipherSuites = []uint16{tls.TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256}
		}},
		{name: "ALPN", server: good, offered: "a,b,c", served: "d,c,b", agreed: "c"},
		{name: "ALPNOneSided", server: good, offered: "a"},
		{name: "ALPNDisjoint", server: good, offered: "a", served: "b",
			serverError: "tls: client requested unsupported application protocols",
			clientError: remote + "no application protocol"},
		{name: "Expired", server: issue(root, "old", nil, expired), serverError: refused, clientError: stale},
		{name: "Untrusted", server: issue(impostor, "x", nil), serverError: refused, clientError: unknown},
		{name: "SelfSigned", server: issue(nil, "x", nil), serverError: refused, clientError: unknown},
		{name: "WrongName", server: issue(root, "localhost", nil, misnamed), serverError: refused,
			clientError: "x509: certificate is valid for other.test, not localhost"},
		{name: "Client", server: good, client: user, mutual: true},
		{name: "ClientMissing", server: good, mutual: true,
			serverError: "tls: client didn't provide a certificate", clientError: remote},
		{name: "ClientExpired", server: good, client: issue(root, "old", nil, expired), mutual: true,
			serverError: stale, clientError: remote + "expired certificate"},
		{name: "ClientUntrusted", server: good, client: issue(impostor, "x", nil), mutual: true,
			serverError: unknown, clientError: remote},
		{name: "TLS11", server: good, serverError: "tls: ", clientError: "protocol",
			tune: func(c *tls.Config) { c.MinVersion, c.MaxVersion = tls.VersionTLS10, tls.VersionTLS11 }},
		{name: "CutRecord", server: good, cut: true},
	} {
		for _, version := range []uint16{tls.VersionTLS12, tls.VersionTLS13} {
			for _, role := range []string{"client", "server"} {
				t.Run(fmt.Sprintf("%s/%x/gort_%s", m.name, version, role), func(t *testing.T) {
					m.run(t, root, role, version)
				})
			}
		}
	}
}

func (m meeting) run(t *testing.T, root *identity, role string, version uint16) {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	peer := exec.CommandContext(ctx, os.Getenv("GORT_PEER"), role)
	peer.Stderr = os.Stderr
	output := bufio.NewReader(must(peer.StdoutPipe()))
	start := func(args ...string) {
		peer.Args = append(peer.Args, args...)
		must(0, peer.Start())
	}
	pool := x509.NewCertPool()
	pool.AddCert(root.cert)
	config := &tls.Config{RootCAs: pool, ClientCAs: pool, ServerName: "localhost", MaxVersion: version}
	configure := func(own *identity, protocols string) {
		if own != nil {
			config.Certificates = []tls.Certificate{must(tls.X509KeyPair([]byte(own.pem()), []byte(own.pem())))}
		}
		config.NextProtos = strings.FieldsFunc(protocols, func(r rune) bool { return r == ',' })
		if m.tune != nil {
			m.tune(config)
		}
	}

	var conn *tls.Conn
	own, wantGo, wantGort := m.server, m.serverError, m.clientError
	if role == "client" {
		listener := must(net.Listen("tcp", "127.0.0.1:0"))
		context.AfterFunc(ctx, func() { listener.Close() })
		roots := root.chain
		if m.systemRoots {
			file := filepath.Join(t.TempDir(), "roots.pem")
			must(0, os.WriteFile(file, []byte(roots), 0o600))
			peer.Env, roots = append(os.Environ(), "SSL_CERT_FILE="+file), ""
		}
		start(listener.Addr().String(), m.client.pem(), roots, "localhost", m.offered)
		configure(own, m.served)
		if m.mutual {
			config.ClientAuth = tls.RequireAndVerifyClientCert
		}
		conn = tls.Server(must(listener.Accept()), config)
	} else {
		own, wantGo, wantGort = m.client, m.clientError, m.serverError
		roots := ""
		if m.mutual {
			roots = root.chain
		}
		start("127.0.0.1:0", m.server.pem(), roots, "", m.served)
		configure(own, m.offered)
		conn = tls.Client(must(net.Dial("tcp", strings.TrimSpace(must(output.ReadString('\n'))))), config)
	}
	defer conn.Close()

	goErr := conn.HandshakeContext(ctx)
	switch {
	case goErr != nil:
	case wantGo != "":
		// In TLS 1.3 a client learns only now that its certificate was refused.
		_, goErr = conn.Read(make([]byte, 1))
	case m.cut:
		must(conn.NetConn().Write([]byte{23, 3, 3, 0, 100, 1, 2, 3}))
		must(0, conn.NetConn().(*net.TCPConn).CloseWrite())
		wantGort = "unexpected EOF"
	default:
		goErr = echo(conn)
	}
	lines := strings.Split(string(must(io.ReadAll(output))), "\n")
	must(0, peer.Wait())

	expect := func(who, got, want string) {
		if !strings.Contains(got, want) || (want == "" && got != "") {
			t.Fatalf("%s's error is %q; want %q", who, got, want)
		}
	}
	expect("gort", lines[len(lines)-2], wantGort)
	expect("Go", strings.TrimPrefix(fmt.Sprint(goErr), "<nil>"), wantGo)
	if goErr != nil {
		return
	}
	state := conn.ConnectionState()
	want := fmt.Sprintf("%d %d %s localhost ", version, state.CipherSuite, m.agreed)
	for _, pair := range config.Certificates {
		for _, der := range pair.Certificate {
			want += "/" + must(x509.ParseCertificate(der)).Subject.CommonName
		}
	}
	if lines[0] != want || state.NegotiatedProtocol != m.agreed || state.ServerName != "localhost" {
		t.Errorf("gort agreed on %q, and Go on %q for %q; want %q",
			lines[0], state.NegotiatedProtocol, state.ServerName, want)
	}
}

// echo sends a megabyte while it reads the same back.
func echo(conn *tls.Conn) error {
	sent := make([]byte, 1<<20)
	rand.Read(sent)
	go func() {
		conn.Write(sent)
		conn.CloseWrite()
	}()
	got, err := io.ReadAll(conn)
	if err == nil && !bytes.Equal(got, sent) {
		return fmt.Errorf("got %d wrong bytes", len(got))
	}
	return err
}
