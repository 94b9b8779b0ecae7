//! Writing to the application's stderr, whatever has become of it.

use std::ffi::CStr;
use std::mem;
use std::ptr::null_mut;

use libc::STDERR_FILENO;

use super::process::cancel;

/// How long a full pipe gets to drain. A program whose stderr nobody reads must not hang on it.
const PATIENCE_MS: i32 = 200;

/// Prints `libfabric tcp: HOST[PID]: message` in one write, so that the lines of ranks do not mix.
pub fn print(message: &str) {
    let (host, pid) = (host_name(), std::process::id());
    let message = message.replace(char::is_control, " ");
    let line = format!("libfabric tcp: {host}[{pid}]: {message}\n");
    cancel::put_off(|| {
        if is_stderr() && has_room() {
            write_without_sigpipe(line.as_bytes());
        }
    });
}

fn host_name() -> String {
    let mut name = [0u8; 256];
    // SAFETY: the call stays within the length, which leaves the last NUL in place.
    unsafe { libc::gethostname(name.as_mut_ptr().cast(), name.len() - 1) };
    let name = CStr::from_bytes_until_nul(&name).unwrap_or_default();
    name.to_string_lossy().into()
}

/// Once stderr is closed, one of our sockets may take its number. Those are all close-on-exec,
/// which a descriptor that was inherited or came from `dup2` is not.
fn is_stderr() -> bool {
    // SAFETY: the command takes no argument.
    unsafe { libc::fcntl(STDERR_FILENO, libc::F_GETFD) == 0 }
}

fn has_room() -> bool {
    let mut entry = libc::pollfd {
        fd: STDERR_FILENO,
        events: libc::POLLOUT,
        revents: 0,
    };
    // SAFETY: there is one entry.
    unsafe { libc::poll(&raw mut entry, 1, PATIENCE_MS) != 0 }
}

fn write_without_sigpipe(bytes: &[u8]) {
    // SAFETY: all zeros is an empty set and a timeout of zero. The write stays within `bytes`.
    unsafe {
        let [mut pipe, mut before, mut pending]: [libc::sigset_t; 3] = mem::zeroed();
        libc::sigaddset(&mut pipe, libc::SIGPIPE);
        libc::pthread_sigmask(libc::SIG_BLOCK, &pipe, &mut before);
        libc::sigpending(&mut pending);
        let written = libc::write(STDERR_FILENO, bytes.as_ptr().cast(), bytes.len());
        // A signal that was pending already is the application's.
        if written != bytes.len() as isize && libc::sigismember(&pending, libc::SIGPIPE) == 0 {
            libc::sigtimedwait(&pipe, null_mut(), &mem::zeroed());
        }
        libc::pthread_sigmask(libc::SIG_SETMASK, &before, null_mut());
    }
}
