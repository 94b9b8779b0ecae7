//! Applications that post and cancel operations, and what they remember of each.

use tcp_fi::for_simulation::engine::Engine;
use tcp_fi::for_simulation::mem::Source;
use tcp_fi::for_simulation::mem::atomic::Atomic;
use tcp_fi::for_simulation::proto::{Body, Operation, Receive, Transmit};
use tcp_fi::for_simulation::proto::{Label, Pattern};
use tcp_fi::for_simulation::queue::{Report, Style};
use tcp_fi::for_simulation::sys::*;
use tcp_fi::for_simulation::wire::frame::{MAX_ATOMIC_SIZE, Segment, Segments};
use tcp_fi::for_simulation::{Errno, Result};

use super::memory::{Buffer, pattern};
use super::world::{Endpoint, Stage, Weather, World};

/// Any receive has room for the id at the start of a message.
pub const MIN_ROOM: usize = 4;
/// A tag's upper half is the id of its message, which all receives ignore.
const ID_BITS: u64 = !0 << 32;
/// The contexts of receives start here, and those of transmits at 1.
pub const RECEIVES: usize = 1 << 30;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum What {
    Send(Option<u64>),
    Write,
    /// Perhaps of what an earlier write has stored.
    Read(Option<usize>),
    /// An exclusive or, so that doing it twice shows. It may fetch.
    Xor(bool),
    /// A comparison that succeeds.
    Swap,
}

#[derive(Debug)]
pub struct Sent {
    pub from: usize,
    pub place: usize,
    /// The endpoint that was there when it was posted.
    pub to: Option<usize>,
    pub tx_context: usize,
    pub rx_context: usize,
    pub what: What,
    pub len: usize,
    pub has_data: bool,
    pub flags: u64,
    /// Its success has no entry: it comes from an inject call, or has not asked for one.
    pub silent: bool,
    /// The entry of a later operation has told the application that it is complete.
    pub implied: bool,
    /// When it was posted, and when its target was first known to have carried it out.
    pub posted_at: usize,
    pub seen_at: Option<usize>,
    pub region: Option<usize>,
    /// What is wrong with it.
    pub flaw: Option<Errno>,
    pub source: Buffer,
    pub result: Buffer,
    pub outcome: Option<Result<()>>,
    pub cancelled: bool,
    /// Its context has closed.
    pub dropped: bool,
    /// The receive that has taken it, and when that completed if it was not a peek.
    pub taken: Option<(usize, Option<usize>)>,
    pub arrived: bool,
}

impl Sent {
    pub fn fetches(&self) -> bool {
        matches!(self.what, What::Read(_) | What::Xor(true) | What::Swap)
    }

    pub fn is_acknowledged(&self) -> bool {
        let levels = FI_DELIVERY_COMPLETE | FI_MATCH_COMPLETE | FI_COMMIT_COMPLETE;
        self.fetches() || self.flags & levels != 0
    }

    /// What its region holds at first.
    pub fn before(&self) -> Vec<u8> {
        pattern(!self.region.unwrap_or(0), self.len)
    }

