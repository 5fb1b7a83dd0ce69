package admin

import "syscall"

// endWithParent keeps a reader of the log from outliving an agent that is killed.
func endWithParent() *syscall.SysProcAttr { return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL} }
