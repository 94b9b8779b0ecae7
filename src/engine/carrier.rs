//! The sockets under a connection: one, or a bundle of them.

use std::io;
use std::ops::{Deref, DerefMut};

use super::keys::Token;
use super::reactor::Reactor;
use crate::net::{Event, Registration, Stream};
use crate::transport::{Bundle, Lane, Role};

pub enum Carrier {
    /// The registration comes first so that it is dropped first.
    Single(Option<Registration>, Box<dyn Stream>),
    Bundle(Box<Bundle>),
}

impl Carrier {
    /// A bundle's lanes are always registered.
    pub fn register(&mut self, token: Token, reactor: &Reactor) -> io::Result<()> {
        if let Self::Single(registration @ None, stream) = self {
            *registration = Some(reactor.register(stream.descriptor(), token)?);
        }
        Ok(())
    }

    pub fn deregister(&mut self) {
        if let Self::Single(registration, _) = self {
            *registration = None;
        }
    }

    #[inline(always)]
    pub fn is_for(&self, event: &Event) -> bool {
        matches!(self, Self::Single(Some(registration), _) if registration.is_for(event))
    }

    /// The socket, unless it is a bundle.
    pub fn into_single(self) -> Option<(Box<dyn Stream>, Option<Registration>)> {
        match self {
            Self::Single(registration, stream) => Some((stream, registration)),
            Self::Bundle(_) => None,
        }
    }

    #[inline(always)]
    pub fn bundle(&self) -> Option<&Bundle> {
        match self {
            Self::Single(..) => None,
            Self::Bundle(bundle) => Some(bundle),
        }
    }

    #[inline(always)]
    pub fn bundle_mut(&mut self) -> Option<&mut Bundle> {
        match self {
            Self::Single(..) => None,
            Self::Bundle(bundle) => Some(bundle),
        }
    }

    /// Makes a registered socket, which is on this `rail`, the first lane of `bundle`.
    pub fn widen(&mut self, bundle: Bundle, role: Role, rail: u8) {
        if let Self::Single(Some(_), _) = self
            && let Self::Single(Some(registration), stream) =
                std::mem::replace(self, Self::Bundle(Box::new(bundle)))
            && let Self::Bundle(bundle) = self
        {
            bundle.start(Lane::new((stream, registration), role, rail, None));
        }
    }

    /// Goes back to one socket if that is all that a bundle is, and then returns its rail.
    pub fn narrow(&mut self) -> Option<u8> {
        let lane = self.bundle_mut()?.take_plain()?;
        let rail = lane.rail();
        let (stream, registration) = lane.into_parts();
        *self = Self::Single(Some(registration), stream);
        Some(rail)
    }
}

impl Deref for Carrier {
    type Target = dyn Stream;

    #[inline(always)]
    fn deref(&self) -> &Self::Target {
        match self {
            Self::Single(_, stream) => &**stream,
            Self::Bundle(bundle) => &**bundle,
        }
    }
}

impl DerefMut for Carrier {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut Self::Target {
        match self {
            Self::Single(_, stream) => &mut **stream,
            Self::Bundle(bundle) => &mut **bundle,
        }
    }
}
