//! An endpoint as its engine sees it: where it reports, and which peers it has.

use std::net::SocketAddr;
use std::sync::Arc;

use ipnet::IpNet;

use super::pace::Pace;
use super::peer_table::PeerTable;
use crate::addr::Addr;
use crate::error::{Errno, Result};
use crate::net::Tuning;
use crate::proto::{AssociationKey, COLLECTIVE_CONTEXT, RxQueueKey, SharedKey};
use crate::queue::{Completion, Failure, RxBinding, TxBinding};
use crate::sys::FI_ADDR_NOTAVAIL;
use crate::table::av::AvTable;

#[derive(Clone, Default)]
pub struct Options {
    pub tuning: Tuning,
    pub key: Option<SharedKey>,
    /// The size of the transmit queue to each peer.
    pub tx_size: usize,
    pub encrypts: bool,
    /// The most connections that carry one session.
    pub streams: u8,
    /// The cards that an RDM endpoint stripes over, if it has several.
    pub cards: Option<Arc<Vec<Card>>>,
}

impl Options {
    pub fn cards(&self) -> impl Iterator<Item = &Card> {
        self.cards.iter().flat_map(|cards| cards.iter())
    }
}

#[derive(Clone, Copy)]
pub struct Card {
    /// Where the endpoint listens on it.
    pub name: SocketAddr,
    pub subnet: IpNet,
}

