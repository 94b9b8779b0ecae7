//! Buffers that are made from regions. Each holds its regions, so none can outlive them.

use std::sync::Arc;

use arrayvec::ArrayVec;

use super::region::{Region, RegionId};
use crate::error::Result;
use crate::mem::{IOV_LIMIT, Sink, Source, Target};

/// The part of a region that one segment of an operation names.
pub(super) struct Extent {
    pub region: Arc<Region>,
    pub addr: u64,
    pub len: u64,
}

pub(super) type Extents = ArrayVec<Extent, IOV_LIMIT>;

pub(super) fn source_of(extents: &[Extent]) -> Result<Source> {
    let mut source = Source::default();
    for Extent { region, addr, len } in extents {
        region.memory().extend_source(&mut source, *addr, *len)?;
    }
    Ok(source)
}

pub(super) fn sink_of(extents: &[Extent]) -> Result<Sink> {
    let mut sink = Sink::default();
    for Extent { region, addr, len } in extents {
        region.memory().extend_sink(&mut sink, *addr, *len)?;
    }
    Ok(sink)
}

/// The bytes that a peer reads.
pub struct RegionSource {
    source: Source,
    regions: ArrayVec<Arc<Region>, IOV_LIMIT>,
}

impl RegionSource {
    pub(super) fn new(extents: Extents) -> Result<Self> {
        let source = source_of(&extents)?;
        let regions = extents.into_iter().map(|extent| extent.region).collect();
        Ok(Self { source, regions })
    }

    /// The bytes that have not been sent.
    pub fn source(&self) -> &Source {
        &self.source
    }

    pub fn advance(&mut self, count: usize) {
        self.source.advance(count);
    }

    pub fn uses(&self, id: RegionId) -> bool {
        self.regions.iter().any(|region| region.id() == id)
    }
}

/// The bytes that a peer writes.
pub struct RegionSink {
    sink: Sink,
    extents: Extents,
}

impl RegionSink {
    pub(super) fn new(extents: Extents) -> Result<Self> {
        let sink = sink_of(&extents)?;
        Ok(Self { sink, extents })
    }

    pub(super) fn extents(&self) -> &[Extent] {
        &self.extents
    }

    /// Where the next bytes go.
    pub fn target(&mut self) -> Target<'_> {
        Target::Sink(&mut self.sink)
    }

    pub fn uses(&self, id: RegionId) -> bool {
        self.extents.iter().any(|extent| extent.region.id() == id)
    }
}
