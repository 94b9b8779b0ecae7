//! What the applications may see.

use tcp_fi::for_simulation::proto::Label;
use tcp_fi::for_simulation::queue::{Completion, Failure};
use tcp_fi::for_simulation::sys::*;
use tcp_fi::for_simulation::{Errno, Result};

use super::control::introduced;
use super::memory::pattern;
use super::post::{Progress, RECEIVES, Sent, What};
use super::world::{CmNews, Endpoint, Stage, Weather, World};

/// The ways in which losing a connection shows.
const LOSSES: [Errno; 6] = [
    Errno::CONNRESET,
    Errno::CONNREFUSED,
    Errno::CONNABORTED,
    Errno::CANCELED,
    Errno::HOSTUNREACH,
    Errno::TIMEDOUT,
];
/// Payloads up to this size are bounded by their number, not by the budget.
const SMALL: usize = 128;

impl World {
    fn is_trusting(&self) -> bool {
        self.weather < Weather::Hostile
    }

    fn may_lose(&self, error: Errno) -> bool {
        !self.is_trusting() || (self.weather > Weather::Calm && LOSSES.contains(&error))
    }

    /// Reads and checks all events and completions.
    pub fn reap(&mut self) {
        for endpoint in 0..self.endpoints.len() {
            while let Ok(news) = self.endpoints[endpoint].news.try_recv() {
                self.on_news(endpoint, news);
            }
        }
        for node in 0..self.nodes.len() {
            while !self.nodes[node].cq.is_empty() {
                let (cq, mut entry) = (&self.nodes[node].cq, None);
                if cq.read(1, |_, &done| entry = Some((done, None))).is_err() {
                    entry = cq.read_error().map(|(done, failure)| (done, Some(failure)));
                }
                let (done, failure) = entry.expect("an entry");
                match done.context {
                    0 if done.flags == FI_TRANSMIT => self.on_gap(node, failure.unwrap().error),
                    0 => self.on_remote(done, failure),
                    RECEIVES.. => self.on_receive(done.context - RECEIVES, done, failure),
                    context => self.on_transmit(context - 1, failure),
                }
            }
        }
    }

    pub fn check_request(&self, node: usize, peer: Option<usize>) {
        if self.is_trusting() {
            let peer = &self.endpoints[peer.expect("the connector's data")];
            assert!(self.nodes[node].trusts(&self.nodes[peer.node]));
        }
    }

    fn on_news(&mut self, index: usize, news: CmNews) {
        let (endpoint, count) = (&self.endpoints[index], self.endpoints.len());
        let (mut peer, trusting) = (endpoint.peer, self.is_trusting());
        let stage = match (endpoint.stage, &news) {
            (Stage::Connecting, CmNews::Connected(data)) => {
                peer = peer.or(introduced(data).filter(|&peer| peer < count));
                assert!(!trusting || peer.is_some());
                Stage::Up
            }
            (Stage::Connecting, CmNews::Failed(error, data)) => {
                let listener = self.places[endpoint.place].node;
                let own = &self.nodes[endpoint.node];
                let expected = match listener.is_some_and(|node| !self.nodes[node].trusts(own)) {
                    true => *error == Errno::ACCES,
                    false => endpoint.rejected && *error == Errno::CONNREFUSED && data == b"no",
                };
                assert!(expected || self.may_lose(*error), "{news:?}");
                self.note(format!("a connection that fails with {}", error.0));
                Stage::Down
            }
            (Stage::Up, CmNews::Shutdown) if self.weather > Weather::Calm => Stage::Down,
            (stage, _) => panic!("{news:?} for an endpoint that is {stage:?}"),
        };
        (self.endpoints[index].stage, self.endpoints[index].peer) = (stage, peer);
    }

    pub fn check_refusal(&mut self, sent: &Sent, error: Errno) {
        let expected = match error {
            Errno::AGAIN => true,
            Errno::OPNOTSUPP => sent.flaw == Some(error),
            Errno::NOTCONN => !self.rdm && self.weather > Weather::Calm,
            _ => false,
        };
        assert!(expected || !self.is_trusting(), "{error} for {sent:?}");
    }

