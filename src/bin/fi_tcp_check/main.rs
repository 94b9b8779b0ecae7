//! Answers "is the provider working?", on one node or between two.

mod address;
mod control;
mod fabric;
mod measure;
mod meeting;
mod options;
mod path;
mod probe;
mod remedy;
mod report;
mod session;
mod transfer;

use std::io::{self, Write};
use std::process::ExitCode;
use std::thread;
use std::time::{Duration, Instant};

use tcp_fi::for_check::iface::{self, Choice};
use tcp_fi::for_check::{AuthKey, Errno, PROVIDER_VERSION};
use tcp_fi::for_check::{Settings, VARIABLES};

use fabric::Library;
use meeting::Meeting;
use options::{Mode, Options};
use remedy::{Explain, Failure};
use report::show;
use session::open_published;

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
        Err(Failure { cause, remedy, .. }) => {
            show("result", "FAILED");
            show("cause", cause);
            show("remedy", remedy);
            ExitCode::FAILURE
        }
    }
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
    let (settings, choice) = check_provider(&library)?;
    address::explain(&choice, settings.iface.as_deref());
    let meeting = Meeting {
        library: &library,
        settings: &settings,
        options,
    };
    let is_ipv6 = choice
        .survey
        .offered
        .first()
        .is_some_and(|own| own.addr.is_ipv6());
    let wildcard = if is_ipv6 { "::" } else { "0.0.0.0" };
    match &options.mode {
        Mode::Local => check_locally(&library, options.timeout),
        Mode::Listen(host) => meeting.listen(host.as_deref().unwrap_or(wildcard)),
        Mode::Connect(host) => meeting.connect(host),
    }
}

fn check_provider(library: &Library) -> Result<(Settings, Choice), Failure> {
    let Ok(entry) = library.find(None, None, 0, false) else {
        // FI_TCP_IFACE may have left it nothing to offer.
        let given = library
            .silent_provider_file()
            .map(|file| library.variables(&file));
        if let Some(given) = given
            .ok()
            .filter(|given| given.iter().any(|pair| pair.0 == "iface"))
        {
            check_settings(&given)?;
        }
        return Err(remedy::no_provider(library));
    };
    let file = library
        .provider_file(&entry)
        .explain("cannot open the fabric")?;
    let (name, found) = (library.provider(), entry.info().fabric.prov_version);
    show(
        "provider",
        format_args!("{name} {}, {}", version(found), file.display()),
    );
    if found < PROVIDER_VERSION {
        return Err(remedy::c_provider(library, &file));
    }
    if entry.follows_layered() {
        let note =
            "tcp;ofi_rxm is listed first; FI_PROVIDER=^ofi_rxm keeps programs off that layer";
        show("note", note);
    }
    check_settings(&library.variables(&file))
}

fn check_settings(given: &[(&str, String)]) -> Result<(Settings, Choice), Failure> {
    let text = |name: &str| {
        given
            .iter()
            .find(|pair| pair.0 == name)
            .map(|pair| pair.1.clone())
    };
    let (settings, mut warnings) = Settings::read(text);
    let choice = iface::choose(settings.iface.as_deref());
    for (index, variable) in VARIABLES.iter().enumerate() {
        let name = format!("FI_TCP_{}", variable.name.to_uppercase());
        let refused = warnings
            .iter()
            .any(|text| text.contains(&format!("{name}=")));
        let value = match text(variable.name) {
            Some(text) if refused && variable.name == "encrypt" => {
                format!("1 (since {text} is refused)")
            }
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
    let choice = choice.map_err(|refusal| warnings.push(refusal));
    let (Ok(choice), true) = (choice, warnings.is_empty()) else {
        return Err(remedy::refused_settings(&warnings));
    };
    if let Some(path) = &settings.auth_key_file {
        AuthKey::load(path, &settings).map_err(|error| remedy::bad_key_file(path, &error))?;
    }
    if settings.encrypt && settings.auth_key_file.is_none() {
        return Err(remedy::failure(
            "FI_TCP_ENCRYPT=1 needs a key",
            "set FI_TCP_AUTH_KEY_FILE to a file that has the same key on every node",
        ));
    }
    Ok((settings, choice))
}

/// A transfer between two endpoints at the published address.
fn check_locally(library: &Library, timeout: Duration) -> Result<(), Failure> {
    let (mut server, mut client) = (open_published(library)?, open_published(library)?);
    let (address, start) = (server.name(), Instant::now());
    let (sent, served) = thread::scope(|scope| {
        let gives_up = move || start.elapsed() > timeout;
        let serving = scope.spawn(move || transfer::serve(&mut server, gives_up, timeout));
        let sent = measure::lead(&mut client, address, timeout, false);
        (sent, serving.join().unwrap_or(Err(Errno::OTHER)))
    });
    let ip = address.ip();
    sent.and(served)
        .explain(&format!("the transfer to this node's own {ip} failed"))?;
    show(
        "loopback",
        format_args!("1 MiB came back unchanged from {ip}"),
    );
    Ok(())
}