/// What happens to a MSG endpoint's connection, with the peer's data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CmEvent<'a> {
    Connected(&'a [u8]),
    Failed(Errno, &'a [u8]),
    Shutdown,
}

/// Hears of an endpoint's unexpected messages, under its engine's lock.
pub trait Observer: Send + Sync {
    /// One was `received` or else matched, which leaves `count`.
    fn changed(&self, received: bool, count: usize);

    /// Whether it still listens.
    fn is_open(&self) -> bool;
}

pub struct RxContext {
    pub queue: RxQueueKey,
    pub binding: RxBinding,
}

/// What is bound to an endpoint. Only a scalable one has several contexts.
#[derive(Default)]
pub struct EndpointBindings {
    pub tx: Vec<TxBinding>,
    pub rx: Vec<RxContext>,
    /// Takes the messages to [`COLLECTIVE_CONTEXT`], if the endpoint has collectives.
    pub collective_queue: Option<RxQueueKey>,
    /// Names senders in completions.
    pub av: Option<Arc<AvTable>>,
    /// `FI_SOURCE_ERR`.
    pub source_err: bool,
    pub observer: Option<Arc<dyn Observer>>,
}

impl EndpointBindings {
    #[inline(always)]
    pub fn rx_queue(&self, index: u8) -> Option<RxQueueKey> {
        match self.rx.get(usize::from(index)) {
            Some(context) => Some(context.queue),
            None => self
                .collective_queue
                .filter(|_| index == COLLECTIVE_CONTEXT),
        }
    }

    /// All the queues that the endpoint feeds.
    pub fn rx_queues(&self) -> Vec<RxQueueKey> {
        let queues = self.rx.iter().map(|context| context.queue);
        queues.chain(self.collective_queue).collect()
    }
}

pub enum Role {
    Rdm(Box<PeerTable>),
    Msg {
        peer: Option<AssociationKey>,
        notify: Box<dyn FnMut(CmEvent<'_>) + Send>,
    },
}

pub struct Endpoint {
    bindings: EndpointBindings,
    options: Options,
    role: Role,
    /// A receive has been posted through it, which a shared queue has to give back when it closes.
    has_posted: bool,
    /// The number of its unexpected messages.
    unexpected: usize,
    /// The last sender that was looked up, the address vector's generation then, and the result.
    last_source: Option<(Addr, u64, Option<u64>)>,
    /// The same for the last directed receive: its index, the generation and the address.
    last_directed: Option<(u64, u64, Addr)>,
    pace: Pace,
}

impl Endpoint {
    pub fn new(bindings: EndpointBindings, options: Options, role: Role) -> Self {
        Self {
            bindings,
            options,
            role,
            has_posted: false,
            unexpected: 0,
            last_source: None,
            last_directed: None,
            pace: Pace::default(),
        }
    }

    #[inline(always)]
    pub fn bindings(&self) -> &EndpointBindings {
        &self.bindings
    }

    pub fn bindings_mut(&mut self) -> &mut EndpointBindings {
        &mut self.bindings
    }

    #[inline(always)]
    pub fn options(&self) -> &Options {
        &self.options
    }

    #[inline(always)]
    pub(super) fn pace(&mut self) -> &mut Pace {
        &mut self.pace
    }

    pub fn is_rdm(&self) -> bool {
        matches!(self.role, Role::Rdm(_))
    }

    /// `None` for a MSG endpoint.
    pub fn table(&mut self) -> Option<&mut PeerTable> {
        match &mut self.role {
            Role::Rdm(table) => Some(table),
            Role::Msg { .. } => None,
        }
    }

    /// The one peer of a MSG endpoint, or the peer that `dest` is known to have led to.
    #[inline(always)]
    pub fn route(&mut self, dest: u64) -> Option<AssociationKey> {
        match &mut self.role {
            Role::Rdm(table) => table.route(dest),
            Role::Msg { peer, .. } => *peer,
        }
    }

    pub fn peers(&self) -> Vec<AssociationKey> {
        match &self.role {
            Role::Rdm(table) => table.all().collect(),
            Role::Msg { peer, .. } => peer.iter().copied().collect(),
        }
    }

    pub fn add_peer(&mut self, key: AssociationKey) -> Result<()> {
        match &mut self.role {
            Role::Rdm(table) => table.add(key)?,
            Role::Msg { peer, .. } => *peer = Some(key),
        }
        Ok(())
    }

    pub fn remove_peer(&mut self, key: AssociationKey) {
        match &mut self.role {
            Role::Rdm(table) => table.remove(key),
            Role::Msg { peer, .. } => *peer = None,
        }
    }

    /// Tells the application, if it is a MSG endpoint.
    pub fn notify(&mut self, event: CmEvent<'_>) {
        if let Role::Msg { notify, .. } = &mut self.role {
            notify(event);
        }
    }

    #[inline(always)]
    pub fn note_receive(&mut self) {
        self.has_posted = true;
    }

    pub fn has_posted(&self) -> bool {
        self.has_posted
    }

    pub fn unexpected(&self) -> usize {
        self.unexpected
    }

    pub fn count_unexpected(&mut self, arrived: bool) {
        self.unexpected = if arrived {
            self.unexpected + 1
        } else {
            self.unexpected - 1
        };
        if let Some(observer) = &self.bindings.observer {
            observer.changed(arrived, self.unexpected);
        }
    }

    /// The address at `index`. A run of receives from one peer takes the table's lock once.
    #[inline(always)]
    pub fn look_up_source(&mut self, av: &AvTable, index: u64) -> Option<Addr> {
        let generation = av.generation();
        match self.last_directed {
            Some((last, then, addr)) if (last, then) == (index, generation) => Some(addr),
            _ => {
                let addr = av.get(index)?.addr.into();
                self.last_directed = Some((index, generation, addr));
                Some(addr)
            }
        }
    }

    /// Fills in the source of a completion. An unknown one makes it an error if the endpoint has asked.
    #[inline(always)]
    pub fn name_source(
        &mut self,
        sender: Option<Addr>,
        completion: &mut Completion,
    ) -> Option<Failure> {
        let (av, sender) = self.bindings.av.as_ref().zip(sender)?;
        let generation = av.generation();
        let source = match self.last_source {
            Some((addr, then, source)) if addr == sender && then == generation => source,
            _ => {
                self.last_source
                    .insert((sender, generation, av.source(sender)))
                    .2
            }
        };
        completion.source = source.unwrap_or(FI_ADDR_NOTAVAIL);
        (source.is_none() && self.bindings.source_err).then(|| Failure {
            sender: Some(sender),
            ..Errno::ADDRNOTAVAIL.into()
        })
    }
}
