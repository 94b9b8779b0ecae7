// The functions of libc in which a thread may act on `pthread_cancel`, other than `ppoll` and those
// of stdio. Each takes at most six integers or pointers. `build.rs` reads this list too.
cancellation_points! {
    accept accept4 clock_nanosleep close closedir connect creat creat64 epoll_pwait
    epoll_wait eventfd_read eventfd_write fallocate fallocate64 fcntl fcntl64 fdatasync fsync
    getaddrinfo gethostname getifaddrs getnameinfo getrandom if_indextoname if_nametoindex lockf
    msync nanosleep open open64 openat openat64 opendir pause poll posix_fallocate
    posix_fallocate64 pread pread64 pselect pthread_join pwrite pwrite64 read readdir64 readv recv
    recvfrom recvmmsg recvmsg select send sendmmsg sendmsg sendto shm_open sigtimedwait sleep
    usleep waitpid write writev
}
