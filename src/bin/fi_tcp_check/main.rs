//! Answers "is the provider working?", on one node or between two.

mod fabric;
mod options;
mod remedy;
mod transfer;

use std::fmt::Display;
use std::io::{self, Write};
use std::net::{SocketAddr, TcpStream};
use std::process::ExitCode;
use std::thread;

use tcp_fi::for_check::Errno;
use tcp_fi::for_check::ext::{FI_TCP_PEER_AUTHENTICATED, FI_TCP_PEER_EXTENDED};
use tcp_fi::for_check::iface;
use tcp_fi::for_check::sys::FI_SOURCE;
use tcp_fi::for_check::{AuthKey, PROVIDER_VERSION};
use tcp_fi::for_check::{Settings, VARIABLES};

use fabric::{Endpoint, Library};
use options::{Mode, Options};
use remedy::{Explain, Failure};

fn main() -> ExitCode {
    let options = match Options::parse() {
        Ok(Some(options)) => options,
        Ok(None) => {
            let _ = io::stdout().write_all(options::USAGE.as_bytes());
            return ExitCode::SUCCESS;
        }
        Err(error) => {
            eprintln!("fi_tcp_check: {error}\n\n{}", options::USAGE);
            return ExitCode::from(2);
        }
    };
    match run(&options) {
        Ok(()) => {
            show("result", "ok");
            ExitCode::SUCCESS
        }
        Err(Failure { cause, remedy }) => {
            show("result", "FAILED");
            show("cause", cause);
            show("remedy", remedy);
            ExitCode::FAILURE
        }
    }
}

/// One line of the report. The exit status stands even if nobody reads it.
fn show(label: &str, value: impl Display) {
    let _ = writeln!(io::stdout(), "{label:<15} {value}");
}

fn version(version: u32) -> String {
    format!("{}.{}", version >> 16, version & 0xffff)
}

fn run(options: &Options) -> Result<(), Failure> {
    let library = Library::load().map_err(remedy::no_libfabric)?;
    show(
        "libfabric",
        format_args!(
            "{}, {}",
            version(library.version()),
            library.path().display()
        ),
    );
    check_provider(&library)?;
    match &options.mode {
        Mode::Local => check_loopback(&library, options),
        Mode::Listen(host) => listen(&library, host.as_deref(), options),
        Mode::Connect(host) => connect(&library, host, options),
    }
}

fn check_provider(library: &Library) -> Result<(), Failure> {
    let entry = library.find(None, None, 0, false);
    let entry = entry.map_err(|_| remedy::no_provider(library))?;
    let file = library
        .provider_file(&entry)
        .explain("cannot open the fabric")?;
    let (name, found) = (library.provider(), entry.info().fabric.prov_version);
    show(
        "provider",
        format_args!("{name} {}, {}", version(found), file.display()),
    );
    if found < PROVIDER_VERSION {
        return Err(remedy::wrong_provider(
            library,
            "the C provider is in charge",
        ));
    }
    if entry.follows_layered() {
        let note =
            "tcp;ofi_rxm is listed first; FI_PROVIDER=^ofi_rxm keeps programs off that layer";
        show("note", note);
    }
    if let (Some(domain), Some(address)) = (&entry.info().domain.name, entry.info().src_addr) {
        show("interface", format_args!("{domain}, {}", address.ip()));
    }
    check_settings(&library.variables(&file))
}

fn check_settings(given: &[(&str, String)]) -> Result<(), Failure> {
    let text = |name: &str| {
        given
            .iter()
            .find(|pair| pair.0 == name)
            .map(|pair| pair.1.clone())
    };
    let (settings, mut warnings) = Settings::read(text);
    warnings.extend(iface::choose(settings.iface.as_deref()).err());
    for (index, variable) in VARIABLES.iter().enumerate() {
        let name = format!("FI_TCP_{}", variable.name.to_uppercase());
        let refused = warnings
            .iter()
            .any(|text| text.contains(&format!("{name}=")));
        let value = match text(variable.name) {
            Some(text) if refused => {
                format!("{} (default, since {text} is refused)", variable.default)
            }
            Some(text) => format!("{text} (set)"),
            None => variable.default.into(),
        };
        show(
            if index == 0 { "settings" } else { "" },
            format_args!("{name:<29} {value}"),
        );
    }
    if !warnings.is_empty() {
        return Err(remedy::refused_settings(&warnings));
    }
    if let Some(path) = &settings.auth_key_file {
        AuthKey::load(path, &settings).map_err(|error| remedy::bad_key_file(path, &error))?;
    }
    Ok(())
}

