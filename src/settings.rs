//! The `FI_TCP_*` variables. `docs/configuration.md` describes them for users.

mod units;

use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use units::{number, size};

/// The largest `TX_SIZE` and `RX_SIZE`.
pub const MAX_QUEUE_SIZE: usize = 1 << 24;
/// The largest read that a later write cannot overtake, because the target copies it on arrival.
pub const MAX_ORDER_WAR_SIZE: usize = 4096;
/// The largest value of a variable that sizes one allocation.
const MAX_BUFFER_SIZE: usize = 1 << 30;
/// The longest time, which the kernel takes as an `int` of milliseconds.
const MAX_TIME: Duration = Duration::from_millis(i32::MAX as u64);
/// The most connections for one peer.
const MAX_STREAMS: usize = 64;
/// Lower ports need a privilege, and belong to the system's services.
const FIRST_USER_PORT: u16 = 1024;

/// The parsed values of the variables.
#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    pub prov_name: String,
    pub iface: Option<String>,
    pub port_range: Option<RangeInclusive<u16>>,
    pub tx_size: usize,
    pub rx_size: usize,
    pub max_inject: usize,
    pub max_saved_size: usize,
    pub nodelay: bool,
    pub staging_sbuf_size: usize,
    pub prefetch_rbuf_size: usize,
    pub disable_auto_progress: bool,
    /// `None` leaves the choice to the provider.
    pub io_uring: Option<bool>,
    pub firewall_addr: bool,
    pub trace_msg: bool,
    pub unexpected_bytes: usize,
    pub connect_timeout: Duration,
    pub keepalive_timeout: Option<Duration>,
    pub handshake_timeout: Duration,
    pub max_handshakes: usize,
    pub linger: Duration,
    pub extensions: bool,
    pub fail_on_peer_loss: bool,
    pub quiet: bool,
    pub stall_report: Option<Duration>,
    pub auth_key_file: Option<PathBuf>,
    pub encrypt: bool,
    pub streams: u8,
    pub min_streams: u8,
    pub stripe_size: usize,
    /// The core's `FI_AV_REMOVE_CLEANUP`.
    pub av_remove_cleanup: bool,
    /// The core's `FI_UNIVERSE_SIZE`.
    pub universe_size: usize,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            prov_name: "tcp".into(),
            iface: None,
            port_range: None,
            tx_size: 256,
            rx_size: 256,
            max_inject: 128,
            max_saved_size: usize::MAX,
            nodelay: true,
            staging_sbuf_size: 64 << 10,
            prefetch_rbuf_size: 128 << 10,
            disable_auto_progress: false,
            io_uring: None,
            firewall_addr: false,
            trace_msg: false,
            unexpected_bytes: 256 << 20,
            connect_timeout: Duration::from_secs(60),
            keepalive_timeout: Some(Duration::from_secs(120)),
            handshake_timeout: Duration::from_secs(10),
            max_handshakes: 1024,
            linger: Duration::from_secs(5),
            extensions: true,
            fail_on_peer_loss: false,
            quiet: false,
            stall_report: None,
            auth_key_file: None,
            encrypt: false,
            streams: 16,
            min_streams: 1,
            stripe_size: 256 << 10,
            av_remove_cleanup: false,
            universe_size: 1024,
        }
    }
}

