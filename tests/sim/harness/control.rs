//! Applications that open, connect and close things.

use std::sync::Arc;
use std::sync::mpsc::channel;
use std::time::Duration;

use tcp_fi::for_simulation::engine::{CmEvent, EndpointBindings, Options, PeerState, RxContext};
use tcp_fi::for_simulation::mem::Memory;
use tcp_fi::for_simulation::net::{Net, Tuning};
use tcp_fi::for_simulation::progress::linger;
use tcp_fi::for_simulation::proto::RxQueueOptions;
use tcp_fi::for_simulation::queue::{CqBinding, RxBinding, Triggers, TxBinding};
use tcp_fi::for_simulation::sys::{FI_REMOTE_READ, FI_REMOTE_WRITE};
use tcp_fi::for_simulation::table::av::AvTable;
use tcp_fi::for_simulation::table::mr::Region;

use super::post::{MIN_ROOM, Sent};
use super::process::Mode;
use super::world::{CmNews, Context, Endpoint, Exposed, Stage, World, on_card};

/// Connection data names the endpoint that has sent it.
pub fn introduction(endpoint: usize) -> [u8; 8] {
    (endpoint as u64).to_le_bytes()
}

pub fn introduced(data: &[u8]) -> Option<usize> {
    Some(u64::from_le_bytes(data.try_into().ok()?) as usize)
}

impl World {
    fn queue(&self, node: usize) -> CqBinding {
        CqBinding {
            cq: Some(self.nodes[node].cq.clone()),
            selective: false,
        }
    }

    fn tuning(&self, node: usize) -> Tuning {
        Tuning {
            keepalive: self.nodes[node].settings.keepalive_timeout,
            ..Tuning::default()
        }
    }

    pub fn open_context(&mut self, node: usize, shared: bool) -> usize {
        let options = RxQueueOptions {
            min_multi_recv: MIN_ROOM,
            limit: None,
            shared,
        };
        let binding = RxBinding {
            queue: self.queue(node),
            ..RxBinding::default()
        };
        self.contexts.push(Context {
            node,
            queue: self.nodes[node].call(|engine| engine.open_rx_queue(options, binding)),
            open: true,
            has_swallowed: false,
        });
        self.contexts.len() - 1
    }

