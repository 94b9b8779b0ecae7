//! What went wrong, and what to do about it.

use std::fmt::Display;
use std::net::SocketAddr;
use std::path::{self, Path, PathBuf};
use std::{env, fs, io};

use tcp_fi::for_check::Errno;
use tcp_fi::for_check::sys::FI_VERSION;

use crate::fabric::{self, Library};

pub struct Failure {
    pub cause: String,
    pub remedy: String,
    /// The keys differ.
    pub is_denial: bool,
}

pub fn failure(cause: impl Display, remedy: impl Display) -> Failure {
    Failure {
        cause: cause.to_string(),
        remedy: remedy.to_string(),
        is_denial: false,
    }
}

pub trait Explain<T> {
    /// Gives an error its context and remedy.
    fn explain(self, what: &str) -> Result<T, Failure>;
}

impl<T> Explain<T> for Result<T, Errno> {
    fn explain(self, what: &str) -> Result<T, Failure> {
        self.map_err(|error| Failure {
            is_denial: error == Errno::ACCES,
            ..failure(format_args!("{what}: {error}"), remedy_for(error))
        })
    }
}

impl<T> Explain<T> for io::Result<T> {
    fn explain(self, what: &str) -> Result<T, Failure> {
        self.map_err(|error| failure(format_args!("{what}: {error}"), remedy_for(errno(&error))))
    }
}

/// An error without a number is one of a connection.
pub fn errno(error: &io::Error) -> Errno {
    match error.kind() {
        io::ErrorKind::TimedOut => Errno::TIMEDOUT,
        _ => error.raw_os_error().map_or(Errno::CONNRESET, Errno),
    }
}

fn remedy_for(error: Errno) -> &'static str {
    match error {
        Errno::ACCES => {
            "give both nodes the same key in FI_TCP_AUTH_KEY_FILE, or neither, and the same FI_TCP_ENCRYPT; \
             listen only on a port that this user may bind"
        }
        Errno::ADDRINUSE => "choose another port with --port",
        Errno::ADDRNOTAVAIL => {
            "name an address of this node, bring the interface up, \
             or widen FI_TCP_PORT_LOW_RANGE and FI_TCP_PORT_HIGH_RANGE"
        }
        Errno::TIMEDOUT | Errno::CONNRESET | Errno::CONNREFUSED => {
            "make sure that the other side is a running fi_tcp_check and read its report, \
             that no firewall or MTU mismatch drops packets, or raise --timeout"
        }
        _ => "run again with FI_LOG_LEVEL=info to see the provider's log",
    }
}

pub fn no_libfabric(error: String) -> Failure {
    failure(
        error,
        "install libfabric, or add its directory to LD_LIBRARY_PATH",
    )
}

pub fn refused_settings(warnings: &[String]) -> Failure {
    failure(
        warnings.join(". "),
        "correct or remove each such setting, in the environment or in libfabric.conf",
    )
}

pub fn bad_key_file(path: &Path, error: &io::Error) -> Failure {
    failure(
        format_args!("FI_TCP_AUTH_KEY_FILE={}: {error}", path.display()),
        "name a file that holds the key and that this user can read, or unset the variable",
    )
}

pub fn unknown_host(host: &str) -> Failure {
    failure(
        format_args!("cannot find an address for {host}"),
        "give a host name or an IP address alone; the port goes in --port",
    )
}

pub fn unreachable(address: SocketAddr, error: impl Display) -> Failure {
    let port = address.port();
    failure(
        format_args!("cannot reach {address}: {error}"),
        format_args!(
            "run `fi_tcp_check --listen --port {port}` there, and check routes and firewalls"
        ),
    )
}

pub fn no_provider(library: &Library) -> Failure {
    let name = library.provider();
    let filter = env::var("FI_PROVIDER").unwrap_or_default();
    let mut listed = filter.trim_start_matches('^').split([',', ';']);
    if !filter.is_empty() && listed.any(|p| p.eq_ignore_ascii_case(name)) == filter.starts_with('^')
    {
        return failure(
            format_args!("FI_PROVIDER={filter} excludes {name}"),
            format_args!("export FI_PROVIDER={name}"),
        );
    }
    wrong_provider(library, &format!("no provider named {name} answers"))
}

