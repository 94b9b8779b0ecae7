//! Loading libfabric, and asking it for the provider.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{env, mem, ptr};

use tcp_fi::for_check::Info;
use tcp_fi::for_check::host;
use tcp_fi::for_check::sys::*;
use tcp_fi::for_check::{Errno, Result};
use tcp_fi::for_check::{Settings, VARIABLES};
use tcp_fi::for_check::{c_string, read_string};

use super::checked;

type GetInfo = unsafe extern "C" fn(
    u32,
    *const c_char,
    *const c_char,
    u64,
    *const fi_info,
    *mut *mut fi_info,
) -> c_int;
type OpenFabric =
    unsafe extern "C" fn(*mut fi_fabric_attr, *mut *mut fid_fabric, *mut c_void) -> c_int;

pub struct Library {
    version: u32,
    path: PathBuf,
    provider: String,
    getinfo: GetInfo,
    open_fabric: OpenFabric,
}

/// One result of `fi_getinfo`, with the list that owns it.
pub struct Entry {
    info: Info,
    follows_layered: bool,
    raw: *mut fi_info,
    _list: List,
}

impl Entry {
    pub fn info(&self) -> &Info {
        &self.info
    }

    /// Whether a program that takes the first result gets a utility provider instead.
    pub fn follows_layered(&self) -> bool {
        self.follows_layered
    }

    pub(super) fn raw(&self) -> *mut fi_info {
        self.raw
    }
}

struct List(*mut fi_info);

impl Drop for List {
    fn drop(&mut self) {
        // SAFETY: the list is from the host, or null.
        unsafe { (host::get().fi_freeinfo)(self.0) }
    }
}

impl Library {
    /// Must be called before any thread starts.
    pub fn load() -> std::result::Result<Self, String> {
        let provider = Settings::read(|name| {
            env::var("FI_TCP_PROV_NAME")
                .ok()
                .filter(|_| name == "prov_name")
        });
        let provider = provider.0.prov_name;
        if env::var_os("FI_LOG_LEVEL").is_none() {
            // The provider's warnings name causes that no error code can. The core's are noise.
            // SAFETY: there is no other thread yet.
            unsafe {
                env::set_var("FI_LOG_LEVEL", "warn");
                env::set_var("FI_LOG_PROV", &provider);
                env::set_var("FI_LOG_SUBSYS", "^core");
            }
        }
        let library = Path::new("libfabric.so.1");
        let (getinfo, open_fabric) = (
            symbol(library, c"fi_getinfo")?,
            symbol(library, c"fi_fabric")?,
        );
        host::find().ok_or("libfabric.so.1 lacks a function that providers need")?;
        Ok(Self {
            version: host::version(),
            path: file_of(getinfo),
            provider,
            // SAFETY: this is its type in libfabric's headers.
            getinfo: unsafe { mem::transmute::<*mut c_void, GetInfo>(getinfo) },
            // SAFETY: likewise.
            open_fabric: unsafe { mem::transmute::<*mut c_void, OpenFabric>(open_fabric) },
        })
    }

