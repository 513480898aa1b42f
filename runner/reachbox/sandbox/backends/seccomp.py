"""The system calls that a container may make. One list serves both backends.

A call that is forbidden on purpose fails with EPERM. Any other that is not listed fails with ENOSYS, as on a kernel
without it, which is the one error on which libraries fall back to an older call.
"""

EPERM, ENOSYS = 1, 38

_FILES = """
access chdir chmod chown close close_range copy_file_range creat dup dup2 dup3 faccessat faccessat2 fadvise64 fallocate
fchdir fchmod fchmodat fchmodat2 fchown fchownat fcntl fdatasync fgetxattr flistxattr flock fremovexattr fsetxattr fstat
fstatfs fsync ftruncate futimesat getcwd getdents getdents64 getxattr inotify_add_watch inotify_init inotify_init1
inotify_rm_watch ioctl lchown lgetxattr link linkat listxattr llistxattr lremovexattr lseek lsetxattr lstat memfd_create
mkdir mkdirat mknod mknodat newfstatat open openat openat2 pipe pipe2 pread64 preadv preadv2 pwrite64 pwritev pwritev2
read readahead readlink readlinkat readv removexattr rename renameat renameat2 rmdir sendfile setxattr splice stat
statfs statx symlink symlinkat sync_file_range syncfs tee truncate umask unlink unlinkat utime utimensat utimes write
writev
"""
_MEMORY = """
brk get_mempolicy madvise membarrier mlock mlock2 mlockall mmap mprotect mremap msync munlock munlockall munmap
"""
_PROCESSES = """
arch_prctl capget capset execve execveat exit exit_group fork futex futex_waitv get_robust_list getcpu getegid geteuid
getgid getgroups getpgid getpgrp getpid getppid getpriority getrandom getresgid getresuid getrlimit getrusage getsid
gettid getuid ioprio_get pidfd_open prctl prlimit64 restart_syscall rseq sched_get_priority_max sched_get_priority_min
sched_getaffinity sched_getattr sched_getparam sched_getscheduler sched_rr_get_interval sched_setaffinity sched_setparam
sched_setscheduler sched_yield set_robust_list set_tid_address setfsgid setfsuid setgid setgroups setpgid setpriority
setregid setresgid setresuid setreuid setrlimit setsid setuid sysinfo times uname vfork wait4 waitid
"""
_SIGNALS_AND_TIME = """
alarm clock_getres clock_gettime clock_nanosleep getitimer gettimeofday kill nanosleep pause pidfd_send_signal
rt_sigaction rt_sigpending rt_sigprocmask rt_sigqueueinfo rt_sigreturn rt_sigsuspend rt_sigtimedwait rt_tgsigqueueinfo
setitimer sigaltstack signalfd signalfd4 tgkill time timer_create timer_delete timer_getoverrun timer_gettime
timer_settime timerfd_create timerfd_gettime timerfd_settime tkill
"""
_WAITING = """
epoll_create epoll_create1 epoll_ctl epoll_pwait epoll_pwait2 epoll_wait eventfd eventfd2 poll ppoll pselect6 select
"""
_SOCKETS_AND_IPC = """
accept accept4 bind connect getpeername getsockname getsockopt listen msgctl msgget msgrcv msgsnd recvfrom recvmmsg
recvmsg semctl semget semop semtimedop sendmmsg sendmsg sendto setsockopt shmat shmctl shmdt shmget shutdown
"""
ALLOWED = tuple(f"{_FILES}{_MEMORY}{_PROCESSES}{_SIGNALS_AND_TIME}{_WAITING}{_SOCKETS_AND_IPC}".split())