impl Settings {
    /// Builds settings from `lookup`, which gives the text of a variable by its name in
    /// [`VARIABLES`]. A bad value adds a warning, and leaves the default unless that is less safe.
    pub fn read(lookup: impl Fn(&str) -> Option<String>) -> (Self, Vec<String>) {
        let mut draft = Draft {
            settings: Self::default(),
            ports: (0, 0),
            max_rx_size: 16 << 10,
        };
        let mut warnings = Vec::new();
        for variable in VARIABLES {
            if let Some(text) = lookup(variable.name).filter(|text| !text.is_empty())
                && let Err(expected) = draft.set(variable.name, &text)
            {
                // A slip of the keyboard must not put data on the network in the clear.
                draft.settings.encrypt |= variable.name == "encrypt";
                let remedy = match variable.name {
                    "encrypt" => "encrypting all the same".into(),
                    _ => format!("using the default ({})", variable.default),
                };
                let name = variable.name.to_uppercase();
                warnings.push(format!("FI_TCP_{name}={text} is not {expected}; {remedy}"));
            }
        }
        let mut settings = draft.settings;
        match draft.ports {
            (0, 0) => {}
            (low, 0) => settings.port_range = Some(low..=u16::MAX),
            (0, high) if high < FIRST_USER_PORT => settings.port_range = Some(1..=high),
            (0, high) => settings.port_range = Some(FIRST_USER_PORT..=high),
            (low, high) if low <= high => settings.port_range = Some(low..=high),
            (low, high) => warnings.push(format!(
                "FI_TCP_PORT_LOW_RANGE={low} is above FI_TCP_PORT_HIGH_RANGE={high}; \
                 using the default (any port)"
            )),
        }
        let floor = draft.max_rx_size.max(settings.max_inject);
        settings.max_saved_size = settings.max_saved_size.max(floor);
        (settings, warnings)
    }
}

/// Settings under construction, with the variables that are combined once all have been read.
struct Draft {
    settings: Settings,
    ports: (u16, u16),
    max_rx_size: usize,
}

/// A value, or a description of what was expected.
type Parsed<T> = Result<T, String>;

/// A variable as `fi_info -e` describes it.
pub struct Variable {
    /// In lower case and without the prefix, as `fi_param_define` takes it.
    pub name: &'static str,
    pub default: &'static str,
    pub help: &'static str,
}

/// Each row has a name, its default, its help, its parser, and the field of [`Draft`] that it sets.
macro_rules! variables {
    ($($name:ident = $default:literal, $help:literal, $parse:expr $(=> $($field:tt).+)?;)*) => {
        /// Every variable. The provider's name comes first, since it is the others' prefix.
        pub const VARIABLES: &[Variable] = &[$(Variable {
            name: stringify!($name),
            default: $default,
            help: $help,
        },)*];

        impl Draft {
            fn set(&mut self, name: &str, text: &str) -> Parsed<()> {
                $(if name == stringify!($name) {
                    let _value = $parse(text)?;
                    $(self.$($field).+ = _value.into();)?
                })*
                Ok(())
            }
        }
    };
}

