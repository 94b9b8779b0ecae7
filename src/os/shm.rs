//! A named file in shared memory that lasts as long as some process has it open.
//!
//! Two locks on the open file description do the bookkeeping, so the kernel undoes it after a
//! crash: every user holds `USERS` shared, and `MUTEX` serialises opening, access and closing.

use std::fs::{self, File, OpenOptions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::PathBuf;
use std::sync::atomic::AtomicU64;

use crate::error::{Errno, Result};

const USERS: i64 = 0;
const MUTEX: i64 = 1;
/// The file starts with a counter; the caller's bytes follow.
const HEADER: usize = size_of::<AtomicU64>();

#[derive(Debug)]
pub struct Shared {
    file: File,
    path: PathBuf,
    /// The address at which the header is mapped.
    header: usize,
    owner: u32,
}

/// Exclusive access among processes. Threads that share one [`Shared`] must take turns themselves.
pub struct Locked<'a>(&'a File);

impl Shared {
    /// Opens this user's file of that name. Without `create`, a missing one gives `FI_ENOENT`.
    pub fn open(name: &str, create: bool) -> Result<Self> {
        // SAFETY: geteuid has no preconditions.
        let user = unsafe { libc::geteuid() };
        let name = name.replace('%', "%25").replace('/', "%2f");
        let path = PathBuf::from(format!("/dev/shm/fi_tcp.{user}.{name}"));
        let mut options = OpenOptions::new();
        options.read(true).write(true).create(create);
        options.mode(0o600).custom_flags(libc::O_NOFOLLOW);
        loop {
            let file = options.open(&path)?;
            if file.metadata()?.uid() != user {
                return Err(Errno::ACCES);
            }
            let locked = Locked::new(&file)?;
            if file.metadata()?.nlink() == 0 {
                continue; // Its last user closed it while we waited.
            }
            if is_sole_user(&file) {
                // It is new, or left behind by a crash.
                let fresh = if create {
                    reset(&file)
                } else {
                    Err(Errno::NOENT)
                };
                if let Err(error) = fresh {
                    fs::remove_file(&path)?;
                    return Err(error);
                }
            }
            set_lock(&file, libc::F_OFD_SETLK, libc::F_RDLCK, USERS)?;
            drop(locked);
            let header = map_header(&file)?;
            return Ok(Self {
                file,
                path,
                header,
                owner: std::process::id(),
            });
        }
    }

    /// A counter that all users see without a lock. It starts at zero.
    pub fn counter(&self) -> &AtomicU64 {
        // SAFETY: the mapping is page-aligned, backed by the file, and lives as long as `self`.
        unsafe { AtomicU64::from_ptr(self.header as *mut u64) }
    }

    pub fn lock(&self) -> Result<Locked<'_>> {
        Locked::new(&self.file)
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        // A forked child shares its parent's locks, and must leave them alone.
        if self.owner == std::process::id()
            && let Ok(_locked) = self.lock()
        {
            if is_sole_user(&self.file) {
                let _ = fs::remove_file(&self.path);
            }
            let _ = set_lock(&self.file, libc::F_OFD_SETLK, libc::F_UNLCK, USERS);
        }
        // SAFETY: `map_header` made this mapping, and no borrow of it outlives `self`.
        unsafe { libc::munmap(self.header as *mut _, HEADER) };
    }
}

impl<'a> Locked<'a> {
    fn new(file: &'a File) -> Result<Self> {
        set_lock(file, libc::F_OFD_SETLKW, libc::F_WRLCK, MUTEX)?;
        Ok(Self(file))
    }

    pub fn read_all(&self) -> Result<Vec<u8>> {
        let len = (self.0.metadata()?.len() as usize).saturating_sub(HEADER);
        let mut bytes = Vec::new();
        bytes.try_reserve_exact(len)?;
        bytes.resize(len, 0);
        self.0.read_exact_at(&mut bytes, HEADER as u64)?;
        Ok(bytes)
    }

    pub fn write(&self, offset: usize, bytes: &[u8]) -> Result<()> {
        Ok(self.0.write_all_at(bytes, (HEADER + offset) as u64)?)
    }
}

impl Drop for Locked<'_> {
    fn drop(&mut self) {
        let _ = set_lock(self.0, libc::F_OFD_SETLK, libc::F_UNLCK, MUTEX);
    }
}

/// Writing the header, rather than extending the file, keeps a full file system from raising
/// SIGBUS through the mapping.
fn reset(file: &File) -> Result<()> {
    file.set_len(0)?;
    Ok(file.write_all_at(&[0; HEADER], 0)?)
}

fn map_header(file: &File) -> Result<usize> {
    let (access, fd) = (libc::PROT_READ | libc::PROT_WRITE, file.as_raw_fd());
    // SAFETY: a new mapping at an address of the kernel's choice aliases nothing.
    match unsafe {
        libc::mmap(
            std::ptr::null_mut(),
            HEADER,
            access,
            libc::MAP_SHARED,
            fd,
            0,
        )
    } {
        libc::MAP_FAILED => Err(io::Error::last_os_error().into()),
        address => Ok(address as usize),
    }
}

fn is_sole_user(file: &File) -> bool {
    set_lock(file, libc::F_OFD_SETLK, libc::F_WRLCK, USERS).is_ok()
}

fn set_lock(file: &File, command: i32, kind: i32, byte: i64) -> io::Result<()> {
    let lock = libc::flock {
        l_type: kind as i16,
        l_whence: libc::SEEK_SET as i16,
        l_start: byte,
        l_len: 1,
        l_pid: 0,
    };
    // SAFETY: the locking commands only read the `flock`.
    while unsafe { libc::fcntl(file.as_raw_fd(), command, &raw const lock) } != 0 {
        let error = io::Error::last_os_error();
        if error.kind() != io::ErrorKind::Interrupted {
            return Err(error);
        }
    }
    Ok(())
}
