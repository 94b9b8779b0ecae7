//! The collective groups of an engine's endpoints, and their way to the peers.

use std::collections::VecDeque;

use foldhash::HashMap;

use super::endpoints::{GroupEvent, GroupId};
use super::peer::Peer;
use super::peers::Peers;
use super::rdm::Rdm;
use super::resources::Resources;
use crate::addr::Addr;
use crate::error::{Errno, Result};
use crate::mem::{Operands, Sink, Source, heap};
use crate::proto::{
    AssociationKey, Body, COLLECTIVE_CONTEXT, Call, ContextId, EndpointKey, Events, Finished,
    Group, Label, Members, Operation, Pattern, Place, Receive, RxQueueKey, Task, Transmit,
    join_tag, plan, post_receive,
};
use crate::queue::{Completion, Failure, Part, Report, Style};
use crate::sys::{FI_COLLECTIVE, FI_DELIVERY_COMPLETE};

pub struct Member {
    /// Its index in the address vector.
    index: u64,
    addr: Addr,
    /// Why its association has ended. Whatever is at the address afterwards does not know the group.
    loss: Option<Errno>,
}

impl Member {
    pub fn new(index: u64, addr: Addr) -> Self {
        let loss = None;
        Self { index, addr, loss }
    }

    pub fn addr(&self) -> Addr {
        self.addr
    }
}

/// What an endpoint joins.
pub struct Membership {
    pub members: Vec<Member>,
    /// The endpoint's own place among them.
    pub rank: usize,
    /// Stands for their addresses, unless it is empty.
    pub key: Vec<u8>,
    /// Hears how the join ends, under the engine's lock.
    pub notify: Box<dyn FnMut(Result<()>) + Send>,
}

struct Roster {
    id: GroupId,
    endpoint: EndpointKey,
    queue: RxQueueKey,
    membership: Membership,
    /// The join has succeeded, so every member has been listening.
    has_joined: bool,
}

/// So many closed groups stay, to discard the messages of members that have yet to close theirs.
const MAX_RETIRED: usize = 256;

#[derive(Default)]
pub struct Collectives {
    groups: HashMap<GroupId, (Group, Roster)>,
    /// The oldest is first.
    retired: VecDeque<GroupId>,
}

/// The parts of an engine that carry messages.
type EngineParts<'a> = (&'a mut Peers, &'a mut Resources);

impl Collectives {
    pub fn is_empty(&self) -> bool {
        self.groups.is_empty()
    }

    /// Forgets the groups of an endpoint that has closed, or without one all groups.
    pub fn forget(&mut self, endpoint: Option<EndpointKey>) {
        self.groups
            .retain(|_, (_, roster)| endpoint.is_some_and(|key| key != roster.endpoint));
    }

