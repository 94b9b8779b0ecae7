//! The calls that the application makes, and the turn that serves all sockets and timers.

use std::sync::Arc;
use std::time::Duration;

use super::cm::ConnectionManager;
use super::coalescer::{Coalescer, Post};
use super::collectives::{Collectives, Membership};
use super::endpoint::EndpointBindings;
use super::endpoints::{Endpoints, GroupId};
use super::keys::Token;
use super::ledger::{Account, Ledger};
use super::listeners::Listeners;
use super::peer::{Close, Peer};
use super::peers::Peers;
use super::rdm::Rdm;
use super::reactor::{Reactor, Readiness};
use super::reclaimer::{LONG, Reclaimer};
use super::report::EndpointReport;
use super::resources::Resources;
use super::stall::StallWatch;
use super::timer::Timer;
use crate::error::{Errno, Result};
use crate::mem::{Operands, heap};
use crate::net::{Event, Net, Time};
use crate::proto::{
    AssociationKey, Call, ContextId, EndpointKey, Events, INLINE_LIMIT, Place, Pools, Receive,
    ReleaseCause, RxQueueKey, RxQueueOptions, Transmit, post_receive,
};
use crate::queue::{Completion, Report, RxBinding, TxBinding};
use crate::settings::Settings;
use crate::sys::{FI_INJECT, FI_MORE, FI_PEEK};
use crate::table::av::AvTable;
use crate::table::mr::{MrTable, RegionId};

/// A post that offers a payload waits for the answer for one microsecond per this many bytes, which
/// is a small part of the time that writing them takes.
const BYTES_PER_WAIT: usize = 32 << 10;
/// It does so only if that leaves time for a round trip.
const WAIT_FROM: usize = 16 * BYTES_PER_WAIT;
/// The longest such wait, in microseconds and also in turns.
const MAX_WAIT: usize = 128;

/// After each call, its owner calls [`Self::settle`].
pub struct Engine {
    peers: Peers,
    listeners: Listeners,
    coalescer: Coalescer,
    collectives: Collectives,
    account: Account,
    stall: StallWatch,
    res: Resources,
    /// Empty, and kept for its allocation.
    events: Vec<Event>,
}

/// Turns.
impl Engine {
    pub fn new(net: Arc<dyn Net>, settings: Arc<Settings>, regions: Arc<MrTable>) -> Self {
        let mut reactor = Reactor::new(net);
        Self {
            stall: StallWatch::new(settings.stall_report, &mut reactor),
            peers: Peers::default(),
            listeners: Listeners::default(),
            coalescer: Coalescer::default(),
            collectives: Collectives::default(),
            account: Account::new(Arc::default()),
            res: Resources {
                reactor,
                pools: Pools::new(&settings),
                reclaimer: Reclaimer::default(),
                endpoints: Endpoints::new(regions),
                read_ahead: Vec::new(),
                tasks: Vec::new(),
                unsettled: Vec::new(),
                serial: 0,
                lanes: Arc::default(),
                settings,
            },
            events: Vec::new(),
        }
    }

    /// Makes a new engine share its budget with the others on `ledger`.
    pub fn sharing(self, ledger: Arc<Ledger>) -> Self {
        let account = Account::new(ledger);
        Self { account, ..self }
    }