    fn region_is_closed(&self, sent: &Sent) -> bool {
        sent.region
            .is_some_and(|key| self.exposed[key].region.is_none())
    }

    fn on_transmit(&mut self, id: usize, failure: Option<Failure>) {
        let outcome = failure.map_or(Ok(()), |failure| Err(failure.error));
        let sent = &self.sent[id];
        assert!(
            sent.outcome.is_none(),
            "{outcome:?} ends it again: {sent:?}"
        );
        assert!(!sent.dropped, "{outcome:?} after a close: {sent:?}");
        assert!(!sent.silent || outcome.is_err(), "an entry for {sent:?}");
        if self.is_trusting() {
            self.check_outcome(id, outcome);
        }
        sent.end_loans();
        self.sent[id].outcome = Some(outcome);
        if outcome.is_ok() && self.is_trusting() {
            self.end_earlier_loans(id);
            if self.sent[id].is_acknowledged() {
                self.see(id);
            }
        }
        if let Err(error) = outcome {
            self.note(format!("a transmit that fails with {}", error.0));
        }
    }

    /// The operations that the same transmit context has posted to the same endpoint before.
    fn earlier(&self, id: usize) -> Vec<usize> {
        let path = |sent: &Sent| (sent.from, sent.to, sent.tx_context);
        let all = 0..id;
        all.filter(|&other| path(&self.sent[other]) == path(&self.sent[id]))
            .collect()
    }

    /// An entry stands for the earlier operations without one, so their buffers are reused.
    fn end_earlier_loans(&mut self, id: usize) {
        // After a loss, a new connection does not wait for the old one.
        if self.weather > Weather::Closing && !self.one_way {
            return;
        }
        for other in self.earlier(id) {
            let sent = &mut self.sent[other];
            if sent.silent && !std::mem::replace(&mut sent.implied, true) {
                sent.end_loans();
                if sent.flags & FI_INJECT == 0 && !sent.arrived {
                    self.note("a buffer reused on a later entry");
                }
            }
        }
    }

    /// The target has carried an operation out, so earlier writes and atomics have had their effect.
    fn see(&mut self, id: usize) {
        let now = self.tick();
        self.sent[id].seen_at.get_or_insert(now);
        for other in self.earlier(id) {
            let sent = &self.sent[other];
            if self.weather == Weather::Calm && !sent.cancelled && sent.flaw.is_none() {
                self.check_region(other);
            }
        }
    }

    /// Nothing passes a message unless that, or one that it waits behind, has found no receive.
    fn check_nothing_has_passed(&mut self, id: usize) {
        let later = &self.sent[id];
        let Some((seen_at, to)) = later.seen_at.zip(later.to) else {
            return;
        };
        let nodes = [later.from, to].map(|endpoint| self.endpoints[endpoint].node);
        let is_message =
            |sent: &Sent| self.label(sent).is_some() && !sent.cancelled && sent.flaw.is_none();
        let was_expected = |sent: &Sent| {
            let posted_at = sent
                .taken
                .map(|(receive, _)| self.posted[receive].posted_at);
            posted_at.is_some_and(|posted_at| posted_at <= sent.posted_at)
        };
        let may_have_waited = |sent: &Sent| {
            (sent.from, sent.to) == (later.from, later.to)
                && sent.posted_at < seen_at
                && is_message(sent)
                // Receives complete in order across contexts too, although their bytes are in place.
                && (!was_expected(sent) || sent.tx_context != later.tx_context)
        };
        if !self.are_extended(nodes) || self.sent.iter().any(may_have_waited) {
            return;
        }
        for other in self.earlier(id) {
            let (earlier, later) = (&self.sent[other], &self.sent[id]);
            if let Some((_, Some(completed))) = earlier.taken {
                assert!(completed <= seen_at, "{later:?} has passed {earlier:?}");
                self.note("a remote access ordered after a message");
            }
        }
    }