variables! {
    prov_name = "tcp", "Name under which the provider registers",
        provider_name => settings.prov_name;
    iface = "all", "Interfaces to offer, best first: names, patterns (ib*), subnets, and exclusions after a ^",
        text => settings.iface;
    port_low_range = "0", "Lowest port for a listener that does not name one; 0 means 1024",
        port => ports.0;
    port_high_range = "0", "Highest port for a listener that does not name one; 0 means 65535",
        port => ports.1;
    tx_size = "256", "Transmit queue size, per peer, unless the application asks for another",
        within(1, MAX_QUEUE_SIZE) => settings.tx_size;
    rx_size = "256", "Receive queue size, unless the application asks for another",
        within(1, MAX_QUEUE_SIZE) => settings.rx_size;
    max_inject = "128", "Largest injected transfer, in bytes",
        within(0, MAX_BUFFER_SIZE) => settings.max_inject;
    max_saved_size = "unlimited",
        "Largest unexpected message that is buffered, in bytes; larger ones go by rendezvous",
        limit => settings.max_saved_size;
    max_rx_size = "16384", "Floor of FI_TCP_MAX_SAVED_SIZE, in bytes",
        limit => max_rx_size;
    unexpected_bytes = "268435456",
        "Memory for unexpected messages in each domain, payloads and their bookkeeping, in bytes",
        limit => settings.unexpected_bytes;
    nodelay = "1", "0 turns TCP_NODELAY off, which can stall the end of a burst for 40 ms",
        nodelay => settings.nodelay;
    staging_sbuf_size = "65536",
        "Bytes of a burst that are held back for one write; 0 never holds a message",
        within(0, MAX_BUFFER_SIZE) => settings.staging_sbuf_size;
    prefetch_rbuf_size = "131072",
        "Read-ahead buffer of each engine, in bytes; at least the size of one header",
        within(0, MAX_BUFFER_SIZE) => settings.prefetch_rbuf_size;
    disable_auto_progress = "0", "1 never starts a progress thread",
        boolean => settings.disable_auto_progress;
    io_uring = "auto",
        "0 keeps idle polls off io_uring; 1 tries it even under a seccomp filter",
        automatic => settings.io_uring;
    firewall_addr = "0", "1 tells RDM peers not to dial this process",
        boolean => settings.firewall_addr;
    trace_msg = "0", "1 logs every frame header at the trace level",
        boolean => settings.trace_msg;
    connect_timeout = "60000", "Milliseconds of redialling before queued operations fail",
        milliseconds(1) => settings.connect_timeout;
    keepalive_timeout = "120000",
        "Milliseconds after which a vanished host is declared dead; 0 never",
        optional_timeout => settings.keepalive_timeout;
    handshake_timeout = "10000", "Milliseconds that an accepted socket has for its handshake",
        milliseconds(1) => settings.handshake_timeout;
    max_handshakes = "1024", "Pending handshakes per engine; beyond it the oldest is dropped",
        within(1, MAX_QUEUE_SIZE) => settings.max_handshakes;
    linger = "5000",
        "Milliseconds that closing a domain, or exit, waits for accepted data to reach the peer's host",
        milliseconds(0) => settings.linger;
    extensions = "1", "0 keeps to the C provider's protocol and capabilities",
        boolean => settings.extensions;
    fail_on_peer_loss = "0", "1 fails the receives that are directed at a peer that has gone",
        boolean => settings.fail_on_peer_loss;
    quiet = "0", "1 keeps the conditions that need a person off stderr",
        boolean => settings.quiet;
    stall_report = "0",
        "Seconds without progress after which stderr shows what the program waits for; 0 never",
        optional_seconds => settings.stall_report;
    auth_key_file = "none", "File that holds the key with which peers authenticate each other",
        path => settings.auth_key_file;
    encrypt = "0", "1 runs every connection over TLS 1.3, and needs a key",
        boolean => settings.encrypt;
    streams = "16", "Most TCP connections that carry long transfers to one RDM peer; 1 never stripes",
        streams => settings.streams;
    min_streams = "1", "Connections that a busy RDM peer gets without a trial, whatever it is sent",
        streams => settings.min_streams;
    stripe_size = "262144", "Most bytes that one of several connections takes at a time",
        within(1, MAX_BUFFER_SIZE) => settings.stripe_size;
    max_saved = "ignored", "Accepted for compatibility; see FI_TCP_UNEXPECTED_BYTES", limit;
    zerocopy_size = "ignored", "Accepted for compatibility; MSG_ZEROCOPY is not used", limit;
}

fn text(text: &str) -> Parsed<String> {
    Ok(text.into())
}

fn path(text: &str) -> Parsed<PathBuf> {
    Ok(text.into())
}

fn provider_name(text: &str) -> Parsed<String> {
    let plain = text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    let valid = plain && text.len() < crate::sys::FI_NAME_MAX;
    valid
        .then(|| text.into())
        .ok_or("a short name of letters, digits and underscores".into())
}

fn boolean(text: &str) -> Parsed<bool> {
    match text.trim().to_ascii_lowercase().as_str() {
        "1" | "on" | "yes" | "true" => Ok(true),
        "0" | "off" | "no" | "false" => Ok(false),
        _ => Err("0 or 1".into()),
    }
}