    /// Opens endpoints and listeners, and connects them.
    pub fn cm(&mut self) -> ConnectionManager<'_> {
        ConnectionManager::new(&mut self.peers, &mut self.listeners, &mut self.res)
    }

    #[inline(always)]
    pub fn reactor(&self) -> &Reactor {
        &self.res.reactor
    }

    #[inline(always)]
    pub fn coalescer(&mut self) -> &mut Coalescer {
        &mut self.coalescer
    }

    /// Says whether the following calls are the progress thread's.
    pub fn set_unattended(&mut self, is_unattended: bool) {
        self.res.pools.tx.is_unattended = is_unattended;
    }

    pub fn wake_sleepers(&mut self) {
        self.res.reactor.wake_sleepers();
    }

    /// The last post has taken until now, so the time since is no pause of the application's.
    pub fn resume_run(&mut self) {
        self.coalescer.resume(&mut self.res);
    }

    /// Writes what is held, because the application has stopped posting by `now`.
    #[inline(always)]
    pub fn end_run(&mut self, now: Time) {
        self.coalescer.end_run(now, &mut self.peers, &mut self.res);
    }

    #[inline(always)]
    fn begin_turn(&mut self) {
        let now = self.res.reactor.begin_turn();
        self.reconcile_budget();
        (self.coalescer).begin_turn(now, &mut self.peers, &mut self.res);
        self.settle_names();
    }

    /// Follows the address vectors, which change without a word to the engine.
    #[inline(always)]
    fn settle_names(&mut self) {
        if !self.res.unsettled.is_empty() {
            Rdm::new(&mut self.peers, &mut self.res).settle_names();
        }
    }

    /// Notices a reset that has caught completed sends, although the application takes no turn.
    pub fn watch_transit(&mut self, now: Time) {
        let mut is_in_transit = false;
        (self.peers).for_each(|peer| is_in_transit |= peer.watch_transit(now, &mut self.res));
        self.res.reactor.set_in_transit(is_in_transit);
    }

    /// Reports a program that has stalled, if that is wanted, and returns when to look again.
    pub fn watch_for_stall(&mut self) -> Option<Time> {
        self.stall.look(&self.peers, &mut self.res)
    }

    #[inline(always)]
    fn reconcile_budget(&mut self) {
        self.account.reconcile(self.res.pools.rx.store.budget_mut());
    }

    /// Makes progress with as few system calls as it can.
    #[inline(never)]
    pub fn turn(&mut self) {
        self.spin(Readiness::Unknown);
    }

    /// The same, for a caller that may know the poller's `readiness`.
    #[inline(always)]
    pub fn spin(&mut self, mut readiness: Readiness) {
        self.begin_turn();
        let (hot, detached) = (self.res.reactor.hot(), self.res.reactor.detached());
        if detached.is_some() && (detached != hot || !self.is_writable(detached)) {
            self.attach();
            readiness = Readiness::Ready;
        }
        let poll = self.res.reactor.should_poll(hot.is_some(), readiness);
        if let Some(key) = hot.filter(|_| !poll || detached.is_some()) {
            self.peers.with(
                key,
                #[inline(always)]
                |peer| peer.read_on_guess(&mut self.res),
            );
        }
        if poll || self.res.reactor.has_work() {
            self.poll_and_serve();
        }
        self.settle();
    }

    #[inline(always)]
    fn is_writable(&self, key: Option<AssociationKey>) -> bool {
        key.and_then(|key| self.peers.get(key))
            .is_some_and(Peer::is_writable)
    }

    /// Whether a turn would have nothing to do but poll.
    #[inline(always)]
    pub fn is_idle(&self) -> bool {
        let reactor = &self.res.reactor;
        self.coalescer.is_idle()
            && !reactor.has_work()
            && !reactor.has_urgent()
            && reactor.detached().is_none()
    }

    /// Takes the socket of a peer that sends all the time out of the poller, which spares each of
    /// its packets a wake-up. Nobody may sleep on the poller then, until the next full turn.
    #[cold]
    pub fn detach(&mut self) {
        if let Some(peer) = self
            .res
            .reactor
            .detach()
            .and_then(|key| self.peers.get_mut(key))
        {
            peer.detach();
        }
    }

    /// Undoes that.
    #[cold]
    pub fn attach(&mut self) {
        if let Some(key) = self.res.reactor.attach() {
            self.peers.with(key, |peer| peer.attach(&mut self.res));
        }
    }

    /// Makes progress on everything that is ready.
    pub fn full_turn(&mut self) {
        self.begin_turn();
        self.attach();
        self.poll_and_serve();
        self.settle();
    }

    /// Takes a full turn, and returns false if that leaves work which no event would announce.
    pub fn prepare_to_sleep(&mut self) -> bool {
        self.full_turn();
        !self.res.reactor.has_work()
    }

    #[inline(always)]
    fn poll_and_serve(&mut self) {
        if self.res.reactor.poll(&mut self.events) || self.res.reactor.has_work() {
            self.serve();
        }
    }

    /// Follows a poll: serves the sockets' events, the peers that are ready, and the timers.
    fn serve(&mut self) {
        let (mut events, ended) = (
            std::mem::take(&mut self.events),
            self.res.reactor.take_ended(),
        );
        // Nothing closes until all events are noted, so each token still means what it meant.
        for event in &events {
            if let Token::Peer(slot) = event.token.into()
                && let Some(key) = self.peers.key_of(slot)
            {
                self.peers.with(key, |peer| peer.note(event, &mut self.res));
            }
        }
        for _ in 0..self.res.reactor.ready_len() {
            if let Some(key) = self.res.reactor.pop_ready() {
                self.peers.with(key, |peer| peer.on_ready(&mut self.res));
                self.run_tasks();
            }
        }
        for (key, fault) in ended {
            self.close_peer(key, Close::Fault(fault));
        }
        for event in events.drain(..) {
            match event.token.into() {
                Token::Peer(_) => {}
                Token::Listener(key) => self.cm().accept_all(key),
                Token::Accepted(key) => self.listeners.advance_handshake(key, &mut self.res),
            }
            self.run_tasks();
        }
        self.events = events;
        // Timers come last: what has arrived while nobody looked is not late.
        while let Some(timer) = self.res.reactor.pop_due() {
            match timer {
                Timer::Peer(slot, timer) => {
                    if let Some(key) = self.peers.key_of(slot) {
                        self.peers
                            .with(key, |peer| peer.on_timer(timer, &mut self.res));
                    }
                }
                Timer::Budget => self.account.on_timer(),
                Timer::Stall => _ = self.watch_for_stall(),
                Timer::Accept(key) => self.cm().accept_all(key),
                Timer::Handshake(key) => {
                    self.listeners
                        .expire(key, "FI_TCP_HANDSHAKE_TIMEOUT", &mut self.res)
                }
            }
            self.run_tasks();
        }
    }

    #[inline(always)]
    fn run_tasks(&mut self) {
        if !self.res.tasks.is_empty() {
            self.cm().run_tasks();
        }
    }

    /// Does what the last call has left.
    #[inline(always)]
    pub fn settle(&mut self) {
        self.settle_peers();
        if self.res.endpoints.has_group_events() {
            self.advance_groups();
        }
    }

    #[inline(never)]
    fn advance_groups(&mut self) {
        while self.res.endpoints.has_group_events() {
            self.collectives.advance((&mut self.peers, &mut self.res));
            self.settle_peers();
        }
    }

    /// Does the tasks, and passes on the memory that has been freed: to peers that were stalled or
    /// starved, and after a large backlog to the system.
    #[inline(always)]
    fn settle_peers(&mut self) {
        self.run_tasks();
        self.reconcile_budget();
        if !self.res.pools.rx.waiters.is_empty() || self.account.is_watching() {
            self.resume_waiters();
        }
        if self.res.pools.shrink_if_drained() {
            heap::trim();
        }
    }

    fn resume_waiters(&mut self) {
        while let Some((key, has_slots)) = self
            .res
            .pools
            .rx
            .waiters
            .pop(self.res.pools.rx.store.budget())
        {
            self.peers.with(key, |peer| {
                if has_slots {
                    peer.association_mut().receiver_mut().grant_mut().relieve();
                }
                peer.service(&mut self.res);
            });
            self.run_tasks();
        }
        self.reconcile_budget();
        let rx = &self.res.pools.rx;
        let is_waiting = !rx.waiters.is_empty() && rx.store.budget().is_shared();
        self.account.watch(is_waiting, &mut self.res.reactor);
    }
}