fn open(library: &Library, host: Option<&str>, port: u16, flags: u64) -> Result<Endpoint, Failure> {
    let entry = library.find(host, Some(port), flags, true);
    let entry = entry.map_err(|_| remedy::unknown_host(host.unwrap_or("this node")))?;
    if let Some(address) = entry.info().dest_addr {
        let route = entry.info().src_addr.zip(entry.info().domain.name.as_ref());
        let (source, domain) = route.ok_or_else(|| remedy::unreachable(address, "no route"))?;
        show(
            "route",
            format_args!("to {address} from {} ({domain})", source.ip()),
        );
    }
    Endpoint::open(library, entry).explain("cannot open an endpoint")
}

fn check_loopback(library: &Library, options: &Options) -> Result<(), Failure> {
    let local = || open(library, Some("127.0.0.1"), 0, FI_SOURCE);
    let (mut server, mut client) = (local()?, local()?);
    let address = server.name();
    let timeout = options.timeout;
    let (sent, served) = thread::scope(|scope| {
        let serving = scope.spawn(move || transfer::serve(&mut server, Some(timeout), timeout));
        let sent = transfer::Client::greet(&mut client, address, timeout).and_then(|mut client| {
            client.verify()?;
            client.finish()
        });
        (sent, serving.join().unwrap_or(Err(Errno::OTHER)))
    });
    sent.and(served).explain("the loopback transfer failed")?;
    show("loopback", "1 MiB came back unchanged");
    Ok(())
}

fn listen(library: &Library, host: Option<&str>, options: &Options) -> Result<(), Failure> {
    let mut endpoint = open(library, host, options.port, FI_SOURCE)?;
    show(
        "listening",
        format_args!("on port {}", endpoint.name().port()),
    );
    let peer = transfer::serve(&mut endpoint, None, options.timeout);
    show("served", peer.explain("the client did not finish")?);
    Ok(())
}

fn connect(library: &Library, host: &str, options: &Options) -> Result<(), Failure> {
    let mut endpoint = open(library, Some(host), options.port, 0)?;
    let address: SocketAddr = endpoint.dest().ok_or_else(|| remedy::unknown_host(host))?;
    // The provider would go on redialling for FI_TCP_CONNECT_TIMEOUT before it told the reason.
    TcpStream::connect_timeout(&address, options.timeout)
        .map_err(|error| remedy::unreachable(address, error))?;
    show("reachable", "yes");

    let failed = format!("the exchange with {address} failed");
    let mut client =
        transfer::Client::greet(&mut endpoint, address, options.timeout).explain(&failed)?;
    let flags = client.peer_flags().explain("cannot read the statistics")?;
    let either = |flag, yes, no| if flags & flag != 0 { yes } else { no };
    show(
        "authentication",
        either(FI_TCP_PEER_AUTHENTICATED, "the keys match", "off"),
    );
    show(
        "extensions",
        either(
            FI_TCP_PEER_EXTENDED,
            "on",
            "off (FI_TCP_EXTENSIONS=0 on either side)",
        ),
    );
    client.verify().explain(&failed)?;
    let latency = client.latency().explain(&failed)?.as_secs_f64();
    show(
        "latency",
        format_args!("{:.1} us one way (8 B, median)", latency * 1e6),
    );
    let bandwidth = client.bandwidth().explain(&failed)?;
    show(
        "bandwidth",
        format_args!("{:.1} MB/s (1 MiB messages)", bandwidth / 1e6),
    );
    client.finish().explain(&failed)
}