fn automatic(text: &str) -> Parsed<Option<bool>> {
    match text.trim().eq_ignore_ascii_case("auto") {
        true => Ok(None),
        false => boolean(text).map(Some).map_err(|_| "0, 1 or auto".into()),
    }
}

/// The C provider spells its default as -1.
fn nodelay(text: &str) -> Parsed<bool> {
    match text.trim() {
        "-1" => Ok(true),
        text => boolean(text),
    }
}

fn within(low: usize, high: usize) -> impl Fn(&str) -> Parsed<usize> {
    move |text| {
        size(text)
            .filter(|value| (low..=high).contains(value))
            .ok_or_else(|| format!("a number from {low} to {high}, which may end in K, M or G"))
    }
}

fn streams(text: &str) -> Parsed<u8> {
    let count = number(text).filter(|&count| (1..=MAX_STREAMS).contains(&count));
    (count.map(|count| count as u8)).ok_or_else(|| format!("a number from 1 to {MAX_STREAMS}"))
}

fn limit(text: &str) -> Parsed<usize> {
    match text.trim() {
        "-1" => Ok(usize::MAX),
        text => size(text).ok_or("a number, a size such as 256M, or -1 for no limit".into()),
    }
}

/// A number above the highest port is capped rather than refused, as in the C provider.
fn port(text: &str) -> Parsed<u16> {
    let value = number(text).ok_or("a port number")?;
    Ok(u16::try_from(value).unwrap_or(u16::MAX))
}

/// Whether `time` is zero, or one that the timers can keep.
fn is_timeable(time: &Duration) -> bool {
    time.is_zero() || (Duration::from_millis(1)..=MAX_TIME).contains(time)
}

fn milliseconds(least: u128) -> impl Fn(&str) -> Parsed<Duration> {
    move |text| {
        units::milliseconds(text)
            .filter(|time| is_timeable(time) && time.as_millis() >= least)
            .ok_or_else(|| format!("a time from {least} ms to 24 days, such as 500ms or 30s"))
    }
}

fn optional_timeout(text: &str) -> Parsed<Option<Duration>> {
    milliseconds(0)(text).map(|time| Some(time).filter(|time| !time.is_zero()))
}