/// Operations.
impl Engine {
    /// Only a `bounded` transmit can find its queue full.
    #[inline(always)]
    pub fn transmit(
        &mut self,
        endpoint: EndpointKey,
        dest: u64,
        transmit: &mut Transmit,
        bounded: bool,
    ) -> Result<()> {
        let owner = &mut self.res.endpoints[endpoint];
        let size = bounded.then_some(owner.options().tx_size);
        let has_room = |peer: &Peer| {
            size.is_none_or(|size| !peer.association().sender().is_full(transmit, size))
        };
        let mut known = owner.route(dest).and_then(|key| self.peers.get_mut(key));
        let hinted = known
            .as_mut()
            .and_then(|peer| peer.burst_mut().hinted_time());
        let now = hinted.unwrap_or_else(|| self.res.reactor.now());
        let is_stale = hinted.is_none() && self.res.reactor.is_stale(now);
        let key = match known.filter(|peer| !is_stale && peer.is_active() && has_room(peer)) {
            Some(peer) => peer.key(),
            None => self.find_room(endpoint, dest, is_stale, has_room)?,
        };
        let (len, index) = (transmit.body.len(), transmit.tx_context);
        let context = ContextId { endpoint, index };
        let post = Post {
            len,
            more: transmit.report.flags & FI_MORE != 0,
            is_unreported: len > INLINE_LIMIT
                && transmit.report.flags & FI_INJECT == 0
                && !self.res.endpoints.has_entry(context, &transmit.report),
        };
        let may_wait = len >= WAIT_FROM && !self.is_undecided(key, index);
        let (res, coalescer) = (&mut self.res, &mut self.coalescer);
        if hinted.is_none() {
            coalescer.begin_post(context, now, &mut self.peers, res);
        }
        let posted = self.peers.with(
            key,
            #[inline(always)]
            |peer| {
                let flags = transmit.report.flags;
                let sender = peer.association_mut().sender_mut();
                // An inject must not be held behind a lent payload, which exit can no longer read.
                let must_flush = flags & FI_INJECT != 0 && sender.lends();
                sender.post(transmit, &mut res.pools.tx, &res.endpoints)?;
                if peer.dialer().is_some() {
                    peer.on_early_post(now, res);
                } else {
                    coalescer.send_or_hold(peer, post, now, res);
                    if must_flush {
                        peer.flush(res);
                    }
                }
                Ok(())
            },
        );
        coalescer.flush_if_ripe(now, &mut self.peers, res);
        if len >= LONG && self.res.reclaimer.has_next() {
            self.reclaim_copies();
        }
        if may_wait {
            self.await_decision(key, index, len);
        }
        posted.unwrap_or(Err(Errno::NOTCONN))
    }

