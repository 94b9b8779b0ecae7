//! How two nodes find each other, also if one of them runs release 75d9e51.

use std::net::{SocketAddr, TcpListener, TcpStream};
use std::time::{Duration, Instant};

use tcp_fi::for_check::sys::FI_SOURCE;
use tcp_fi::for_check::{Errno, Settings};

use crate::control::{Caller, Control};
use crate::fabric::{Endpoint, Entry, Library};
use crate::measure;
use crate::options::Options;
use crate::remedy::{self, Explain, Failure};
use crate::report::show;
use crate::session::Session;
use crate::transfer;

/// How long the provider of an older client gets to dial again.
const REDIAL: Duration = Duration::from_secs(3);
const OLDER: &str = "the other side is an older fi_tcp_check, so this tests only the client's \
                     direction, and not the addresses that a job would publish";

pub struct Meeting<'a> {
    pub library: &'a Library,
    pub settings: &'a Settings,
    pub options: &'a Options,
}

impl Meeting<'_> {
    fn find(&self, host: &str, flags: u64) -> Result<Entry, Failure> {
        let entry = self
            .library
            .find(Some(host), Some(self.options.port), flags, true);
        entry.map_err(|_| remedy::unknown_host(host))
    }

    fn open(&self, entry: Entry) -> Result<Endpoint, Failure> {
        Endpoint::open(self.library, entry).explain("cannot open an endpoint")
    }

    fn check(&self, control: Control, is_client: bool) -> Result<SocketAddr, Failure> {
        let session = Session {
            library: self.library,
            settings: self.settings,
            control,
            is_client,
            timeout: self.options.timeout,
        };
        session.run()
    }

    /// Serves one check. A client with the wrong key does not count.
    pub fn listen(&self, host: &str) -> Result<(), Failure> {
        let address = self.find(host, FI_SOURCE)?.info().src_addr;
        let mut address = address.ok_or_else(|| remedy::unknown_host(host))?;
        let mut listener = TcpListener::bind(address).explain("cannot listen")?;
        address = listener.local_addr().explain("cannot listen")?;
        show("listening", format_args!("on port {}", address.port()));
        let client = loop {
            let (stream, _) = listener.accept().explain("cannot accept")?;
            match Control::answer(stream, self.options.timeout) {
                Ok(Caller::Client(control)) => match self.check(control, false) {
                    Err(failure) if failure.is_denial => show("refused", failure.cause),
                    result => break result?,
                },
                Ok(Caller::Other) => {
                    drop(listener);
                    match self.serve_older(host, address.port())? {
                        Some(client) => break client,
                        None => listener = TcpListener::bind(address).explain("cannot listen")?,
                    }
                }
                Ok(Caller::Silent) | Err(_) => {}
            }
        };
        show("served", client);
        Ok(())
    }

    /// Lends the port to the provider. `None` means that no client came.
    fn serve_older(&self, host: &str, port: u16) -> Result<Option<SocketAddr>, Failure> {
        let entry = self.library.find(Some(host), Some(port), FI_SOURCE, true);
        let mut endpoint = self.open(entry.explain("cannot open an endpoint")?)?;
        let start = Instant::now();
        match transfer::serve(
            &mut endpoint,
            || start.elapsed() > REDIAL,
            self.options.timeout,
        ) {
            Err(Errno::NOTCONN) => Ok(None),
            served => {
                show("note", OLDER);
                served.map(Some).explain("the client did not finish")
            }
        }
    }

    pub fn connect(&self, host: &str) -> Result<(), Failure> {
        let (entry, timeout) = (self.find(host, 0)?, self.options.timeout);
        let info = entry.info();
        let address = info.dest_addr.ok_or_else(|| remedy::unknown_host(host))?;
        let route = info.src_addr.zip(info.domain.name.as_ref());
        let (source, domain) = route.ok_or_else(|| remedy::unreachable(address, "no route"))?;
        show(
            "route",
            format_args!("to {address} from {} ({domain})", source.ip()),
        );
        let first = TcpStream::connect_timeout(&address, timeout);
        let first = first.map_err(|error| remedy::unreachable(address, error))?;
        show("reachable", "yes");

        let failed = format!("the exchange with {address} failed");
        match Control::connect(first, address, timeout).explain(&failed)? {
            Some(control) => self.check(control, true).map(drop),
            None => {
                show("note", OLDER);
                measure::lead(&mut self.open(entry)?, address, timeout, true).explain(&failed)
            }
        }
    }
}