    fn check_outcome(&self, id: usize, outcome: Result<()>) {
        let sent = &self.sent[id];
        if let Err(error) = outcome {
            let expected = sent.flaw == Some(error)
                || (sent.cancelled && error == Errno::CANCELED)
                || (self.region_is_closed(sent) && error == Errno::ACCES);
            return assert!(expected || self.may_lose(error), "{error} for {sent:?}");
        }
        if sent.flags & FI_FENCE != 0 && self.weather == Weather::Calm {
            let mut earlier = self.earlier(id).into_iter().map(|other| &self.sent[other]);
            let overtaken = earlier.find(|other| other.outcome.is_none() && !other.silent);
            assert!(overtaken.is_none(), "a fence has overtaken {overtaken:?}");
        }
        if sent.is_acknowledged() {
            assert_eq!(sent.flaw, None, "success for {sent:?}");
            self.check_region(id);
        }
        if sent.fetches() {
            let expected = match sent.what {
                What::Read(Some(write)) if !self.sent[write].cancelled => pattern(write, sent.len),
                _ => sent.before(),
            };
            assert!(sent.result.read() == expected, "wrong bytes for {sent:?}");
        }
    }

    /// The operation must have had its effect, once.
    fn check_region(&self, id: usize) {
        let sent = &self.sent[id];
        let Some(key) = sent.region.filter(|_| !self.region_is_closed(sent)) else {
            return;
        };
        let mut expected = pattern(id, sent.len);
        match sent.what {
            What::Send(_) | What::Read(_) => return,
            What::Write | What::Swap => {}
            What::Xor(_) => (expected.iter_mut().zip(sent.before())).for_each(|(a, b)| *a ^= b),
        }
        let found = self.exposed[key].buffer.read();
        assert!(found == expected, "wrong bytes at the target of {sent:?}");
    }

    /// A gap may show only at the next connection, in a later round.
    fn on_gap(&mut self, node: usize, error: Errno) {
        assert!(LOSSES.contains(&error) || !self.is_trusting(), "{error}");
        assert!(self.worst > Weather::Calm, "a gap in calm weather");
        self.gaps.push(node);
        self.note("a gap");
    }

    /// An entry that belongs to no operation here: remote CQ data, or a notice.
    fn on_remote(&mut self, done: Completion, failure: Option<Failure>) {
        if !self.is_trusting() {
        } else if let Some(failure) = failure {
            let is_refused =
                |sent: &Sent| sent.flaw == Some(failure.error) || self.region_is_closed(sent);
            assert!(self.sent.iter().any(is_refused), "{failure:?} for nothing");
            self.note("a notice");
        } else {
            let id = done.data as usize;
            self.arrive(id, &done);
            assert_eq!(done.len, self.sent[id].len);
            self.check_region(id);
        }
    }

    fn arrive(&mut self, id: usize, done: &Completion) {
        let sent = &mut self.sent[id];
        assert!(!sent.arrived, "it arrives again: {sent:?}");
        assert!(
            !sent.cancelled && sent.flaw.is_none(),
            "it arrives: {sent:?}"
        );
        assert_eq!(done.flags & FI_REMOTE_CQ_DATA != 0, sent.has_data);
        // Behind NAT, an endpoint cannot have its name while its predecessor lingers, or the reverse.
        let is_nameless = done.source == FI_ADDR_NOTAVAIL && self.network.has_nat();
        if self.rdm && !(is_nameless && self.worst > Weather::Calm) {
            assert_eq!(done.source, self.endpoints[sent.from].place as u64);
        }
        sent.arrived = true;
        self.see(id);
    }

    fn label(&self, sent: &Sent) -> Option<(bool, Label)> {
        let What::Send(tag) = sent.what else {
            return None;
        };
        let source = self.places[self.endpoints[sent.from].place].addr.into();
        let label = Label {
            source: self.rdm.then_some(source),
            tag: tag.unwrap_or(0),
        };
        Some((tag.is_some(), label))
    }