    /// Frees the copies of earlier peers, up to the first whose host is behind.
    fn reclaim_copies(&mut self) {
        let res = &mut self.res;
        while let Some(slot) = res.reclaimer.next() {
            let key = self.peers.key_of(slot);
            let peer = key.and_then(|key| self.peers.get_mut(key));
            // Deferred bytes are in the kernel's count, but not yet in the stream of copies.
            if let Some(peer) = peer.filter(|peer| !peer.has_deferred())
                && let left @ LONG.. = peer.link_mut().free_copies(res)
            {
                res.reclaimer.add(slot, left);
                break;
            }
        }
        self.coalescer.resume(res);
    }

    /// Whether the peer has yet to answer a rendezvous of the transmit context `index`.
    fn is_undecided(&self, key: AssociationKey, index: u8) -> bool {
        (self.peers.get(key))
            .is_some_and(|peer| peer.association().sender().queues().has_undecided(index))
    }

    /// Gives a receiver that polls the time to clear a rendezvous of `len` bytes. The payload then
    /// leaves in this call, and not after whatever the application computes next.
    #[cold]
    fn await_decision(&mut self, key: AssociationKey, index: u8, len: usize) {
        let wait = Duration::from_micros((len / BYTES_PER_WAIT).min(MAX_WAIT) as u64);
        let until = self.res.reactor.now() + wait;
        for _ in 0..MAX_WAIT {
            if !self.is_undecided(key, index) || self.res.reactor.turned() >= until {
                break;
            }
            self.full_turn();
        }
    }

    /// The peer for a transmit, after a turn if the last poll `is_stale` or the peer has no room.
    fn find_room(
        &mut self,
        endpoint: EndpointKey,
        dest: u64,
        is_stale: bool,
        has_room: impl Fn(&Peer) -> bool,
    ) -> Result<AssociationKey> {
        if is_stale {
            self.full_turn();
        }
        for is_first_try in [true, false] {
            let known = self.res.endpoints[endpoint].route(dest);
            let key = match known.filter(|&key| self.peers.get(key).is_some_and(Peer::is_active)) {
                Some(key) => key,
                None => self.cm().resolve(endpoint, dest)?,
            };
            if self.peers.get(key).is_some_and(&has_room) {
                return Ok(key);
            } else if is_first_try {
                self.turn();
            }
        }
        Err(Errno::AGAIN)
    }