    fn with<T>(
        &mut self,
        id: GroupId,
        (peers, res): EngineParts<'_>,
        work: impl FnOnce(&mut Group, &mut Port<'_>) -> T,
    ) -> Option<T> {
        let (group, roster) = self.groups.get_mut(&id)?;
        let result = work(group, &mut Port { roster, peers, res });
        if group.is_retired() && !std::mem::take(&mut roster.membership.members).is_empty() {
            self.retired.push_back(id);
        }
        if self.retired.len() > MAX_RETIRED
            && let Some((_, roster)) = &mut self
                .retired
                .pop_front()
                .and_then(|id| self.groups.remove(&id))
        {
            Port { roster, peers, res }.cancel_receives();
        }
        Some(result)
    }

    pub fn join(
        &mut self,
        (endpoint, id): (EndpointKey, GroupId),
        membership: Membership,
        (peers, res): EngineParts<'_>,
    ) -> Result<()> {
        let queue = res.endpoints[endpoint].bindings().collective_queue;
        let (queue, mut random) = (queue.ok_or(Errno::NOSYS)?, [0; 8]);
        res.reactor.net().random(&mut random)?;
        let Membership { members, key, .. } = &membership;
        let place = Place {
            size: members.len(),
            rank: membership.rank,
            root: 0,
        };
        let tag = join_tag(members.iter().map(Member::addr), key);
        let group = Group::new(place, tag, u64::from_ne_bytes(random))?;
        self.groups.try_reserve(1)?;
        let roster = Roster {
            id,
            endpoint,
            queue,
            membership,
            has_joined: false,
        };
        self.groups.insert(id, (group, roster));
        self.with(id, (peers, res), |group, port| group.advance(port));
        Ok(())
    }

    pub fn leave(&mut self, id: GroupId, engine: EngineParts<'_>) {
        self.with(id, engine, |group, port| group.close(port));
    }

    /// Where `endpoint` stands in a group, with the `root` at this index of the address vector.
    pub fn place(
        &self,
        (endpoint, id): (EndpointKey, GroupId),
        root: Option<u64>,
    ) -> Result<Place> {
        let own = (self.groups.get(&id))
            .filter(|(group, roster)| roster.endpoint == endpoint && !group.is_closed());
        let Membership { members, rank, .. } = &own.ok_or(Errno::INVAL)?.1.membership;
        let is_root = |member: &Member| root.is_none_or(|index| member.index == index);
        Ok(Place {
            size: members.len(),
            rank: *rank,
            root: members.iter().position(is_root).ok_or(Errno::INVAL)?,
        })
    }

    pub fn post(
        &mut self,
        id: GroupId,
        (call, operands, context): (&Call, Operands, usize),
        engine: EngineParts<'_>,
    ) -> Result<()> {
        let posted = self.with(id, engine, |group, port| {
            let res = &mut *port.res;
            if group.backlog() >= res.endpoints[port.roster.endpoint].options().tx_size.max(1) {
                return Err(Errno::AGAIN);
            }
            heap::check()?;
            let plan = plan(call, &operands)?;
            let scratch = res.pools.tx.buffers.take(plan.scratch)?;
            group.post(Task::new(plan, operands, scratch, context), port)
        });
        posted.unwrap_or(Err(Errno::INVAL))
    }

    /// Passes on what has happened to the groups, and whatever that makes happen at once.
    pub fn advance(&mut self, (peers, res): EngineParts<'_>) {
        while let Some(event) = res.endpoints.pop_group_event() {
            match event {
                GroupEvent::Finished(id, finished) => {
                    self.with(id, (peers, res), |group, port| {
                        group.on_finished(finished, port)
                    });
                }
                GroupEvent::Lost(endpoint, addr, error) => {
                    for (_, roster) in self
                        .groups
                        .values_mut()
                        .filter(|it| it.1.endpoint == endpoint)
                    {
                        let members = roster.membership.members.iter_mut();
                        for member in members.filter(|member| member.addr == addr) {
                            member.loss = Some(error);
                        }
                    }
                    if let Some(queue) = res.endpoints.collective_queue(endpoint) {
                        (res.pools.rx.matcher).fail_directed(
                            (queue, addr),
                            error,
                            &mut res.endpoints,
                        );
                    }
                }
            }
        }
    }
}

/// Joins one group to its engine.
struct Port<'a> {
    roster: &'a mut Roster,
    peers: &'a mut Peers,
    res: &'a mut Resources,
}

impl Port<'_> {
    fn report(&self, flags: u64, part: Part) -> Report {
        Report {
            context: self.roster.id,
            flags,
            style: Style::Part(part),
        }
    }

    /// Keeps the dial to a member that has died from going on for `FI_TCP_CONNECT_TIMEOUT`.
    fn expect(&mut self, key: AssociationKey) {
        let peer = self.peers.get_mut(key).filter(|_| self.roster.has_joined);
        if let Some(dialer) = peer.and_then(|peer| peer.link_mut().dialer_mut()) {
            dialer.set_was_there();
        }
    }

    /// Writes at once: some member is waiting, and nothing follows that the message could leave with.
    fn transmit(
        &mut self,
        to: usize,
        (tag, data): (u64, Option<u64>),
        source: Source,
        report: Report,
    ) -> Result<()> {
        let (endpoint, member) = (self.roster.endpoint, &self.roster.membership.members[to]);
        member.loss.map_or(Ok(()), Err)?;
        let known = self.res.endpoints[endpoint].route(member.index);
        let key = match known.filter(|&key| self.peers.get(key).is_some_and(Peer::is_active)) {
            Some(key) => key,
            None => Rdm::new(self.peers, self.res).resolve(endpoint, member.index)?,
        };
        let transmit = &mut Transmit {
            operation: Operation::Send { tag: Some(tag) },
            body: Body::Lent(source),
            data,
            report,
            tx_context: 0,
            rx_context: COLLECTIVE_CONTEXT,
        };
        self.expect(key);
        let res = &mut *self.res;
        let posted = self.peers.with(key, |peer| {
            let sender = peer.association_mut().sender_mut();
            sender.post(transmit, &mut res.pools.tx, &res.endpoints)?;
            match peer.dialer() {
                Some(_) => peer.on_early_post(res.reactor.now(), res),
                None => peer.flush(res),
            }
            Ok(())
        });
        posted.unwrap_or(Err(Errno::NOTCONN))
    }

    fn post_receive(&mut self, receive: &mut Receive, loss: Option<Errno>) -> Result<()> {
        let (queue, res) = (self.roster.queue, &mut *self.res);
        let (to, rx) = ((queue, Some(self.roster.endpoint)), &mut res.pools.rx);
        let (limit, own) = (rx.store.budget().index_limit(), rx.matcher.queue(queue));
        // What a lost member has sent before it went still counts.
        if let Some(error) = loss {
            own.unexpected(true)
                .find(receive.pattern, limit)
                .ok_or(error)?;
        }
        let posted = own.posted_count();
        post_receive(to, receive, rx, self.peers, &mut res.endpoints)?;
        if let Some(source) = receive.pattern.label.source
            && rx.matcher.queue(queue).posted_count() > posted
            && let Some(key) = Rdm::new(self.peers, res).watch(to, source)
        {
            self.expect(key);
        }
        while let Some(key) = self.peers.pop_with_output() {
            self.peers.with(key, |peer| peer.flush(self.res));
        }
        Ok(())
    }
}

