// Times one row of benchmarks/tls/run. It mirrors ../measure.cc.
package main

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"net"
	"os"
	"strconv"
	"sync"
	"sync/atomic"
	"time"
)

const clients = 8

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func serve(listener net.Listener, request int) {
	for {
		conn := must(listener.Accept())
		go func() {
			defer conn.Close()
			buffer := make([]byte, request)
			for {
				if _, err := io.ReadFull(conn, buffer); err != nil {
					return
				}
				must(conn.Write(buffer[:1]))
			}
		}()
	}
}

func main() {
	row, span := os.Args[1], time.Duration(must(strconv.Atoi(os.Args[2])))*time.Millisecond
	root := x509.NewCertPool()
	root.AppendCertsFromPEM(must(os.ReadFile(os.Args[3])))
	config := &tls.Config{
		Certificates:     []tls.Certificate{must(tls.LoadX509KeyPair(os.Args[4], os.Args[4]))},
		RootCAs:          root,
		ServerName:       "localhost",
		ClientCAs:        root,
		CurvePreferences: []tls.CurveID{tls.X25519},
		// gort resumes no session, and so sends no ticket.
		SessionTicketsDisabled: true,
	}
	if row == "mutual" {
		config.ClientAuth = tls.RequireAndVerifyClientCert
	}
	reconnects := row == "handshake" || row == "mutual"
	request := make([]byte, 1)
	if !reconnects {
		request = make([]byte, must(strconv.Atoi(row)))
	}
	listener := must(tls.Listen("tcp", "127.0.0.1:0", config))
	go serve(listener, len(request))

	address := listener.Addr().String()
	conns := make([]*tls.Conn, clients)
	for i := range conns {
		conns[i] = must(tls.Dial("tcp", address, config))
	}

	var operations atomic.Int64
	start := time.Now()
	var wg sync.WaitGroup
	for _, conn := range conns {
		wg.Go(func() {
			for reply := make([]byte, 1); time.Since(start) < span; operations.Add(1) {
				must(conn.Write(request))
				must(conn.Read(reply))
				if reconnects {
					must(0, conn.Close())
					conn = must(tls.Dial("tcp", address, config))
				}
			}
		})
	}
	wg.Wait()
	fmt.Println(time.Since(start).Nanoseconds() / operations.Load())
}