    /// Directs a receive at the `source` with this index, if it has one. An endpoint that it is posted
    /// `through` must always name the same address vector.
    #[inline(always)]
    pub fn direct(
        &mut self,
        receive: &mut Receive,
        through: Option<EndpointKey>,
        source: Option<(&AvTable, u64)>,
    ) -> Result<()> {
        if let Some((av, index)) = source {
            let addr = match through {
                Some(endpoint) => self.res.endpoints[endpoint].look_up_source(av, index),
                None => av.get(index).map(|entry| entry.addr.into()),
            };
            receive.pattern.label.source = Some(addr.ok_or(Errno::INVAL)?);
        }
        Ok(())
    }

    /// If it is posted `through` an endpoint, closing that takes it back even from a shared queue.
    #[inline(always)]
    pub fn receive(
        &mut self,
        queue: RxQueueKey,
        through: Option<EndpointKey>,
        receive: &mut Receive,
    ) -> Result<()> {
        if receive.report.flags & FI_PEEK != 0 {
            self.turn();
        }
        self.settle_names();
        let res = &mut self.res;
        if let Some(endpoint) = through {
            res.endpoints[endpoint].note_receive();
        }
        let posted = match res.settings.fail_on_peer_loss {
            true => res.pools.rx.matcher.queue(queue).posted_count(),
            false => 0,
        };
        let result = post_receive(
            (queue, through),
            receive,
            &mut res.pools.rx,
            &mut self.peers,
            &mut res.endpoints,
        );
        while let Some(key) = self.peers.pop_with_output() {
            self.send_replies(key);
        }
        if self.res.settings.fail_on_peer_loss
            && let Some(source) = receive.pattern.label.source
            && self.res.pools.rx.matcher.queue(queue).posted_count() > posted
        {
            Rdm::new(&mut self.peers, &mut self.res).watch((queue, through), source);
        }
        result
    }

    fn send_replies(&mut self, key: AssociationKey) {
        let (res, coalescer) = (&mut self.res, &mut self.coalescer);
        let now = res.reactor.now();
        if let Some(endpoint) = self.peers.get(key).and_then(Peer::endpoint) {
            coalescer.begin_post(ContextId { endpoint, index: 0 }, now, &mut self.peers, res);
        }
        self.peers.with(key, |peer| {
            coalescer.send_or_hold(peer, Post::default(), now, res)
        });
    }

    /// Reports a transmit of this `kind` that could not be posted.
    pub fn fail_transmit(&mut self, tx: ContextId, report: &Report, kind: u64, error: Errno) {
        (self.res.endpoints).complete_transmit(tx, report, kind, Err(error));
    }

    /// Reports a receive that could not be posted.
    pub fn fail_receive(
        &mut self,
        queue: RxQueueKey,
        report: &Report,
        completion: Completion,
        error: Errno,
    ) {
        (self.res.endpoints).push_unmatched(queue, Some(report), completion, Some(error));
    }

    /// Cancels a transmit of the context `index` that has not started, and returns whether there was one.
    pub fn cancel_transmit(&mut self, endpoint: EndpointKey, index: u8, context: usize) -> bool {
        let res = &mut self.res;
        // What has been written must not look as if it had not.
        (self.coalescer).catch_up(res.reactor.now(), &mut self.peers, res);
        let is_own = |key| {
            self.peers
                .get(key)
                .is_some_and(|peer| peer.endpoint() == Some(endpoint))
        };
        let found = res
            .pools
            .tx
            .requests
            .find_cancellable((index, context), is_own);
        let cancelled = found.and_then(|(key, request)| {
            self.peers.with(key, |peer| {
                peer.association_mut().sender_mut().cancel(
                    request,
                    &mut res.pools.tx,
                    &mut res.endpoints,
                );
                // It may have been in the way of others.
                peer.flush(res);
            })
        });
        cancelled.is_some()
    }

    /// Whether a peek with `context` has claimed a message of `queue`.
    pub fn has_claim(&mut self, queue: RxQueueKey, context: usize) -> bool {
        self.res.pools.rx.matcher.queue(queue).has_claim(context)
    }

    /// Cancels a receive that has not matched, and returns whether there was one.
    pub fn cancel_receive(&mut self, queue: RxQueueKey, context: usize) -> bool {
        self.res
            .pools
            .rx
            .matcher
            .cancel_receive(queue, context, &mut self.res.endpoints)
    }
}

