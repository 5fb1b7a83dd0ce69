package reach

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"syscall"
)

// From linux/sock_diag.h, linux/inet_diag.h and net/tcp_states.h.
const (
	sockDiagByFamily = 20
	reqBytecode      = 1
	opJump           = 1
	opSourceEquals   = 11
	stateEstablished = 1
	stateSynSent     = 2
	timerRetransmit  = 1

	// Offsets in struct inet_diag_msg, and its size.
	atState, atTimer, atRetransmits = 1, 2, 3
	atRemotePort, atRemoteAddress   = 6, 24
	atExpires                       = 52
	messageSize                     = 72
)

// A SYN's timer starts at 1,000 ms, so with this much left it has gone unanswered for 150.
const lateSynMillis = 850

type op struct {
	Code, Yes uint8
	No        uint16
}

// dumpRequest is a struct inet_diag_req_v2 with a filter.
type dumpRequest struct {
	Header           syscall.NlMsghdr
	Family, Protocol uint8
	_                [2]byte
	States           uint32
	_                [48]byte
	Attribute        syscall.RtAttr
	Filter           [3]op
}

// Stalled returns the remote addresses of this network namespace's TCP connections, of one IP
// family, whose packets go unacknowledged. varnishd tells of these only when a timeout ends, up
// to a minute later. The kernel skips the connections that came in on listenPort, which may be many.
func Stalled(ipv6 bool, listenPort uint16) ([]netip.AddrPort, error) {
	fd, err := syscall.Socket(syscall.AF_NETLINK, syscall.SOCK_DGRAM|syscall.SOCK_CLOEXEC, syscall.NETLINK_INET_DIAG)
	if err != nil {
		return nil, fmt.Errorf("open a sock_diag socket: %w", err)
	}
	defer syscall.Close(fd)

	request := dumpRequest{
		Family: syscall.AF_INET, Protocol: syscall.IPPROTO_TCP, States: 1<<stateEstablished | 1<<stateSynSent,
		// A jump to the filter's end accepts a socket, and one past it rejects it.
		Filter: [3]op{{opSourceEquals, 8, 12}, {No: listenPort}, {opJump, 4, 8}},
	}
	addressSize := 4
	if ipv6 {
		request.Family, addressSize = syscall.AF_INET6, 16
	}
	request.Header = syscall.NlMsghdr{Len: uint32(binary.Size(request)), Type: sockDiagByFamily, Flags: syscall.NLM_F_REQUEST | syscall.NLM_F_DUMP}
	request.Attribute = syscall.RtAttr{Len: uint16(syscall.SizeofRtAttr + binary.Size(request.Filter)), Type: reqBytecode}
	packet, err := binary.Append(nil, binary.NativeEndian, request)
	if err == nil {
		err = syscall.Sendto(fd, packet, 0, &syscall.SockaddrNetlink{Family: syscall.AF_NETLINK})
	}
	if err != nil {
		return nil, fmt.Errorf("ask for the TCP sockets: %w", err)
	}

	var stalled []netip.AddrPort
	err = receive(fd, func(socket []byte) {
		lateSyn := socket[atState] == stateSynSent && binary.NativeEndian.Uint32(socket[atExpires:]) < lateSynMillis
		if socket[atTimer] == timerRetransmit && (socket[atRetransmits] > 0 || lateSyn) {
			ip, _ := netip.AddrFromSlice(socket[atRemoteAddress:][:addressSize])
			stalled = append(stalled, netip.AddrPortFrom(ip, binary.BigEndian.Uint16(socket[atRemotePort:])))
		}
	})
	if err != nil {
		return nil, fmt.Errorf("list the TCP sockets: %w", err)
	}
	return stalled, nil
}

// receive calls visit with each struct inet_diag_msg of a dump.
func receive(fd int, visit func([]byte)) error {
	buffer := make([]byte, 8<<10) // the kernel fits its packets to any buffer of this size or more
	for {
		n, err := syscall.Read(fd, buffer)
		if err != nil {
			return err
		}
		messages, err := syscall.ParseNetlinkMessage(buffer[:n])
		if err != nil {
			return err
		}
		for _, m := range messages {
			switch last := m.Header.Type == syscall.NLMSG_DONE || m.Header.Type == syscall.NLMSG_ERROR; {
			case last && len(m.Data) >= 4 && binary.NativeEndian.Uint32(m.Data) != 0:
				return syscall.Errno(-int32(binary.NativeEndian.Uint32(m.Data)))
			case last:
				return nil
			case len(m.Data) < messageSize:
				return errors.New("the kernel's reply is too short")
			}
			visit(m.Data)
		}
	}
}