fn optional_seconds(text: &str) -> Parsed<Option<Duration>> {
    let time = units::seconds(text).filter(is_timeable);
    let time = time.ok_or("0 or a time from 1 ms to 24 days, such as 30 or 2min")?;
    Ok(Some(time).filter(|time| !time.is_zero()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(pairs: &[(&str, &str)]) -> (Settings, Vec<String>) {
        Settings::read(|name| pairs.iter().find(|p| p.0 == name).map(|p| p.1.into()))
    }

    #[test]
    fn numeric_defaults_are_the_real_ones() {
        for variable in VARIABLES.iter().filter(|v| number(v.default).is_some()) {
            let read = read(&[(variable.name, variable.default)]);
            assert_eq!(read, (Settings::default(), vec![]), "{}", variable.name);
        }
    }

    #[test]
    fn a_bad_value_is_named_and_leaves_the_default() {
        let free_text = ["iface", "auth_key_file"];
        for variable in VARIABLES.iter().filter(|v| !free_text.contains(&v.name)) {
            for bad in ["12 apples", "-7"] {
                let (settings, warnings) = read(&[(variable.name, bad)]);
                let encrypt = variable.name == "encrypt";
                assert_eq!(
                    settings,
                    Settings {
                        encrypt,
                        ..Settings::default()
                    }
                );
                let name = format!("FI_TCP_{}={bad} ", variable.name.to_uppercase());
                assert!(matches!(&warnings[..], [text] if text.starts_with(&name)));
            }
        }
        assert_eq!(read(&[("tx_size", "0")]).0.tx_size, 256);
    }

    #[test]
    fn values_take_effect() {
        let (settings, warnings) = read(&[
            ("tx_size", "0x400"),
            ("nodelay", "Off"),
            ("keepalive_timeout", "0"),
            ("linger", "250"),
            ("max_saved_size", "100"),
            ("max_inject", "20000"),
        ]);
        assert_eq!(warnings, [""; 0]);
        assert_eq!(settings.tx_size, 1024);
        assert!(!settings.nodelay);
        assert_eq!(settings.keepalive_timeout, None);
        assert_eq!(settings.linger, Duration::from_millis(250));
        assert_eq!(settings.max_saved_size, 20000);
    }

    #[test]
    fn units_keep_to_the_range_of_each_variable() {
        let (settings, warnings) = read(&[
            ("unexpected_bytes", "1.5G"),
            ("keepalive_timeout", "0s"),
            ("connect_timeout", "2min"),
            ("stall_report", "0.5"),
        ]);
        assert_eq!(warnings, [""; 0]);
        assert_eq!(settings.unexpected_bytes, 3 << 29);
        assert_eq!(settings.keepalive_timeout, None);
        assert_eq!(settings.connect_timeout, Duration::from_secs(120));
        assert_eq!(settings.stall_report, Some(Duration::from_millis(500)));
        for bad in [
            ("max_inject", "2G"),
            ("connect_timeout", "0s"),
            ("keepalive_timeout", "10us"),
            ("linger", "25d"),
            ("stall_report", "25d"),
            ("port_low_range", "5k"),
        ] {
            let (settings, warnings) = read(&[bad]);
            assert_eq!((settings, warnings.len()), (Settings::default(), 1));
        }
    }

    #[test]
    fn the_documented_variables_are_the_defined_ones() {
        let mut defined: Vec<_> = VARIABLES
            .iter()
            .map(|v| (v.name.to_uppercase(), v.default))
            .collect();
        defined.sort();
        for (text, [before, between, after]) in [
            (
                include_str!("../docs/configuration.md"),
                ["| `FI_TCP_", "` | ", " |"],
            ),
            (
                include_str!("../man/fi_tcp_rust.7"),
                ["\\fIFI_TCP_", "\\fP (", ")"],
            ),
        ] {
            let entry = |line: &'static str| {
                let (name, rest) = line.strip_prefix(before)?.split_once(between)?;
                Some((name.to_owned(), rest.split_once(after)?.0))
            };
            let mut documented: Vec<_> = text.lines().filter_map(entry).collect();
            documented.sort();
            assert_eq!(documented, defined);
        }
    }

    #[test]
    fn the_manual_page_describes_each_variable_like_the_docs() {
        let plain = |text: &str| {
            let text = text.replace(['`', '\\'], "");
            Vec::from_iter(text.split_whitespace()).join(" ")
        };
        let page = plain(include_str!("../man/fi_tcp_rust.7"));
        let rows = include_str!("../docs/configuration.md").lines();
        for row in rows.filter(|row| row.starts_with("| `FI_TCP_")) {
            let cells = Vec::from_iter(row.split('|').map(plain));
            let entry = format!("fI{}fP ({}) {} .", cells[1], cells[2], cells[3]);
            assert!(page.contains(&entry), "{entry}");
        }
    }

    #[test]
    fn port_ranges_are_capped_or_refused() {
        let range = |low, high| read(&[("port_low_range", low), ("port_high_range", high)]);
        assert_eq!(range("5000", "70000").0.port_range, Some(5000..=65535));
        for unset in ["", "0"] {
            assert_eq!(range("5000", unset).0.port_range, Some(5000..=65535));
            assert_eq!(range(unset, "5000").0.port_range, Some(1024..=5000));
            assert_eq!(range(unset, "900").0.port_range, Some(1..=900));
        }
        assert_eq!(range("600", "5000").0.port_range, Some(600..=5000));
        let (settings, warnings) = range("6000", "5000");
        assert_eq!((settings.port_range, warnings.len()), (None, 1));
    }
}