    fn open_endpoint(&mut self, node: usize, place: usize, stage: Stage) -> usize {
        let count = self.places[place].contexts;
        let rx: Vec<usize> = match self.nodes[node].shared {
            Some(context) => vec![context],
            None => (0..count).map(|_| self.open_context(node, false)).collect(),
        };
        let counter = Arc::new(Triggers::default().new_counter(false, Arc::default()));
        let binding = TxBinding {
            queue: CqBinding {
                selective: true,
                ..self.queue(node)
            },
            send: Some(counter.clone()),
            read: Some(counter.clone()),
            write: Some(counter.clone()),
        };
        let mut bindings = EndpointBindings {
            tx: vec![binding; count],
            ..Default::default()
        };
        bindings.rx.extend(rx.iter().map(|&context| RxContext {
            queue: self.contexts[context].queue,
            binding: RxBinding {
                queue: self.queue(node),
                ..RxBinding::default()
            },
        }));
        let cards = [0, 1].map(|card| on_card(self.places[place].addr, card));
        let options = Options {
            tuning: self.tuning(node),
            key: self.nodes[node].key.clone(),
            tx_size: self.dice.pick(&[256, 8, 1]),
            encrypts: self.nodes[node].settings.encrypt,
            streams: self.nodes[node].settings.streams,
            cards: (self.rdm && self.has_cards).then(|| cards.to_vec().into()),
        };
        let (av, (sender, news)) = (Arc::new(AvTable::new()), channel());
        let process = &mut self.nodes[node].process;
        let id = if self.rdm {
            for place in &self.places {
                av.insert(place.addr, Default::default()).unwrap();
            }
            bindings.av = Some(av.clone());
            let further = options.cards().skip(1);
            let further = further.map(|card| self.network.listen(card.name)).collect();
            let socket = (self.network.listen(self.places[place].addr), further);
            process
                .call(|engine| engine.cm().open_rdm(bindings, options, av.clone(), socket))
                .unwrap()
        } else {
            let notify = move |event: CmEvent<'_>| {
                let news = match event {
                    CmEvent::Connected(data) => CmNews::Connected(data.into()),
                    CmEvent::Failed(error, data) => CmNews::Failed(error, data.into()),
                    CmEvent::Shutdown => CmNews::Shutdown,
                };
                sender.send(news).unwrap();
            };
            process.call(|engine| engine.cm().open_msg(bindings, options, notify))
        };
        self.endpoints.push(Endpoint {
            node,
            id,
            stage,
            place,
            av,
            news,
            peer: None,
            rejected: false,
            tx: vec![true; count],
            rx,
            counter,
            due: 0,
        });
        self.endpoints.len() - 1
    }

    /// Listens wherever nobody does.
    pub fn open_places(&mut self) {
        for index in 0..self.places.len() {
            let place = &mut self.places[index];
            match place.node {
                Some(node) if self.rdm && place.rdm.is_none() => {
                    let opened = self.open_endpoint(node, index, Stage::Up);
                    self.places[index].rdm = Some(opened);
                    self.note_stale_senders(opened);
                }
                Some(node) if !self.rdm && place.passive.is_none() => {
                    let (node, (sender, requests)) = (&mut self.nodes[node], channel());
                    let take = move |request| sender.send(request).unwrap();
                    let socket = self.network.listen(place.addr);
                    let key = node.key.clone();
                    let id = node
                        .call(|engine| engine.cm().listen(socket, key, take))
                        .unwrap();
                    place.passive = Some((id, requests));
                }
                _ => {}
            }
        }
    }

    fn note_stale_senders(&mut self, opened: usize) {
        let place = self.endpoints[opened].place;
        let addr = self.places[place].addr.into();
        // A closed endpoint still dials for its injects, under the same name.
        let is_owed = |sent: &Sent| sent.dropped && self.endpoints[sent.from].place == place;
        if self.sent.iter().any(is_owed) {
            self.shadowed.push(opened);
        }
        for (index, sender) in self.endpoints.iter().enumerate() {
            let node = &mut self.nodes[sender.node];
            if sender.stage == Stage::Up
                && let Some(peer) = node
                    .call(|engine| engine.report(sender.id))
                    .peers
                    .get(&addr)
                && peer.state != PeerState::Disconnected
            {
                self.stale.push((index, opened));
            }
        }
    }

    pub fn connect(&mut self) {
        let node = self.dice.below(self.nodes.len());
        let place = self.dice.below(self.places.len());
        let endpoint = self.open_endpoint(node, place, Stage::Connecting);
        let (id, to) = (self.endpoints[endpoint].id, self.places[place].addr);
        let stream = self.nodes[node].host.dial(None, to, None);
        self.nodes[node].call(|engine| {
            engine
                .cm()
                .connect(id, stream, None, to, &introduction(endpoint))
        });
    }

    /// Accepts or rejects a connection, and tells whether one was waiting.
    pub fn answer_request(&mut self) -> bool {
        let mut places = self.places.iter().enumerate();
        let Some((place, node, request)) = places.find_map(|(index, place)| {
            let request = place.passive.as_ref()?.1.try_recv().ok()?;
            Some((index, place.node?, request))
        }) else {
            return false;
        };
        let peer = introduced(request.data()).filter(|&peer| peer < self.endpoints.len());
        self.check_request(node, peer);
        if self.dice.one_in(8) {
            if let Some(peer) = peer {
                self.endpoints[peer].rejected = true;
            }
            request.reject(b"no");
        } else {
            let endpoint = self.open_endpoint(node, place, Stage::Connecting);
            self.endpoints[endpoint].peer = peer;
            let id = self.endpoints[endpoint].id;
            self.nodes[node]
                .call(|engine| engine.cm().accept(id, request, &introduction(endpoint)));
        }
        true
    }

    pub fn any_endpoint(&mut self, wanted: impl Fn(Stage) -> bool) -> Option<usize> {
        let all = 0..self.endpoints.len();
        self.dice
            .any(all.filter(|&index| wanted(self.endpoints[index].stage)))
    }

    /// Closes or shuts down an endpoint or one of its contexts, or closes a listener.
    pub fn close_something(&mut self) {
        let Some(index) = self.any_endpoint(|stage| stage != Stage::Closed) else {
            return;
        };
        let endpoint = &mut self.endpoints[index];
        let (id, node) = (endpoint.id, &mut self.nodes[endpoint.node]);
        let (place, part) = (endpoint.place, self.dice.below(endpoint.tx.len()));
        match self.dice.below(4) {
            1 if endpoint.tx.len() > 1 && endpoint.tx[part] => {
                node.call(|engine| engine.close_tx(id, part as u8));
                endpoint.tx[part] = false;
                self.drop_transmits(|sent| (sent.from, sent.tx_context) == (index, part));
            }
            2 if endpoint.rx.len() > 1 => {
                let context = endpoint.rx[part];
                node.call(|engine| engine.close_rx(id, part as u8));
                self.drop_context(context);
            }
            1 | 2 if !self.rdm && endpoint.stage == Stage::Up => {
                node.call(|engine| engine.cm().shutdown(id));
                self.reap();
                assert_eq!(self.endpoints[index].stage, Stage::Down);
                self.endpoints[index].stage = Stage::ShutDown;
            }
            3 if !self.rdm => self.close_passive(place),
            _ => self.close_endpoint(index),
        }
    }

    pub fn close_endpoint(&mut self, index: usize) {
        let Endpoint { node, id, .. } = self.endpoints[index];
        if self.endpoints[index].stage != Stage::Closed {
            self.nodes[node].call(|engine| engine.close_endpoint(id));
            self.forget_endpoint(index);
        }
    }

    fn forget_endpoint(&mut self, index: usize) {
        let endpoint = &mut self.endpoints[index];
        endpoint.stage = Stage::Closed;
        self.places[endpoint.place].rdm = None;
        if self.nodes[endpoint.node].shared.is_none() {
            for context in endpoint.rx.clone() {
                self.drop_context(context);
            }
        }
        self.drop_receives(|posted| posted.through == Some(index));
        self.drop_transmits(|sent| sent.from == index);
    }

    fn close_passive(&mut self, place: usize) {
        let place = &mut self.places[place];
        if let Some((node, (id, _))) = place.node.zip(place.passive.take()) {
            self.nodes[node].call(|engine| engine.cm().close_listener(id));
        }
    }

    fn live_endpoints(&self, node: usize) -> Vec<usize> {
        let is_live =
            |endpoint: &Endpoint| endpoint.node == node && endpoint.stage != Stage::Closed;
        let all = 0..self.endpoints.len();
        all.filter(|&index| is_live(&self.endpoints[index]))
            .collect()
    }

    pub fn close_all(&mut self, node: usize) {
        for endpoint in self.live_endpoints(node) {
            self.close_endpoint(endpoint);
        }
        for place in 0..self.places.len() {
            if self.places[place].node == Some(node) {
                self.close_passive(place);
            }
        }
        if let Some(context) = self.nodes[node].shared {
            self.nodes[node].call(|engine| engine.close_rx_queue(self.contexts[context].queue));
        }
    }

    /// Kills a process, or its whole host, and starts it again.
    pub fn crash(&mut self) {
        let index = self.dice.below(self.nodes.len());
        if self.dice.one_in(2) {
            self.nodes[index].host.vanish();
        }
        self.kill(index);
    }

    /// Ends a process without a word to its engine, and starts it again.
    pub fn kill(&mut self, index: usize) {
        self.forget_process(index);
        self.restart(index, None);
    }

    /// A process frees its buffers, calls `exit` with everything open, and starts again.
    pub fn exit(&mut self) {
        let index = self.dice.below(self.nodes.len());
        self.forget_process(index);
        let mut exiting = self.nodes[index].start(Mode::NoThread);
        self.nodes[index].process.leave();
        let engine = exiting.stop();
        if engine.prepare_to_exit() {
            self.note("an exit that lingers");
            self.close_unreachable();
            let deadline =
                self.network.now() + self.nodes[index].settings.linger + Duration::from_secs(1);
            linger(&mut [((), engine)], None, |_| {
                while !self.nodes[index].host.is_ready() {
                    assert!(self.step(Self::serve), "an exit never ends");
                }
                assert!(
                    self.network.now() < deadline,
                    "an exit outlasts the linger time"
                );
            });
            self.drain();
        }
        drop(exiting);
        self.restart(index, None);
    }

    fn forget_process(&mut self, index: usize) {
        let own = self.places.iter_mut();
        own.filter(|place| place.node == Some(index))
            .for_each(|place| place.passive = None);
        for endpoint in self.live_endpoints(index) {
            self.forget_endpoint(endpoint);
        }
        if let Some(context) = self.nodes[index].shared {
            self.drop_context(context);
        }
    }

    /// Starts a process in this `mode`, or in any.
    pub fn restart(&mut self, index: usize, mode: Option<Mode>) {
        self.start_process(index, mode);
        if self.nodes[index].shared.is_some() {
            self.nodes[index].shared = Some(self.open_context(index, true));
        }
    }

    /// Removes an address and inserts it again, so that it keeps its index.
    pub fn remove_address(&mut self) {
        let Some(endpoint) = self.any_endpoint(|stage| stage == Stage::Up) else {
            return;
        };
        let (endpoint, place) = (
            &self.endpoints[endpoint],
            self.dice.below(self.places.len()),
        );
        if let Ok(Some(addr)) = endpoint.av.remove(place as u64) {
            let cleanup = !self.dice.one_in(4);
            self.has_drained |= cleanup;
            self.nodes[endpoint.node]
                .call(|engine| engine.cm().forget(&endpoint.av, addr.into(), cleanup));
            assert_eq!(
                endpoint.av.insert(addr, Default::default()),
                Ok(place as u64)
            );
        }
    }

    /// Registers a region that holds `bytes`, and gives its key.
    pub fn expose(&mut self, node: usize, bytes: &[u8]) -> usize {
        let (key, buffer) = (self.exposed.len(), self.arena.holding(bytes));
        let rights = FI_REMOTE_READ | FI_REMOTE_WRITE;
        let region = Arc::new(Region::new(Memory::of_cells(buffer.0), rights, false));
        let table = &self.nodes[node].regions;
        table.insert(key as u64, region.clone()).unwrap();
        self.exposed.push(Exposed {
            node,
            buffer,
            region: Some(region),
        });
        key
    }

    pub fn close_region(&mut self, key: usize) {
        let exposed = &mut self.exposed[key];
        if let Some(region) = exposed.region.take() {
            let node = &mut self.nodes[exposed.node];
            node.regions.remove(key as u64);
            node.call(|engine| engine.release_region(region.id()));
            assert_eq!(Arc::strong_count(&region), 1, "a closed region is in use");
            exposed.buffer.poison();
        }
    }
}