    /// Whether the message is for the receive, by the rules of fi_tagged(3).
    fn fits(&self, sent: &Sent, receive: usize) -> bool {
        let posted = &self.posted[receive];
        let wanted = posted.pattern.label;
        self.label(sent).is_some_and(|(tagged, label)| {
            tagged == posted.tagged
                && (label.tag ^ wanted.tag) & !posted.pattern.ignore == 0
                && wanted
                    .source
                    .is_none_or(|source| label.source == Some(source))
        })
    }

    fn on_receive(&mut self, id: usize, done: Completion, failure: Option<Failure>) {
        let posted = &self.posted[id];
        let (flags, before) = (posted.flags, posted.progress);
        assert!(
            matches!(before, Progress::Waiting | Progress::Claiming(_)),
            "{done:?} {failure:?} ends it again: {posted:?}"
        );
        let error = failure.map(|failure| failure.error);
        let has_message = done.flags & FI_RECV != 0 && matches!(error, None | Some(Errno::TRUNC));
        let has_bytes = has_message && flags & (FI_PEEK | FI_DISCARD) == 0;
        let filled = posted
            .buffer
            .part(done.buf, if has_bytes { done.len } else { 0 });
        let mut message = 0;
        match error {
            _ if has_message && self.is_trusting() => {
                let olen = failure.map_or(0, |failure| failure.olen);
                message = self.on_message(id, &done, has_bytes.then(|| filled.read()), olen);
            }
            None | Some(Errno::TRUNC | Errno::CANCELED) => {}
            Some(Errno::NOMSG) => assert!(flags & FI_PEEK != 0),
            Some(error) => assert!(self.may_lose(error), "{error} for {posted:?}"),
        }
        let posted = &mut self.posted[id];
        filled.poison();
        if has_message && flags & (FI_PEEK | FI_CLAIM) == FI_PEEK | FI_CLAIM {
            posted.progress = Progress::Reserved(message);
        } else if flags & FI_MULTI_RECV == 0 || done.flags & FI_MULTI_RECV != 0 {
            posted.progress = Progress::Done;
            // A message that was lost on its way may have left a part of itself.
            if self.weather > Weather::Calm {
                posted.buffer.poison();
            }
        }
    }

    /// Checks the message that a receive has got or seen, and gives its id.
    fn on_message(
        &mut self,
        receive: usize,
        done: &Completion,
        bytes: Option<Vec<u8>>,
        olen: usize,
    ) -> usize {
        let now = self.tick();
        let posted = &self.posted[receive];
        let id = match (posted.tagged, &bytes) {
            _ if done.flags & FI_REMOTE_CQ_DATA != 0 => done.data as usize,
            (false, Some(bytes)) => u32::from_le_bytes(*bytes.first_chunk().unwrap()) as usize,
            _ => (done.tag >> 32) as usize,
        };
        let sent = &self.sent[id];
        assert!(self.fits(sent, receive), "{sent:?} for {posted:?}");
        assert_eq!(sent.what, What::Send(posted.tagged.then_some(done.tag)));
        assert_eq!(done.len + olen, sent.len, "{sent:?}");
        assert!(olen == 0 || done.len == posted.buffer.0.len());
        assert!(
            bytes.is_none_or(|bytes| bytes == pattern(id, done.len)),
            "wrong bytes of {sent:?}"
        );
        let to = if self.rdm {
            self.places[sent.place].rdm
        } else {
            sent.to
        };
        let context = to.map(|to| self.endpoints[to].rx[sent.rx_context]);
        assert!(context.is_none_or(|context| context == posted.context));
        let (flags, progress) = (posted.flags, posted.progress);
        if let Progress::Claiming(claimed) = progress {
            assert_eq!(id, claimed);
            self.note("a claim");
        } else if flags != FI_PEEK {
            self.sent[id].taken = Some((receive, (flags & FI_PEEK == 0).then_some(now)));
        }
        if flags & FI_PEEK == 0 || flags & FI_DISCARD != 0 {
            self.arrive(id, done);
            self.note(if olen > 0 {
                "a truncated message"
            } else {
                "a message"
            });
        }
        id
    }

