//! An enabled endpoint's entry in its engine.

use std::sync::Arc;

use crate::engine::{EndpointReport, Engine};
use crate::error::Result;
use crate::object::group::ProgressGroup;
use crate::proto::EndpointKey;

/// Dropping it takes the endpoint out of the engine, which reports nothing for it afterwards.
pub(super) struct EngineEntry {
    group: Arc<ProgressGroup>,
    key: EndpointKey,
}

impl EngineEntry {
    pub fn new(group: Arc<ProgressGroup>, key: EndpointKey) -> Self {
        Self { group, key }
    }

    pub fn group(&self) -> &Arc<ProgressGroup> {
        &self.group
    }

    pub fn key(&self) -> EndpointKey {
        self.key
    }

    /// Runs `work` under the engine's lock.
    pub fn enter<T>(&self, work: impl FnOnce(&mut Engine, EndpointKey) -> T) -> Result<T> {
        self.group.driver().enter(|engine| work(engine, self.key))
    }

    pub fn report(&self) -> Result<EndpointReport> {
        self.enter(Engine::report)
    }
}

impl Drop for EngineEntry {
    fn drop(&mut self) {
        // This fails only if the engine has panicked, and then it touches nothing any more.
        let _ = self.enter(|engine, key| {
            if tracing::event_enabled!(tracing::Level::INFO) {
                engine.report(key).log();
            }
            engine.close_endpoint(key);
        });
    }
}
