//! A named file in shared memory that lasts as long as some process has it open.
//!
//! Two locks on the open file description do the bookkeeping, so the kernel undoes it after a
//! crash: every user holds `USERS` shared, and `MUTEX` serialises opening, writing and removal.

use std::fs::{self, File, OpenOptions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::PathBuf;
use std::sync::atomic::AtomicU64;

use super::mapping::{READ_WRITE, map, unmap};
use crate::error::{Errno, Result};

// The bytes of the file that the two locks cover.
const USERS: i64 = 0;
const MUTEX: i64 = 1;
/// The file starts with a counter; the caller's bytes follow.
pub(super) const HEADER: usize = size_of::<AtomicU64>();

#[derive(Debug)]
pub struct SharedFile {
    file: File,
    path: PathBuf,
    /// The address at which the header is mapped.
    header: u64,
    /// The process that opened it.
    owner: u32,
}

/// Excludes other processes until it is dropped, but not threads that use the same [`SharedFile`].
pub struct FileLock<'a>(&'a File);

impl SharedFile {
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
            let locked = FileLock::new(&file)?;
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
            let header = map(0, HEADER as u64, READ_WRITE, Some((&file, 0)))?;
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

    pub(super) fn file(&self) -> &File {
        &self.file
    }

    /// Waits until no other process has the lock.
    pub fn lock(&self) -> Result<FileLock<'_>> {
        FileLock::new(&self.file)
    }

    /// `None` if another process has the lock.
    pub fn try_lock(&self) -> Option<FileLock<'_>> {
        let taken = set_lock(&self.file, libc::F_OFD_SETLK, libc::F_WRLCK, MUTEX);
        taken.ok().map(|_| FileLock(&self.file))
    }

    /// How many bytes follow the counter.
    pub fn size(&self) -> Result<u64> {
        Ok(self.file.metadata()?.len().saturating_sub(HEADER as u64))
    }

    /// Fills `bytes` unless the file ends first, and returns how many it has read.
    pub fn read(&self, offset: u64, bytes: &mut [u8]) -> Result<usize> {
        let mut done = 0;
        while done < bytes.len() {
            let at = offset + (HEADER + done) as u64;
            match self.file.read_at(&mut bytes[done..], at) {
                Ok(0) => break,
                Ok(len) => done += len,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error.into()),
            }
        }
        Ok(done)
    }

    pub fn write(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        Ok(self.file.write_all_at(bytes, HEADER as u64 + offset)?)
    }

    /// Removes the file if nobody else uses it. This must not wait, since it can run under an
    /// engine's lock. Each user releases `USERS` before it looks for others, so the last one finds
    /// none. If `MUTEX` is taken at that point, its holder is opening the file or removing it.
    fn leave(&self) -> io::Result<()> {
        set_lock(&self.file, libc::F_OFD_SETLK, libc::F_UNLCK, USERS)?;
        let other = set_lock(&self.file, libc::F_OFD_GETLK, libc::F_WRLCK, USERS)?;
        if other == libc::F_UNLCK
            && let Some(_locked) = self.try_lock()
            && self.file.metadata()?.nlink() > 0
            && is_sole_user(&self.file)
        {
            let removed = fs::remove_file(&self.path);
            set_lock(&self.file, libc::F_OFD_SETLK, libc::F_UNLCK, USERS)?;
            removed?;
        }
        Ok(())
    }
}

impl Drop for SharedFile {
    fn drop(&mut self) {
        // A forked child shares its parent's locks, and must leave them alone.
        if self.owner == std::process::id() {
            let _ = self.leave();
        }
        unmap(self.header, HEADER as u64);
    }
}

impl<'a> FileLock<'a> {
    fn new(file: &'a File) -> Result<Self> {
        set_lock(file, libc::F_OFD_SETLKW, libc::F_WRLCK, MUTEX)?;
        Ok(Self(file))
    }
}

impl Drop for FileLock<'_> {
    fn drop(&mut self) {
        let _ = set_lock(self.0, libc::F_OFD_SETLK, libc::F_UNLCK, MUTEX);
    }
}

/// Empties the file. The header is written rather than left as a hole, so that a full file system
/// cannot raise SIGBUS through the mapping.
fn reset(file: &File) -> Result<()> {
    file.set_len(0)?;
    Ok(file.write_all_at(&[0; HEADER], 0)?)
}

/// Tries to take `USERS` exclusively, and keeps it if that works.
fn is_sole_user(file: &File) -> bool {
    set_lock(file, libc::F_OFD_SETLK, libc::F_WRLCK, USERS).is_ok()
}

/// Runs a locking command of `fcntl` on one byte. For `F_OFD_GETLK`, the result is the kind of a
/// conflicting lock, or `F_UNLCK`.
fn set_lock(file: &File, command: i32, kind: i32, byte: i64) -> io::Result<i32> {
    let mut lock = libc::flock {
        l_type: kind as i16,
        l_whence: libc::SEEK_SET as i16,
        l_start: byte,
        l_len: 1,
        l_pid: 0,
    };
    // SAFETY: the locking commands stay within the `flock`.
    while unsafe { libc::fcntl(file.as_raw_fd(), command, &raw mut lock) } != 0 {
        let error = io::Error::last_os_error();
        if error.kind() != io::ErrorKind::Interrupted {
            return Err(error);
        }
    }
    Ok(lock.l_type.into())
}