    pub fn check_budget(&mut self) {
        let mut held = vec![(0, 0); self.nodes.len()];
        for endpoint in self
            .endpoints
            .iter()
            .filter(|endpoint| endpoint.stage != Stage::Closed)
        {
            let report = self.nodes[endpoint.node].call(|engine| engine.report(endpoint.id));
            held[endpoint.node].0 += report.unexpected_bytes;
            held[endpoint.node].1 += report.unexpected_messages;
        }
        for (node, (bytes, messages)) in self.nodes.iter().zip(held) {
            let limit = node.settings.unexpected_bytes + SMALL * messages;
            assert!(bytes <= limit, "{bytes} unexpected bytes exceed {limit}");
        }
    }

    /// With the extensions, an unexpected message is in nobody's way. It must be at rest.
    pub fn check_nothing_is_held_up(&self) {
        for sent in self
            .sent
            .iter()
            .filter(|sent| !sent.cancelled && sent.flaw.is_none())
        {
            if self.label(sent).is_none() {
                assert!(sent.silent || sent.outcome.is_some(), "held up: {sent:?}");
            } else if sent.taken.is_none() {
                let context = sent.to.map(|to| self.endpoints[to].rx[sent.rx_context]);
                for (id, posted) in self.posted.iter().enumerate() {
                    let waits =
                        posted.progress == Progress::Waiting && Some(posted.context) == context;
                    assert!(
                        !(waits && self.fits(sent, id)),
                        "{sent:?} misses {posted:?}"
                    );
                }
            }
        }
    }

    /// The injected messages that have neither failed nor arrived. That leaves out those with an
    /// unfinished send behind them or on another context, which may be matched first and then has to
    /// complete first.
    pub fn undelivered_injects(&self) -> impl Iterator<Item = &Sent> {
        let is_inject = |sent: &Sent| sent.flags & FI_INJECT != 0;
        let is_due = |sent: &&Sent| {
            self.label(sent).is_some()
                && !sent.arrived
                && sent.outcome.is_none_or(|outcome| outcome.is_ok())
        };
        let due: Vec<_> = self.sent.iter().filter(is_due).collect();
        (0..due.len()).filter_map(move |index| {
            let own = due[index];
            let may_go_first = |(at, other): (usize, &&Sent)| {
                (other.from, other.to) == (own.from, own.to)
                    && !is_inject(other)
                    && (at >= index || other.tx_context != own.tx_context)
            };
            (!due.iter().enumerate().any(may_go_first)).then_some(own)
        })
    }

    fn must_arrive(&self, sent: &Sent) -> bool {
        let succeeded = match sent.outcome {
            Some(outcome) => outcome.is_ok(),
            // Nobody is left to hear of an inject that fails after a close.
            None if sent.dropped => {
                self.weather == Weather::Closing
                    && sent.silent
                    && (sent.flags & FI_INJECT != 0 || sent.implied)
            }
            None => sent.silent,
        };
        let is_there = |to: usize| {
            let to = &self.endpoints[to];
            !matches!(to.stage, Stage::ShutDown | Stage::Closed)
                && !self.contexts[to.rx[0]].has_swallowed
        };
        let is_stale =
            |to: usize| self.stale.contains(&(sent.from, to)) || self.shadowed.contains(&to);
        // A stream that one side has ended is not resumed.
        let is_unresumed = self.resets && self.has_drained;
        let may_be_lost =
            self.weather >= Weather::Lossy || is_unresumed || sent.to.is_some_and(is_stale);
        succeeded
            && sent.flaw.is_none()
            && !self.region_is_closed(sent)
            && sent.to.is_some_and(is_there)
            && (!may_be_lost || sent.is_acknowledged())
    }