/// Collectives.
impl Engine {
    pub fn has_collectives(&self) -> bool {
        self.res.endpoints.have_collectives()
    }

    /// Finds out about peers that have gone while the application made no call.
    fn refresh(&mut self) {
        if self.res.reactor.is_stale(self.res.reactor.now()) {
            self.full_turn();
        }
        self.settle_names();
    }

    pub fn join_group(&mut self, id: (EndpointKey, GroupId), membership: Membership) -> Result<()> {
        self.refresh();
        (self.collectives).join(id, membership, (&mut self.peers, &mut self.res))
    }

    pub fn leave_group(&mut self, id: GroupId) {
        (self.collectives).leave(id, (&mut self.peers, &mut self.res));
    }

    /// `root` is an index of the address vector.
    pub fn place_in_group(&self, id: (EndpointKey, GroupId), root: Option<u64>) -> Result<Place> {
        self.collectives.place(id, root)
    }

    /// The operation ends with its context.
    pub fn post_collective(
        &mut self,
        id: GroupId,
        operation: (&Call, Operands, usize),
    ) -> Result<()> {
        self.refresh();
        let posted = (self.collectives).post(id, operation, (&mut self.peers, &mut self.res));
        if posted == Err(Errno::AGAIN) {
            self.turn();
        }
        posted
    }
}

/// Endpoints, receive queues and regions.
impl Engine {
    /// Makes room for an endpoint with this many receive queues.
    pub fn reserve_endpoint(&mut self, queues: usize) -> Result<()> {
        self.res.endpoints.reserve(queues)?;
        self.res.pools.rx.matcher.reserve_queues(queues)
    }

    /// `binding` takes the entries that belong to no message.
    pub fn open_rx_queue(&mut self, options: RxQueueOptions, binding: RxBinding) -> RxQueueKey {
        let queue = self.res.pools.rx.matcher.open_queue(options);
        self.bind_rx_queue(queue, binding);
        queue
    }

    pub fn bind_rx_queue(&mut self, queue: RxQueueKey, binding: RxBinding) {
        self.res.endpoints.bind_queue(queue, binding);
    }

    pub fn set_min_multi_recv(&mut self, queue: RxQueueKey, minimum: usize) {
        self.res
            .pools
            .rx
            .matcher
            .queue(queue)
            .set_min_multi_recv(minimum);
    }

    /// For a queue that no endpoint uses. An endpoint closes those that are not shared itself.
    pub fn close_rx_queue(&mut self, queue: RxQueueKey) {
        self.res.pools.rx.matcher.close_queue(queue);
        self.res.endpoints.unbind_queue(queue);
    }

    pub fn bindings(&mut self, endpoint: EndpointKey) -> &mut EndpointBindings {
        self.res.endpoints[endpoint].bindings_mut()
    }

    /// Replaces the bindings of an endpoint that is not scalable.
    pub fn rebind(&mut self, endpoint: EndpointKey, tx: TxBinding, rx: RxBinding) {
        let bindings = self.bindings(endpoint);
        bindings.tx.fill(tx);
        let queues = bindings.rx.iter_mut().map(|context| {
            context.binding = rx.clone();
            context.queue
        });
        for queue in queues.collect::<Vec<_>>() {
            if !self.res.pools.rx.matcher.queue(queue).options().shared {
                self.bind_rx_queue(queue, rx.clone());
            }
        }
    }

    pub fn report(&mut self, endpoint: EndpointKey) -> EndpointReport {
        EndpointReport::new(endpoint, &self.peers, &mut self.res)
    }

    fn close_peer(&mut self, key: AssociationKey, reason: Close<'_>) {
        self.peers
            .with(key, |peer| peer.close(reason, &mut self.res));
    }

