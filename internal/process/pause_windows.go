package process

import "golang.org/x/sys/windows"

var ntdll = windows.NewLazySystemDLL("ntdll.dll")

// Pause freezes a process, as a long garbage collection or a migrating VM would.
func Pause(pid int) error { return callOnProcess("NtSuspendProcess", pid) }

// Resume undoes Pause.
func Resume(pid int) error { return callOnProcess("NtResumeProcess", pid) }

func callOnProcess(function string, pid int) error {
	handle, err := windows.OpenProcess(windows.PROCESS_SUSPEND_RESUME, false, uint32(pid))
	if err != nil {
		return err
	}
	defer windows.CloseHandle(handle)
	if status, _, _ := ntdll.NewProc(function).Call(uintptr(handle)); status != 0 {
		return windows.NTStatus(status)
	}
	return nil
}