    /// If a message has completed and is missing, and a later one has arrived, the sender must know.
    /// The base protocol cannot tell a peer that has dropped its input from one that has read it.
    fn check_gap(&self, id: usize) {
        let later = &self.sent[id];
        let Some(to) = later.to.filter(|_| later.arrived && self.rdm) else {
            return;
        };
        let ends = [later.from, to].map(|index| &self.endpoints[index]);
        if !self.are_extended(ends.map(|end| end.node)) {
            return;
        }
        let is_whole = |end: &&Endpoint| {
            let has_swallowed = |&context: &usize| self.contexts[context].has_swallowed;
            end.stage == Stage::Up && !end.tx.contains(&false) && !end.rx.iter().any(has_swallowed)
        };
        let is_missing = |sent: &&Sent| {
            let is_complete = sent.outcome == Some(Ok(())) && sent.flaw.is_none();
            is_complete && self.label(sent).is_some() && !sent.arrived
        };
        let mut earlier = self.earlier(id).into_iter().map(|other| &self.sent[other]);
        if let Some(missing) = earlier
            .find(is_missing)
            .filter(|_| ends.iter().all(is_whole))
        {
            assert!(
                self.gaps.contains(&ends[0].node),
                "a silent gap: {missing:?}"
            );
        }
    }

    /// A receive takes the first message of a sender that fits it, and completes in that order.
    fn check_order(&self, id: usize) {
        let later = &self.sent[id];
        let Some((receive, completed)) = later.taken else {
            return;
        };
        for earlier in &self.sent[..id] {
            if (
                earlier.from,
                earlier.to,
                earlier.tx_context,
                earlier.rx_context,
            ) == (later.from, later.to, later.tx_context, later.rx_context)
                && let Some((first, before)) = earlier.taken
                && self.fits(earlier, receive)
            {
                let in_order = before
                    .zip(completed)
                    .is_none_or(|(before, after)| before < after);
                assert!(
                    in_order && first <= receive,
                    "{later:?} has overtaken {earlier:?}"
                );
            }
        }
    }

    /// Everything is at rest, and all receives have been cancelled.
    pub fn check_round(&mut self) {
        for posted in &self.posted {
            assert_eq!(posted.progress, Progress::Done, "it never ends: {posted:?}");
        }
        for (id, sent) in self.sent.iter().enumerate() {
            let has_ended = sent.outcome.is_some() || sent.silent || sent.dropped;
            assert!(has_ended, "it never ends: {sent:?}");
            if self.is_trusting() && self.must_arrive(sent) {
                let is_seen = sent.has_data || self.label(sent).is_some();
                assert!(sent.arrived || !is_seen, "it never arrives: {sent:?}");
                self.check_region(id);
            }
            if self.is_trusting() {
                self.check_gap(id);
            }
            if self.weather <= Weather::Closing {
                self.check_order(id);
            }
        }
        if self.weather == Weather::Calm {
            // A message may be received long after those behind it.
            for id in 0..self.sent.len() {
                if self.label(&self.sent[id]).is_none() {
                    self.check_nothing_has_passed(id);
                }
            }
        }
        for (index, endpoint) in self.endpoints.iter().enumerate() {
            assert_ne!(endpoint.stage, Stage::Connecting, "it never connects");
            if let Some(peer) = endpoint.peer.filter(|_| self.is_trusting()) {
                let is_up = |index: usize| self.endpoints[index].stage == Stage::Up;
                assert_eq!(is_up(index), is_up(peer), "only one side is connected");
            }
        }
        self.check_counters();
    }

    /// Only its counter shows that an inject has ended, and that it has done so once.
    fn check_counters(&mut self) {
        for index in 0..self.endpoints.len() {
            let own = self.sent.iter().filter(|sent| sent.from == index);
            let may_be_noticed = |sent: &&Sent| {
                !sent.is_acknowledged() && (sent.flaw.is_some() || self.region_is_closed(sent))
            };
            let dropped = own.clone().filter(|sent| sent.dropped).count() as u64;
            let notices = own.filter(may_be_noticed).count() as u64;
            let endpoint = &self.endpoints[index];
            let count = endpoint.counter.value() + endpoint.counter.errors();
            let most = if self.is_trusting() {
                let gaps = self.gaps.iter().filter(|&&node| node == endpoint.node);
                endpoint.due + notices + gaps.count() as u64
            } else {
                u64::MAX
            };
            let expected = endpoint.due.saturating_sub(dropped)..=most;
            assert!(
                expected.contains(&count),
                "a count of {count}, not {expected:?}"
            );
            self.endpoints[index].due = count;
        }
    }
}