    /// Drops the endpoint's operations without a report. A shared queue still hears of its receives.
    pub fn close_endpoint(&mut self, key: EndpointKey) {
        let (endpoint, rx) = (&mut self.res.endpoints[key], &mut self.res.pools.rx);
        endpoint.bindings_mut().tx.fill(Default::default());
        self.collectives.forget(Some(key));
        let queues: Vec<_> = (endpoint.bindings().rx_queues().into_iter())
            .map(|queue| (queue, rx.matcher.queue(queue).options().shared))
            .collect();
        for &(queue, is_shared) in queues
            .iter()
            .filter(|(_, is_shared)| !is_shared || endpoint.has_posted())
        {
            rx.drop_receives(queue, is_shared.then_some(key));
        }
        for &listener in endpoint.table().iter().flat_map(|table| table.listeners()) {
            self.listeners.close(listener, &mut self.res.reactor);
        }
        for peer in endpoint.peers() {
            self.close_peer(peer, Close::Released(ReleaseCause::Close));
        }
        self.bindings(key).observer = None;
        for (queue, is_shared) in queues {
            let (rx, endpoints) = (&mut self.res.pools.rx, &mut self.res.endpoints);
            rx.matcher.drop_messages(
                (queue, key),
                endpoints[key].unexpected(),
                &mut rx.store,
                endpoints,
            );
            if !is_shared {
                self.close_rx_queue(queue);
            }
        }
        self.coalescer.forget(key);
        self.res.unsettled.retain(|&endpoint| endpoint != key);
        self.res.endpoints.remove(key);
    }

    /// Closes one transmit context of a scalable endpoint.
    pub fn close_tx(&mut self, endpoint: EndpointKey, index: u8) {
        self.bindings(endpoint).tx[usize::from(index)] = Default::default();
        let res = &mut self.res;
        (self.coalescer).catch_up(res.reactor.now(), &mut self.peers, res);
        for key in res.endpoints[endpoint].peers() {
            self.peers.with(key, |peer| {
                peer.flush(res);
                match peer.association_mut().release_context(
                    index,
                    &mut res.pools,
                    &mut res.endpoints,
                ) {
                    Ok(()) => peer.flush(res),
                    Err(error) => peer.close(Close::Fault(error.into()), res),
                }
            });
        }
    }

    /// Closes one receive context of a scalable endpoint. Messages still collect in its queue.
    pub fn close_rx(&mut self, endpoint: EndpointKey, index: u8) {
        let context = &mut self.res.endpoints[endpoint].bindings_mut().rx[usize::from(index)];
        context.binding = Default::default();
        self.res.pools.rx.drop_receives(context.queue, None);
    }

    /// Ends all use of a region that has left the table.
    pub fn release_region(&mut self, region: RegionId) {
        self.peers.for_each(|peer| {
            if let Err(fault) = peer
                .association_mut()
                .release_region(region, &mut self.res.pools)
            {
                peer.close(Close::Fault(fault), &mut self.res);
            }
        });
    }
}

/// The end of the engine, or of the process.
impl Engine {
    pub fn has_peers(&self) -> bool {
        !self.peers.is_empty()
    }

    /// Whether peers are all that is left.
    pub fn is_lingering(&self) -> bool {
        self.res.endpoints.is_empty() && self.has_peers()
    }

    /// Whether everything has been given back.
    pub fn is_empty(&self) -> bool {
        let res = &self.res;
        self.peers.is_empty()
            && self.listeners.is_empty()
            && self.collectives.is_empty()
            && res.endpoints.is_empty()
            && res.reactor.is_empty()
            && res.pools.is_empty()
    }

    /// Shortens the linger times by what the process has just `waited` for other engines, since `start`.
    pub fn count_wait(&mut self, start: Time, waited: Duration) {
        self.peers
            .for_each(|peer| peer.count_wait(start, waited, &mut self.res));
    }

    /// For a process that exits. Returns whether peers should get to linger, and then has parted
    /// them all from the application's memory, which it never touches.
    pub fn prepare_to_exit(&mut self) -> bool {
        if !self.peers.iter().any(Peer::is_delivering) {
            return false;
        }
        // Other threads may still be reading queues, and must not take this for a failure.
        for endpoint in self.res.endpoints.iter_mut() {
            let bindings = endpoint.bindings_mut();
            bindings.tx.fill(Default::default());
            bindings
                .rx
                .iter_mut()
                .for_each(|rx| rx.binding = Default::default());
        }
        self.collectives.forget(None);
        self.listeners.close_all(&mut self.res.reactor);
        self.peers
            .for_each(|peer| peer.close(Close::Released(ReleaseCause::Exit), &mut self.res));
        true
    }
}