impl Members for Port<'_> {
    fn send(&mut self, to: u32, (tag, source): (u64, Result<Source>), part: Part, confirmed: bool) {
        let report = self.report(if confirmed { FI_DELIVERY_COMPLETE } else { 0 }, part);
        let sent =
            source.and_then(|source| self.transmit(to as usize, (tag, None), source, report));
        if let Err(error) = sent {
            let event = GroupEvent::Finished(self.roster.id, Finished::Sent(Err(error)));
            self.res.endpoints.push_group_event(event);
        }
    }

    fn receive(
        &mut self,
        from: Option<u32>,
        (tag, ignore): (u64, u64),
        sink: Result<Sink>,
        part: Part,
    ) {
        let member = from.map(|rank| &self.roster.membership.members[rank as usize]);
        let (source, loss) = (member.map(Member::addr), member.and_then(|it| it.loss));
        let report = self.report(0, part);
        let posted = sink.and_then(|sink| {
            let label = Label { source, tag };
            let receive = &mut Receive {
                sink,
                tagged: true,
                pattern: Pattern { label, ignore },
                report: report.clone(),
            };
            self.post_receive(receive, loss)
        });
        if let Err(error) = posted {
            let (queue, completion) = (self.roster.queue, Completion::new(0, 0));
            (self.res.endpoints).push_unmatched(queue, Some(&report), completion, Some(error));
        }
    }

    fn notify_all(&mut self, tag: u64, error: Errno) {
        let Membership { members, rank, .. } = &self.roster.membership;
        let (size, own) = (members.len(), *rank);
        tracing::warn!("a collective group of {size} members has broken: {error}");
        for rank in (0..size).filter(|&rank| rank != own) {
            let (notice, report) = ((tag, Some(error.0 as u64)), self.report(0, Part::default()));
            // A member that cannot be reached finds the same of us.
            let _ = self.transmit(rank, notice, Source::default(), report);
        }
    }

    fn cancel_receives(&mut self) -> usize {
        let (roster, res) = (&*self.roster, &mut *self.res);
        let mut cancel =
            || (res.pools.rx.matcher).cancel_receive(roster.queue, roster.id, &mut res.endpoints);
        std::iter::from_fn(|| cancel().then_some(())).count()
    }

    fn complete_join(&mut self, result: Result<()>) {
        self.roster.has_joined = result.is_ok();
        (self.roster.membership.notify)(result);
    }

    /// ROFI waits for the entry on a queue with selective completion, and counts only its own writes.
    fn complete(&mut self, context: usize, result: Result<()>) {
        let (endpoint, index) = (self.roster.endpoint, 0);
        if let Some(binding) = self.res.endpoints.tx(ContextId { endpoint, index }) {
            let failure = result.err().map(Failure::from);
            binding
                .queue
                .push(Completion::new(context, FI_COLLECTIVE), failure);
        }
    }

    fn recycle(&mut self, scratch: Vec<u8>) {
        self.res.pools.tx.buffers.give(scratch);
    }
}
