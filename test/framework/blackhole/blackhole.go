// Package blackhole gives a server on loopback a power cut, with no need for root.
package blackhole

import (
	"errors"
	"net"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// Listener is a TCP listener whose sockets can be made to drop every packet.
type Listener struct {
	net.Listener

	mu      sync.Mutex
	sockets []syscall.Conn
}

// Listen listens on host:port.
func Listen(address string) (*Listener, error) {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, err
	}
	return &Listener{Listener: listener, sockets: []syscall.Conn{listener.(*net.TCPListener)}}, nil
}

// Accept returns the next connection.
func (l *Listener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err == nil {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.sockets = append(l.sockets, conn.(*net.TCPConn))
	}
	return conn, err
}

// Silence drops all that arrives for the open connections, and for new ones, or ends that.
func (l *Listener) Silence(silent bool) error {
	keep := unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: 1 << 30} // so many bytes of each packet
	if silent {
		keep.K = 0
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	var errs []error
	for _, socket := range l.sockets {
		raw, err := socket.SyscallConn()
		if err != nil {
			return err
		}
		_ = raw.Control(func(fd uintptr) { // it fails if the socket is closed
			errs = append(errs, unix.SetsockoptSockFprog(int(fd), unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, &unix.SockFprog{Len: 1, Filter: &keep}))
		})
	}
	return errors.Join(errs...)
}