# Namespaces, mounts, keyrings, the kernel's most fragile parts, ways into a process's memory, file handles, modules,
# and whatever sets the clock or steers the machine. clone3 is not here: it keeps its flags in memory, where a filter
# cannot look, and ENOSYS makes the C library use clone instead.
FORBIDDEN = tuple(
    """
    unshare setns chroot pivot_root mount umount2 open_tree move_mount mount_setattr fsopen fsconfig fsmount fspick
    add_key keyctl request_key bpf perf_event_open userfaultfd io_uring_setup io_uring_enter io_uring_register
    ptrace process_vm_readv process_vm_writev process_madvise pidfd_getfd kcmp personality open_by_handle_at
    init_module finit_module delete_module kexec_load kexec_file_load reboot swapon swapoff acct quotactl syslog
    settimeofday clock_settime sethostname setdomainname iopl ioperm vhangup fanotify_init
    """.split()  # noqa: SIM905
)

_NAMESPACE_FLAGS = (0x20000, 0x2000000, 0x4000000, 0x8000000, 0x10000000, 0x20000000, 0x40000000)
_UNIX, _INET, _INET6, _NETLINK, _NETLINK_ROUTE = 1, 2, 10, 16, 0
_INT = 0xFFFFFFFF

SyscallRule = tuple[str, tuple[tuple[int, int, int], ...]]  # a call, when every (argument, mask, value) matches

CONDITIONAL: tuple[SyscallRule, ...] = (
    ("clone", ((0, sum(_NAMESPACE_FLAGS), 0),)),
    # No other family: vsock, for one, crosses network namespaces.
    *(("socket", ((0, _INT, family),)) for family in (_UNIX, _INET, _INET6)),
    ("socket", ((0, _INT, _NETLINK), (2, _INT, _NETLINK_ROUTE))),
    ("socketpair", ((0, _INT, _UNIX),)),
)
# The other uses of those calls. These only choose the error: without them, such a use would fail with ENOSYS.
REFUSED: tuple[SyscallRule, ...] = (
    *(("clone", ((0, flag, flag),)) for flag in _NAMESPACE_FLAGS),
    *(("socket", ((0, _INT, family),)) for family in range(16) if family not in (_UNIX, _INET, _INET6)),
    *(("socket", ((0, _NETLINK | 1 << bit, _NETLINK | 1 << bit),)) for bit in range(4)),  # the families 17 to 31
    ("socket", ((0, 32, 32),)),
    *(("socket", ((0, _INT, _NETLINK), (2, 1 << bit, 1 << bit))) for bit in range(5)),
    *(("socketpair", ((0, 1 << bit, 1 << bit),)) for bit in range(1, 6)),
)


def docker_profile(*, chooses_default_error: bool, also_allowed: tuple[str, ...] = ()) -> dict[str, object]:
    """An engine that cannot choose the default error is told to ask a tracer. With none, the kernel gives ENOSYS.

    A run can get no tracer and no listener to answer in its place, since it may call neither ptrace nor seccomp.
    """
    allow, forbid = {"action": "SCMP_ACT_ALLOW"}, {"action": "SCMP_ACT_ERRNO", "errnoRet": EPERM}
    conditional = [
        {
            "names": [name],
            **action,
            "args": [
                {"index": index, "value": mask, "valueTwo": value, "op": "SCMP_CMP_MASKED_EQ"}
                for index, mask, value in conditions
            ],
        }
        for action, rules in ((allow, CONDITIONAL), (forbid, REFUSED))
        for name, conditions in rules
        if name not in also_allowed
    ]
    forbidden = [name for name in FORBIDDEN if name not in also_allowed]
    rules = [{"names": ALLOWED + also_allowed, **allow}, {"names": forbidden, **forbid}, *conditional]
    if chooses_default_error:
        return {"defaultAction": "SCMP_ACT_ERRNO", "defaultErrnoRet": ENOSYS, "syscalls": rules}
    rules.append({"names": ["seccomp", "clone3"], "action": "SCMP_ACT_ERRNO", "errnoRet": ENOSYS})
    return {"defaultAction": "SCMP_ACT_TRACE", "syscalls": rules}