    pub fn version(&self) -> u32 {
        self.version
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The provider's name.
    pub fn provider(&self) -> &str {
        &self.provider
    }

    /// The provider's first unlayered entry: for tagged RDM endpoints if `rdm`, else of any kind.
    pub fn find(
        &self,
        node: Option<&str>,
        port: Option<u16>,
        flags: u64,
        rdm: bool,
    ) -> Result<Entry> {
        let (node, service) = (
            node.map(c_string),
            port.map(|port| c_string(&port.to_string())),
        );
        let pointer = |text: &Option<CString>| text.as_ref().map_or(ptr::null(), |c| c.as_ptr());
        let mut list = List(ptr::null_mut());
        // SAFETY: the hints are the host's own zeroed structures, and the strings outlive the call.
        // Every result has its attributes and a provider name.
        unsafe {
            let hints = List((host::get().fi_dupinfo)(ptr::null()));
            let asked = hints.0.as_mut().ok_or(Errno::NOMEM)?;
            (*asked.fabric_attr).prov_name = libc::strdup(c_string(&self.provider).as_ptr());
            if rdm {
                (asked.caps, (*asked.ep_attr).r#type) = (FI_TAGGED, FI_EP_RDM);
            }
            let (node, service) = (pointer(&node), pointer(&service));
            checked((self.getinfo)(
                self.version,
                node,
                service,
                flags,
                asked,
                &mut list.0,
            ))?;
            let mut raw = list.0;
            while !raw.is_null() {
                let name = read_string((*(*raw).fabric_attr).prov_name);
                if name.is_some_and(|name| !name.contains(';')) {
                    return Ok(Entry {
                        info: host::read_info(raw, self.version)?,
                        follows_layered: raw != list.0,
                        raw,
                        _list: list,
                    });
                }
                raw = (*raw).next;
            }
        }
        Err(Errno::NODATA)
    }

    /// The caller closes it.
    pub(super) fn fabric(&self, entry: &Entry) -> Result<*mut fid_fabric> {
        // SAFETY: the attributes are from `fi_getinfo`.
        unsafe { self.open((*entry.raw).fabric_attr) }
    }

    /// # Safety
    /// `attr` has its two names.
    unsafe fn open(&self, attr: *mut fi_fabric_attr) -> Result<*mut fid_fabric> {
        let mut fabric = ptr::null_mut();
        // SAFETY: the caller's promise.
        checked(unsafe { (self.open_fabric)(attr, &mut fabric, ptr::null_mut()) })?;
        Ok(fabric)
    }

    /// The file whose code serves `entry`.
    pub fn provider_file(&self, entry: &Entry) -> Result<PathBuf> {
        // SAFETY: the fabric has just been opened.
        unsafe { close_and_locate(self.fabric(entry)?) }
    }

    /// The file of a provider that offers no entry.
    pub fn silent_provider_file(&self) -> Result<PathBuf> {
        let name = c_string(&self.provider);
        let mut attr = fi_fabric_attr {
            fabric: ptr::null_mut(),
            name: name.as_ptr().cast_mut(),
            prov_name: name.as_ptr().cast_mut(),
            prov_version: 0,
            api_version: self.version,
        };
        // SAFETY: the names outlive the fabric, which has just been opened.
        unsafe { close_and_locate(self.open(&raw mut attr)?) }
    }

    /// The variables that are set for the provider in `file`, in the environment or in
    /// `libfabric.conf`.
    pub fn variables(&self, file: &Path) -> Vec<(&'static str, String)> {
        let Ok(entry_point) = symbol(file, c"fi_prov_ini") else {
            return Vec::new();
        };
        // SAFETY: called again, it just returns the registered provider.
        let provider = unsafe {
            mem::transmute::<*mut c_void, extern "C" fn() -> *mut fi_provider>(entry_point)()
        };
        // SAFETY: the provider is this project's.
        let given = |name| Some((name, unsafe { host::read_variable(provider, name) }?));
        VARIABLES.iter().filter_map(|v| given(v.name)).collect()
    }
}

/// Loads `file` as libfabric would. The error is the loader's.
pub fn try_provider(file: &Path) -> std::result::Result<(), String> {
    symbol(file, c"fi_prov_ini").map(drop)
}

/// Loads `library` for good, and looks `name` up in it.
fn symbol(library: &Path, name: &CStr) -> std::result::Result<*mut c_void, String> {
    let library = CString::new(library.as_os_str().as_bytes()).map_err(|e| e.to_string())?;
    // SAFETY: the names are C strings, and the library is one that libfabric programs load anyway.
    unsafe {
        let handle = libc::dlopen(library.as_ptr(), libc::RTLD_NOW);
        let address = (!handle.is_null()).then(|| libc::dlsym(handle, name.as_ptr()));
        let address = address.filter(|address| !address.is_null());
        address.ok_or_else(|| read_string(libc::dlerror()).unwrap_or_default())
    }
}

/// Closes a fabric, and returns the file of its provider.
///
/// # Safety
/// `fabric` is open, and is not used again.
unsafe fn close_and_locate(fabric: *mut fid_fabric) -> Result<PathBuf> {
    // SAFETY: the caller's promise.
    unsafe {
        let close = (*(*fabric).fid.ops).close;
        checked(close(fabric.cast()))?;
        Ok(file_of(close as *const c_void))
    }
}

fn file_of(address: *const c_void) -> PathBuf {
    // SAFETY: `Dl_info` holds only pointers, which stay null if the address is unknown.
    let name = unsafe {
        let mut found: libc::Dl_info = mem::zeroed();
        libc::dladdr(address, &mut found);
        PathBuf::from(read_string(found.dli_fname).unwrap_or_default())
    };
    name.canonicalize().unwrap_or(name)
}
