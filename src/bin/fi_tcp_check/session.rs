//! The check between two nodes, whose two sides take the same steps.

use std::net::{SocketAddr, TcpListener};
use std::time::Duration;

use tcp_fi::for_check::iface::Links;
use tcp_fi::for_check::{Errno, Result as Status, Settings};

use crate::control::Control;
use crate::fabric::{Endpoint, Library};
use crate::measure;
use crate::path::{Direction, Node, Path};
use crate::probe;
use crate::remedy::{Explain, Failure, failure};
use crate::report::show;
use crate::transfer;

const BROKEN: &str = "the exchange with the other node failed";

/// An endpoint where a job would have its own.
pub fn open_published(library: &Library) -> Result<Endpoint, Failure> {
    let entry = library.find(None, None, 0, true);
    (entry.and_then(|entry| Endpoint::open(library, entry))).explain("cannot open an endpoint")
}

pub struct Session<'a> {
    pub library: &'a Library,
    pub settings: &'a Settings,
    pub control: Control,
    pub is_client: bool,
    pub timeout: Duration,
}

impl Session<'_> {
    /// Returns the address that the other node publishes.
    pub fn run(mut self) -> Result<SocketAddr, Failure> {
        let result = self.take_steps();
        result.inspect_err(|failure| self.control.excuse(&failure.cause))
    }

    fn take_steps(&mut self) -> Result<SocketAddr, Failure> {
        // Each waits for the steps of the other, so they need the same patience.
        let theirs: u32 = self
            .control
            .swap(self.timeout.as_millis() as u32)
            .explain(BROKEN)?;
        self.timeout = self.timeout.max(Duration::from_millis(theirs.into()));
        self.control.set_timeout(self.timeout).explain(BROKEN)?;

        // The provider picks the port, so that a firewall treats it like a job's.
        let name = open_published(self.library)?.name();
        let listener = TcpListener::bind(name).explain("cannot listen at the published address")?;
        let (ours, theirs) = self.introduce(name).explain(BROKEN)?;
        let (here, there) = (ours.published.ip(), theirs.published.ip());
        show("published", format_args!("{here} here, {there} there"));
        let path = self.probe(ours, theirs, listener).explain(BROKEN)?;
        path.show();
        path.judge()?;

        let mut is_first = true;
        for (direction, dials) in path.0.iter().zip([self.is_client, !self.is_client]) {
            if direction.outcome.is_some() {
                self.transfer(dials, std::mem::take(&mut is_first))?;
                let (from, to) = (direction.from.published.ip(), direction.to.published.ip());
                show(
                    "transfer",
                    format_args!("{from} dialled {to}, and 1 MiB came back unchanged"),
                );
            }
        }
        let is_extended = self
            .control
            .swap(self.settings.extensions)
            .explain(BROKEN)?;
        if path.has_nat() && !(is_extended && self.settings.extensions) {
            return Err(failure(
                "behind NAT, a peer without extensions is not known by the address that it publishes",
                "unset FI_TCP_EXTENSIONS on both nodes, or take the NAT out of the path",
            ));
        }
        Ok(theirs.published)
    }

    fn introduce(&mut self, published: SocketAddr) -> std::io::Result<(Node, Node)> {
        let (local, remote) = self.control.ends()?;
        let ours = Node {
            published,
            control: local.ip().to_canonical(),
            sees: remote.ip().to_canonical(),
            is_firewalled: self.settings.firewall_addr,
        };
        let theirs = Node {
            published: self.control.swap(ours.published)?,
            control: self.control.swap(ours.control)?,
            sees: self.control.swap(ours.sees)?,
            is_firewalled: self.control.swap(ours.is_firewalled)?,
        };
        Ok((ours, theirs))
    }

    fn probe(&mut self, ours: Node, theirs: Node, listener: TcpListener) -> std::io::Result<Path> {
        let (control, timeout) = (&mut self.control, self.timeout);
        let mut direction = |dials| {
            let (from, to) = if dials {
                (ours, theirs)
            } else {
                (theirs, ours)
            };
            let outcome = (!to.is_firewalled).then(|| match dials {
                true => {
                    let to = Links::new(Some(from.published)).localise(to.published);
                    probe::dial(control, (from.published, to), timeout)
                }
                false => probe::answer(control, &listener, timeout),
            });
            (outcome.transpose()).map(|outcome| Direction { from, to, outcome })
        };
        Ok(Path([
            direction(self.is_client)?,
            direction(!self.is_client)?,
        ]))
    }

    /// One direction through the provider. Its endpoints are new, so there is no connection to reuse.
    fn transfer(&mut self, dials: bool, measures: bool) -> Result<(), Failure> {
        let mut endpoint = open_published(self.library)?;
        let peer = self.control.swap(endpoint.name()).explain(BROKEN)?;
        let (control, timeout) = (&mut self.control, self.timeout);
        let ours = match dials {
            true => measure::lead(&mut endpoint, peer, timeout, measures),
            false => transfer::serve(&mut endpoint, || control.has_news(), timeout).map(drop),
        };
        let code = |status: Status<()>| status.err().map_or(0, |error| error.0);
        let theirs = match control.swap(code(ours)).explain(BROKEN)? {
            0 => Ok(()),
            code => Err(Errno(code)),
        };
        // The side that dials knows the cause.
        let result = if dials {
            ours.and(theirs)
        } else {
            theirs.and(ours)
        };
        result.explain(&format!("the exchange with {peer} failed"))
    }
}
