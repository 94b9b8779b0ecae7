//! `FI_TCP_STALL_REPORT`: what a program waits for, once nothing has moved for a while.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use super::peers::Peers;
use super::reactor::Reactor;
use super::report::{EndpointReport, PeerReport, PeerState};
use super::resources::Resources;
use super::timer::Timer;
use crate::addr::Addr;
use crate::net::Time;
use crate::proto::EndpointKey;

/// The most peers of one endpoint that get a line.
const MAX_LINES: usize = 16;

/// When any engine has last seen progress, in nanoseconds. An idle endpoint of a busy program is no stall.
static PROGRESS: AtomicU64 = AtomicU64::new(0);

pub struct StallWatch {
    limit: Option<Duration>,
    /// A sum that changes with each transmit and each byte.
    work: Option<u64>,
    /// The progress after which it has reported.
    reported: Option<Time>,
    deadline: Option<Time>,
}

impl StallWatch {
    pub fn new(limit: Option<Duration>, reactor: &mut Reactor) -> Self {
        let mut deadline = None;
        reactor.set_timer(&mut deadline, Timer::Stall, limit.map(|_| reactor.now()));
        Self {
            limit,
            work: None,
            reported: None,
            deadline,
        }
    }

    /// Returns when to look again.
    pub fn look(&mut self, peers: &Peers, res: &mut Resources) -> Option<Time> {
        let (limit, now) = (self.limit?, res.reactor.now());
        if self.deadline.is_some_and(|deadline| now < deadline) {
            return self.deadline;
        }
        let bytes = peers.iter().map(|peer| {
            let association = peer.association();
            association.parser().received() + association.sender().log().written()
        });
        let work = bytes.fold(res.pools.tx.requests.serial(), u64::wrapping_add);
        if self.work.replace(work) != Some(work) {
            PROGRESS.fetch_max(now.as_nanos(), Ordering::Relaxed);
        }
        let progress = Time::from_nanos(PROGRESS.load(Ordering::Relaxed));
        if now >= progress + limit && self.reported != Some(progress) {
            for endpoint in res.endpoints.keys() {
                if report(endpoint, now - progress, peers, res) {
                    self.reported = Some(progress);
                }
            }
        }
        let next = now + (limit / 4).max(Duration::from_millis(10));
        (res.reactor).set_timer(&mut self.deadline, Timer::Stall, Some(next));
        self.deadline
    }
}

/// Some receives or messages: how many, and the tag of one.
#[derive(Clone, Copy, Default)]
struct Tally(usize, Option<u64>);

impl Tally {
    fn add(&mut self, tag: Option<u64>) {
        *self = Self(self.0 + 1, self.1.or(tag));
    }

    fn describe(self, what: &str) -> Option<String> {
        let tag = self.1.map(|tag| format!(" (tag {tag:#x})"));
        (self.0 > 0).then(|| format!("{what}: {}{}", self.0, tag.unwrap_or_default()))
    }
}

/// Returns false, and says nothing, if the endpoint waits for nothing.
fn report(key: EndpointKey, time: Duration, peers: &Peers, res: &mut Resources) -> bool {
    let state = EndpointReport::new(key, peers, res).peers;
    let mut sources: BTreeMap<Option<Addr>, [Tally; 2]> = BTreeMap::new();
    for queue in res.endpoints[key].bindings().rx_queues() {
        let queue = res.pools.rx.matcher.queue(queue);
        for receive in queue.receives().filter(|receive| receive.is_awaited()) {
            let label = receive.pattern.label;
            sources.entry(label.source).or_default()[0].add(receive.tagged.then_some(label.tag));
        }
        for message in queue.messages() {
            sources.entry(message.envelope.source).or_default()[1].add(message.envelope.tag);
        }
    }
    let is_busy = |peer: &PeerReport| peer.unsent + peer.unanswered + peer.arriving > 0;
    for (&addr, _) in state.iter().filter(|(_, peer)| is_busy(peer)) {
        sources.entry(Some(addr)).or_default();
    }
    if sources.is_empty() {
        return false;
    }
    let name = res.endpoints[key].table().map(|table| table.name());
    let name = name.map_or("a connected endpoint".into(), |name| {
        format!("endpoint {name}")
    });
    let polled = match res.reactor.turns() {
        0 => "has never been polled".into(),
        _ => format!(
            "was last polled {:.1?} ago",
            res.reactor.now() - res.reactor.turned()
        ),
    };
    tracing::error!(
        requested = true,
        "no progress for {time:.1?}; {name} {polled}"
    );
    for (source, tallies) in sources.iter().take(MAX_LINES) {
        let line = describe(*tallies, source.map(|addr| state.get(&addr)));
        let source = source.map_or("any peer".into(), |addr| addr.to_string());
        tracing::error!(requested = true, "{name} with {source}: {line}");
    }
    if let more @ 1.. = sources.len().saturating_sub(MAX_LINES) {
        tracing::error!(requested = true, "{name} with {more} more peers");
    }
    true
}

/// `peer` is `None` for the receives that take any, and `Some(None)` for one that has never connected.
fn describe([receives, messages]: [Tally; 2], peer: Option<Option<&PeerReport>>) -> String {
    let never = PeerReport::default();
    let counts = peer.flatten().unwrap_or(&never);
    let parts = [
        receives.describe("receives that wait for a message"),
        Tally(counts.arriving, None).describe("payloads that have not arrived"),
        Tally(counts.unsent, None).describe("operations not yet sent"),
        Tally(counts.unanswered, None).describe("operations that wait for its answer or receive"),
        messages.describe("messages that no receive matches"),
    ];
    let mut line = Vec::from_iter(parts.into_iter().flatten()).join("; ");
    if peer.is_some() {
        line += match counts.state {
            PeerState::Disconnected => "; not connected",
            PeerState::Connecting => "; connecting",
            PeerState::Connected => "; connected",
            PeerState::Stalled => "; not read until a receive is posted",
            PeerState::Closing => "; closing",
        };
    }
    if let Some(error) = counts.last_error {
        let _ = write!(line, "; last error: {error}");
    }
    line
}
