//! What the probes say about the network between two nodes.

use std::net::{IpAddr, SocketAddr};

use tcp_fi::for_check::Errno;

use crate::probe::Outcome;
use crate::remedy::{Failure, failure};
use crate::report::{show, show_all};

/// What a node tells the other about itself.
#[derive(Clone, Copy)]
pub struct Node {
    pub published: SocketAddr,
    /// Its end of the control connection.
    pub control: IpAddr,
    /// The other end, as it sees that.
    pub sees: IpAddr,
    /// It has `FI_TCP_FIREWALL_ADDR=1`.
    pub is_firewalled: bool,
}

pub struct Direction {
    pub from: Node,
    pub to: Node,
    /// `None` if `to` asks not to be dialled.
    pub outcome: Option<Outcome>,
}

impl Direction {
    fn name(&self) -> String {
        format!("{} to {}", self.from.published.ip(), self.to.published)
    }

    fn describe(&self) -> String {
        let outcome = match self.outcome {
            None => "not dialled, since it has FI_TCP_FIREWALL_ADDR=1".into(),
            Some(Outcome::Failed(error)) => error.to_string(),
            Some(Outcome::Misled) => "something else answers there".into(),
            _ if self.lost_segments().is_some() => "connects, but large packets are lost".into(),
            _ => "connects".into(),
        };
        format!("{}: {outcome}", self.name())
    }

    fn is_blocked(&self) -> bool {
        matches!(self.outcome, Some(Outcome::Failed(_) | Outcome::Misled))
    }

    fn lost_segments(&self) -> Option<u32> {
        match self.outcome? {
            Outcome::Connected { lost_segments, .. } => lost_segments,
            _ => None,
        }
    }

    /// How the address of `from` changes on the way. Without a probe, the control connection tells.
    fn translation(&self) -> Option<String> {
        let (real, seen) = match self.outcome {
            Some(Outcome::Connected { seen, .. }) => (self.from.published.ip(), seen),
            _ => (self.from.control, self.to.sees),
        };
        (real != seen).then(|| format!("{real} appears as {seen}"))
    }
}

/// From the client to the listener, and back.
pub struct Path(pub [Direction; 2]);

impl Path {
    fn translations(&self) -> Vec<String> {
        self.0.iter().filter_map(Direction::translation).collect()
    }

    pub fn has_nat(&self) -> bool {
        !self.translations().is_empty()
    }

    pub fn show(&self) {
        show_all("dialling", self.0.iter().map(Direction::describe));
        match self.has_nat() {
            true => show_all("NAT", self.translations()),
            false => show("NAT", "none"),
        }
    }

    /// Fails if a job in which any rank may send first could not run.
    pub fn judge(&self) -> Result<(), Failure> {
        if let Some(blocked) = self.0.iter().find(|direction| direction.is_blocked()) {
            return Err(self.obstacle(blocked));
        }
        if self.0.iter().all(|direction| direction.outcome.is_none()) {
            return Err(failure(
                "both nodes have FI_TCP_FIREWALL_ADDR=1, so neither dials the other",
                "unset it on a node that the other can reach",
            ));
        }
        let mut lossy = self.0.iter().filter_map(|d| Some((d, d.lost_segments()?)));
        lossy.next().map_or(Ok(()), |(direction, size)| {
            Err(failure(
                format_args!(
                    "an MTU black hole from {}: small packets arrive, but segments of {size} bytes do not",
                    direction.name()
                ),
                "give the interfaces the smallest MTU of the path, let ICMP \"packet too big\" \
                 through, or set the sysctl net.ipv4.tcp_mtu_probing=1",
            ))
        })
    }

    fn obstacle(&self, blocked: &Direction) -> Failure {
        const CHOOSE: &str = "set FI_TCP_IFACE on both nodes to a network that they share";
        const PORTS: &str = "admit a range of ports, and name it in FI_TCP_PORT_LOW_RANGE and \
                             FI_TCP_PORT_HIGH_RANGE";
        const ONE_WAY: &str = "if that node always sends first, set FI_TCP_FIREWALL_ADDR=1 there";
        let (from, to) = (blocked.from.published.ip(), blocked.to.published.ip());
        let symptom = blocked.describe();
        let is_one_way =
            (self.0.iter()).any(|d| matches!(d.outcome, Some(Outcome::Connected { .. })));
        // The control connection has shown a route between those addresses.
        let is_routed = (blocked.from.control, blocked.to.control) == (from, to);
        let has_no_route = blocked.outcome == Some(Outcome::Failed(Errno(libc::ENETUNREACH)));
        if to.is_loopback() {
            let cause = format!("a node publishes {to}, which only it can reach");
            failure(cause, CHOOSE)
        } else if from == to {
            failure(format_args!("both nodes publish {to}"), CHOOSE)
        } else if from.is_ipv4() != to.is_ipv4() {
            let cause = format!("one node publishes IPv4 and the other IPv6: {from} and {to}");
            failure(cause, CHOOSE)
        } else if self.has_nat() {
            failure(
                format_args!("NAT hides the address that a node publishes; {symptom}"),
                format_args!("{CHOOSE}, such as the host's for a container; or, {ONE_WAY}"),
            )
        } else if is_one_way && !has_no_route {
            failure(
                format_args!("a one-way firewall lets {to} dial, but not be dialled; {symptom}"),
                format_args!("{PORTS}; or, {ONE_WAY}"),
            )
        } else if is_routed {
            let cause = format!("a firewall admits only the port of this check; {symptom}");
            failure(cause, PORTS)
        } else {
            failure(
                format_args!("the published addresses do not reach each other; {symptom}"),
                format_args!("{CHOOSE}; if a firewall is in the way, {PORTS}"),
            )
        }
    }
}