/// The C provider has answered from `file`, which is libfabric itself or a plug-in.
pub fn c_provider(library: &Library, file: &Path) -> Failure {
    let symptom = "the C provider is in charge";
    let Some(dir) = file.parent().filter(|_| file != library.path()) else {
        return wrong_provider(library, symptom);
    };
    let is_ours = |other: &PathBuf| other.canonicalize().is_ok_and(|other| other != file);
    let (files, dirs) = provider_path();
    let listed = dirs.iter().flat_map(|dir| libraries_in(dir));
    let ours = (files.into_iter().chain(listed))
        .chain(beside_this_program())
        .find(is_ours)
        .and_then(|ours| path::absolute(ours).ok());
    if let Some(failure) = ours.as_ref().and_then(|ours| unloadable(ours, symptom)) {
        return failure;
    }
    // Only Intel builds the mlx provider.
    let is_intel = dir.join("libmlx-fi.so").exists();
    let cause = if is_intel {
        "Intel's libfabric loads its own C tcp first, \
         since it reads only the first directory of FI_PROVIDER_PATH that has providers"
    } else {
        "libfabric has taken it from a plug-in that has the same name as this provider"
    };
    let Some(ours) = ours else {
        let remedy = "install the provider under a prefix of its own, and run its fi_tcp_check";
        return failure(format_args!("{symptom}: {cause}"), remedy);
    };
    // A preferred file leaves the other providers of that directory in reach.
    let mut remedy = if knows_preferred_files(library) {
        let (dir, ours) = (dir.display(), ours.display());
        format!("export FI_PROVIDER_PATH={dir}:+{ours}")
    } else {
        format!("{}:{}", use_directory_of(&ours), dir.display())
    };
    if is_intel {
        // Left to itself, Intel MPI may choose sockets.
        remedy += " FI_PROVIDER=tcp  # after Intel's vars.sh or conda's activation";
    }
    failure(format_args!("{symptom}: {cause}"), remedy)
}

/// Retraces libfabric's search for the library, which fails without a word.
fn wrong_provider(library: &Library, symptom: &str) -> Failure {
    let because = |cause: String, remedy: String| failure(format!("{symptom}: {cause}"), remedy);
    let (mut found, mut dirs) = provider_path();
    if let Some(file) = found.first().filter(|_| !knows_preferred_files(library)) {
        let cause = "libfabric before 1.21 ignores + in FI_PROVIDER_PATH";
        return because(cause.into(), use_directory_of(file));
    }
    if dirs.is_empty() {
        dirs.push(library.path().with_file_name("libfabric"));
    }
    found.extend(dirs.iter().flat_map(|dir| libraries_in(dir)));

    let Some(file) = found.first() else {
        let searched = dirs.iter().map(|dir| dir.display().to_string());
        let searched = searched.collect::<Vec<_>>().join(" or ");
        let install = format!(
            "install the provider: make install PROVIDERDIR={}",
            dirs[0].display()
        );
        let remedy = beside_this_program().map_or(install, |file| use_directory_of(&file));
        return because(
            format!("there is no readable libtcp-fi.so in {searched}"),
            remedy,
        );
    };
    unloadable(file, symptom).unwrap_or_else(|| {
        because(
            format!("libfabric passed over {}", file.display()),
            use_directory_of(file),
        )
    })
}

fn unloadable(file: &Path, symptom: &str) -> Option<Failure> {
    let error = fabric::try_provider(file).err()?;
    Some(if error.contains("__asan") {
        failure(
            format_args!("{symptom}: {} is an instrumented build", file.display()),
            "preload AddressSanitizer (LD_PRELOAD=libasan.so.8), or use the plain build",
        )
    } else {
        failure(
            format_args!("{symptom}: the library does not load: {error}"),
            "install it again, built for this machine and readable by this user",
        )
    })
}

/// The preferred files and the directories in `FI_PROVIDER_PATH`.
fn provider_path() -> (Vec<PathBuf>, Vec<PathBuf>) {
    let path = env::var("FI_PROVIDER_PATH").unwrap_or_default();
    let (mut files, mut dirs) = (Vec::new(), Vec::new());
    for element in path.trim_start_matches('@').split(':') {
        match element.strip_prefix('+') {
            Some(file) => files.push(file.into()),
            None if element.is_empty() => {}
            None => dirs.push(element.into()),
        }
    }
    (files, dirs)
}

fn knows_preferred_files(library: &Library) -> bool {
    library.version() >= FI_VERSION(1, 21)
}

fn use_directory_of(file: &Path) -> String {
    let dir = file.parent().unwrap_or(file);
    format!("export FI_PROVIDER_PATH=@{}", dir.display())
}

fn entries(dir: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = fs::read_dir(dir).into_iter().flatten().flatten();
    entries.map(|entry| entry.path())
}

/// The installed name, or the one that cargo gives.
fn libraries_in(dir: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    entries(dir).filter(|file| file.ends_with("libtcp-fi.so") || file.ends_with("libtcp_fi.so"))
}

/// The library that was built or installed with this program.
fn beside_this_program() -> Option<PathBuf> {
    let program = env::current_exe().ok()?;
    let bin = program.parent()?;
    let prefix = bin.parent()?;
    let libs = [prefix.join("lib"), prefix.join("lib64")].into_iter();
    let libs = libs.chain(entries(&prefix.join("lib")));
    let mut dirs = std::iter::once(bin.into()).chain(libs.map(|lib| lib.join("libfabric")));
    dirs.find_map(|dir: PathBuf| libraries_in(&dir).next())
}