    pub fn end_loans(&self) {
        self.source.poison();
        self.result.poison();
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Progress {
    Waiting,
    /// A peek has claimed this message.
    Reserved(usize),
    Claiming(usize),
    Done,
}

#[derive(Debug)]
pub struct Posted {
    pub context: usize,
    /// The endpoint that takes it back when it closes.
    pub through: Option<usize>,
    pub tagged: bool,
    pub pattern: Pattern,
    pub flags: u64,
    pub buffer: Buffer,
    pub progress: Progress,
    pub posted_at: usize,
}

impl World {
    /// Something that is wrong with an operation ends a connection without the extensions.
    fn may_refuse(&self, nodes: [usize; 2]) -> bool {
        self.are_extended(nodes) || self.weather >= Weather::Lossy
    }

    fn plan_transmit(&mut self) -> Option<Sent> {
        let id = self.sent.len();
        let from = self.any_endpoint(|stage| stage == Stage::Up)?;
        let (dice, endpoint) = (&mut self.dice, &self.endpoints[from]);
        let (place, to) = match self.rdm {
            true => Some(dice.below(self.places.len())).map(|at| (at, self.places[at].rdm))?,
            false => (endpoint.place, endpoint.peer),
        };
        let tx_context = dice.any((0..endpoint.tx.len()).filter(|&index| endpoint.tx[index]))?;
        let what = match dice.below(12) {
            0..=4 => What::Send(Some((id as u64) << 32 | dice.below(4) as u64)),
            5..=7 => What::Send(None),
            8 | 9 => What::Write,
            10 => What::Read(None),
            _ => dice.pick(&[What::Xor(false), What::Xor(true), What::Swap]),
        };
        let mut sent = Sent {
            from,
            place,
            to,
            tx_context,
            rx_context: dice.below(self.places[place].contexts) + 2 * usize::from(dice.one_in(40)),
            what,
            len: match dice.one_in(4) {
                true => dice.below(self.max_len),
                false => dice.size(self.max_len),
            },
            has_data: dice.one_in(2) && what != What::Read(None),
            flags: dice.pick(&[0, 0, FI_DELIVERY_COMPLETE])
                | if dice.one_in(6) { FI_MORE } else { 0 },
            silent: false,
            implied: false,
            posted_at: self.clock,
            seen_at: None,
            region: None,
            flaw: None,
            source: Buffer::default(),
            result: Buffer::default(),
            outcome: None,
            cancelled: false,
            dropped: false,
            taken: None,
            arrived: false,
        };
        match what {
            What::Send(_) if dice.one_in(8) => sent.flags |= FI_MATCH_COMPLETE,
            What::Write if dice.one_in(8) => sent.flags |= FI_COMMIT_COMPLETE,
            What::Xor(_) | What::Swap => sent.len = sent.len.min(MAX_ATOMIC_SIZE),
            _ => {}
        }
        if !sent.fetches() && dice.one_in(4) {
            let limit = self.nodes[endpoint.node].settings.max_inject;
            sent.len %= 1 + limit.min(if self.obstacles { limit } else { 128 });
            sent.silent = !dice.one_in(4);
            sent.flags = FI_INJECT | if sent.silent { 0 } else { sent.flags };
        }
        if !sent.is_acknowledged() && sent.flags & FI_INJECT == 0 {
            sent.silent = dice.one_in(4);
        }
        if self.obstacles && dice.one_in(12) {
            sent.flags |= FI_FENCE;
        }
        sent.has_data |= what == What::Send(None) && sent.len < MIN_ROOM;
        Some(sent)
    }

    /// Gives it a region at its target, and finds what will be wrong with it.
    fn aim(&mut self, sent: &mut Sent) {
        let target = match self.rdm {
            true => self.places[sent.place].node,
            false => sent.to.map(|to| self.endpoints[to].node),
        };
        let Some(target) = target else {
            return;
        };
        let nodes = [self.endpoints[sent.from].node, target];
        let is_earlier_write = |&id: &usize| {
            let write: &Sent = &self.sent[id];
            (
                write.what,
                write.from,
                write.to,
                write.tx_context,
                write.flaw,
            ) == (What::Write, sent.from, sent.to, sent.tx_context, None)
        };
        let write = (0..self.sent.len())
            .rfind(is_earlier_write)
            .unwrap_or(usize::MAX);
        match sent.what {
            What::Send(_) => {}
            _ if self.may_refuse(nodes) && self.dice.one_in(12) => sent.flaw = Some(Errno::ACCES),
            What::Read(_) if self.weather == Weather::Calm && write < self.sent.len() => {
                sent.what = What::Read(Some(write));
                (sent.region, sent.len) = (self.sent[write].region, self.sent[write].len);
            }
            _ => {
                sent.region = Some(self.exposed.len());
                self.expose(target, &sent.before());
            }
        }
        if sent.rx_context >= self.places[sent.place].contexts {
            sent.flaw = Some(Errno::INVAL);
        }
        let is_atomic = matches!(sent.what, What::Xor(_) | What::Swap);
        if !self.are_extended(nodes) && (is_atomic || sent.rx_context > 0) {
            sent.flaw = Some(Errno::OPNOTSUPP);
        }
        if !self.nodes[nodes[0]].trusts(&self.nodes[nodes[1]]) {
            sent.flaw = Some(Errno::ACCES);
        }
    }

    fn segments(&mut self, sent: &Sent) -> Segments {
        let key = sent.region.map_or(u64::MAX, |key| key as u64);
        let (count, mut addr) = (1 + self.dice.below(4), 0);
        let segment = |index| {
            let left = sent.len - addr as usize;
            let len = if index == count {
                left
            } else {
                self.dice.below(left + 1)
            } as u64;
            let segment = Segment { addr, len, key };
            addr += len;
            segment
        };
        (1..=count).map(segment).collect()
    }

    fn goes_one_way(&self, sent: &Sent) -> bool {
        let node = |endpoint: usize| self.endpoints[endpoint].node;
        node(sent.from) == 0 && sent.to.is_some_and(|to| node(to) != 0) && !sent.is_acknowledged()
    }

    pub fn transmit(&mut self) {
        let Some(mut sent) = self.plan_transmit() else {
            return;
        };
        if self.one_way && !self.goes_one_way(&sent) {
            return;
        }
        self.aim(&mut sent);
        if self.one_way && sent.flaw.is_some() {
            return;
        }
        let id = self.sent.len();
        if !matches!(sent.what, What::Read(_)) {
            sent.source = self.arena.holding(&pattern(id, sent.len));
        }
        if sent.fetches() {
            sent.result = self.arena.poisoned(sent.len);
        }
        let mut compare = Buffer::default();
        let operation = match sent.what {
            What::Send(tag) => Operation::Send { tag },
            What::Write => Operation::Write(self.segments(&sent)),
            What::Read(_) => Operation::Read(self.segments(&sent), sent.result.0.into()),
            What::Xor(_) | What::Swap => {
                let op = if sent.what == What::Swap {
                    compare = self.arena.holding(&sent.before());
                    FI_CSWAP
                } else {
                    FI_BXOR
                };
                Operation::Atomic {
                    atomic: Atomic::new(FI_UINT8, op).unwrap(),
                    segments: self.segments(&sent),
                    compare: Source::from(compare.0),
                    result: sent.fetches().then(|| sent.result.0.into()),
                }
            }
        };
        let transmit = &mut Transmit {
            operation,
            body: Body::Lent(sent.source.0.into()),
            data: sent.has_data.then_some(id as u64),
            report: Report {
                context: 1 + id,
                flags: sent.flags | if sent.silent { 0 } else { FI_COMPLETION },
                style: if sent.silent && sent.flags & FI_INJECT != 0 {
                    Style::Inject
                } else {
                    Style::Plain
                },
            },
            tx_context: sent.tx_context as u8,
            rx_context: sent.rx_context as u8,
        };
        let endpoint = &mut self.endpoints[sent.from];
        let result = self.nodes[endpoint.node]
            .call(|engine| engine.transmit(endpoint.id, sent.place as u64, transmit, true));
        compare.poison();
        if result.is_err() || sent.flags & FI_INJECT != 0 {
            sent.source.poison();
        }
        match result {
            Ok(()) => {
                endpoint.due += 1;
                self.sent.push(sent);
            }
            Err(error) => self.check_refusal(&sent, error),
        }
    }

    pub fn cancel_transmit(&mut self) {
        let waiting = (0..self.sent.len()).filter(|&id| !self.sent[id].dropped);
        let Some(id) = self.dice.any(waiting.rev().take(8)) else {
            return;
        };
        let sent = &mut self.sent[id];
        let endpoint = &mut self.endpoints[sent.from];
        let cancel = |engine: &mut Engine| {
            engine.cancel_transmit(endpoint.id, sent.tx_context as u8, 1 + id)
        };
        if self.nodes[endpoint.node].call(cancel) {
            sent.cancelled = true;
            endpoint.due -= 1;
            self.reap();
            assert_eq!(self.sent[id].outcome, Some(Err(Errno::CANCELED)));
            self.note("a cancelled transmit");
        }
    }

    pub fn drop_transmits(&mut self, which: impl Fn(&Sent) -> bool) {
        for sent in self.sent.iter_mut().filter(|sent| which(sent)) {
            sent.dropped = true;
            sent.end_loans();
        }
    }

    /// Closes a region that operations may be using.
    pub fn close_any_region(&mut self) {
        let recent = (0..self.exposed.len()).rev().take(4);
        if let Some(key) = self.dice.any(recent)
            && (0..self.nodes.len()).all(|node| self.may_refuse([node, node]))
        {
            self.close_region(key);
        }
    }

    pub fn receive(&mut self) {
        let open = (0..self.contexts.len()).filter(|&context| self.contexts[context].open);
        let Some(context) = self.dice.any(open) else {
            return;
        };
        let dice = &mut self.dice;
        let tagged = !dice.one_in(3);
        let source = self.places[dice.below(self.places.len())].addr.into();
        let pattern = Pattern {
            label: Label {
                source: (self.rdm && dice.one_in(4)).then_some(source),
                tag: if tagged { dice.below(4) as u64 } else { 0 },
            },
            ignore: ID_BITS | dice.pick(&[0, 0, 1, 2, 3]),
        };
        let flags = match dice.below(8) {
            6 if tagged => FI_PEEK | dice.pick(&[0, FI_CLAIM, FI_CLAIM, FI_DISCARD]),
            7 => FI_MULTI_RECV,
            _ => 0,
        };
        let room = match dice.one_in(3) {
            true => dice.size(self.max_len),
            false => self
                .longest_message(context, tagged)
                .max(self.max_len.min(2000)),
        };
        self.add_receive(context, tagged, pattern, flags, room);
    }

    fn add_receive(
        &mut self,
        context: usize,
        tagged: bool,
        pattern: Pattern,
        flags: u64,
        room: usize,
    ) {
        let through = self
            .endpoints
            .iter()
            .position(|endpoint| endpoint.stage != Stage::Closed && endpoint.rx.contains(&context));
        let posted_at = self.tick();
        self.posted.push(Posted {
            posted_at,
            context,
            through: through.filter(|_| flags & FI_PEEK == 0 && self.dice.one_in(2)),
            tagged,
            pattern,
            flags,
            buffer: self.arena.poisoned(room.max(MIN_ROOM)),
            progress: Progress::Waiting,
        });
        self.post_receive(self.posted.len() - 1).unwrap();
    }

    fn post_receive(&mut self, id: usize) -> Result<()> {
        let posted = &self.posted[id];
        let receive = &mut Receive {
            sink: posted.buffer.0.into(),
            tagged: posted.tagged,
            pattern: posted.pattern,
            report: Report {
                context: RECEIVES + id,
                flags: posted.flags,
                style: Style::Plain,
            },
        };
        let context = &self.contexts[posted.context];
        let through = posted.through.map(|endpoint| self.endpoints[endpoint].id);
        self.nodes[context.node].call(|engine| engine.receive(context.queue, through, receive))
    }

    /// Receives or discards a message that a peek has claimed, and tells whether there was one.
    pub fn claim(&mut self) -> bool {
        let mut all = self.posted.iter_mut().enumerate();
        let Some((id, posted, message)) = all.find_map(|(id, posted)| match posted.progress {
            Progress::Reserved(message) => Some((id, posted, message)),
            _ => None,
        }) else {
            return false;
        };
        posted.progress = Progress::Claiming(message);
        posted.flags = FI_CLAIM | self.dice.pick(&[0, 0, FI_DISCARD]);
        if let Err(error) = self.post_receive(id) {
            // An endpoint takes its messages out of a shared context when it closes.
            assert!(error == Errno::INVAL && self.weather > Weather::Calm);
            self.posted[id].progress = Progress::Done;
        }
        true
    }

    /// Posts receives for messages that wait, and tells whether there were any.
    pub fn sweep(&mut self) -> bool {
        if self.claim() {
            return true;
        }
        let count = self.posted.len();
        assert!(count < 10_000, "no number of receives is enough");
        let label = Label {
            source: None,
            tag: 0,
        };
        for endpoint in 0..self.endpoints.len() {
            let Endpoint {
                node, id, stage, ..
            } = self.endpoints[endpoint];
            // Even a call that only reports would give the scheduler a chance to wake its thread.
            let is_silent = self.one_way && node == 0;
            if stage == Stage::Closed
                || is_silent
                || self.nodes[node]
                    .call(|engine| engine.report(id))
                    .unexpected_messages
                    == 0
            {
                continue;
            }
            for context in self.endpoints[endpoint].rx.clone() {
                for tagged in [false, true] {
                    let room = self.longest_message(context, tagged);
                    self.add_receive(context, tagged, Pattern { label, ignore: !0 }, 0, room);
                }
            }
        }
        self.posted.len() > count
    }

    fn longest_message(&self, context: usize, tagged: bool) -> usize {
        let may_come = |sent: &&Sent| {
            matches!(sent.what, What::Send(tag) if tag.is_some() == tagged)
                && !sent.arrived
                && sent
                    .to
                    .is_none_or(|to| self.endpoints[to].rx.contains(&context))
        };
        let lengths = self.sent.iter().filter(may_come).map(|sent| sent.len);
        lengths.max().unwrap_or(0)
    }

    pub fn cancel_receive(&mut self, id: usize) {
        let context = &self.contexts[self.posted[id].context];
        if context.open {
            let node = &mut self.nodes[context.node];
            node.call(|engine| engine.cancel_receive(context.queue, RECEIVES + id));
            self.reap();
        }
    }

    pub fn drop_context(&mut self, context: usize) {
        self.contexts[context].open = false;
        self.drop_receives(|posted| posted.context == context);
    }

    pub fn drop_receives(&mut self, which: impl Fn(&Posted) -> bool) {
        for posted in &mut self.posted {
            if which(posted) && posted.progress != Progress::Done {
                // It may have been matched, and then its message is gone with it.
                self.contexts[posted.context].has_swallowed = true;
                posted.progress = Progress::Done;
                posted.buffer.poison();
            }
        }
    }
}
