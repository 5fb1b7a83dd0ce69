package framework

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
)

// Root returns the directory of the checkout.
var Root = sync.OnceValue(func() string {
	out, err := exec.Command("go", "env", "GOMOD").Output()
	if err != nil {
		panic(fmt.Errorf("find the checkout: %w", err))
	}
	return filepath.Dir(strings.TrimSpace(string(out)))
})

// Tool returns the path of etcd, kubectl or a control plane binary, as "make deps" installs them.
func Tool(name string) string { return filepath.Join(Root(), "bin", "kube", "bin", name) }

// Build compiles a main package of the checkout, such as "./cmd/zonewise", into dir.
func Build(ctx context.Context, dir, pkg string) (string, error) {
	binary := filepath.Join(dir, filepath.Base(pkg))
	build := exec.CommandContext(ctx, "go", "build", "-ldflags=-s -w", "-o", binary, pkg)
	build.Dir, build.Env = Root(), append(os.Environ(), "CGO_ENABLED=0")
	if out, err := build.CombinedOutput(); err != nil {
		return "", fmt.Errorf("build %s: %w\n%s", pkg, err, out)
	}
	return binary, nil
}

// Process is a child process that cannot outlive us.
type Process struct {
	*exec.Cmd
	// Log is the file that holds its output.
	Log string
	// Exited is closed when it has ended.
	Exited chan struct{}
}

// StartProcess runs a program with env added to our environment, and appends its output to log.
func StartProcess(log string, env []string, program string, args ...string) (*Process, error) {
	output, err := os.OpenFile(log, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	defer output.Close()
	p := &Process{Cmd: exec.Command(program, args...), Log: log, Exited: make(chan struct{})}
	p.Stdout, p.Stderr, p.Env = output, output, append(os.Environ(), env...)
	p.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	if err := p.Start(); err != nil {
		return nil, err
	}
	go func() {
		_ = p.Wait() // callers read ProcessState
		close(p.Exited)
	}()
	return p, nil
}

// Kill ends the process and its children at once.
func (p *Process) Kill() {
	_ = syscall.Kill(-p.Process.Pid, syscall.SIGKILL) // fails only when all have ended
	<-p.Exited
}

// Output returns what the process has printed.
func (p *Process) Output() string {
	out, _ := os.ReadFile(p.Log)
	return string(out)
}

// FreeAddresses returns loopback addresses on which nothing listens. Their ports lie below those
// that the kernel hands to connections, one of which could take a port before its server starts.
func FreeAddresses(n int) ([]string, error) {
	var addresses []string
	for len(addresses) < n {
		listener, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", 20000+rand.N(12000)))
		if errors.Is(err, syscall.EADDRINUSE) {
			continue
		}
		if err != nil {
			return nil, err
		}
		defer listener.Close()
		addresses = append(addresses, listener.Addr().String())
	}
	return addresses, nil
}
