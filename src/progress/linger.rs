//! Waiting for lingering peers, when an engine stops and when the process exits.

use std::time::Duration;

use crate::engine::Engine;
use crate::net::Time;

/// Engines that stop within this time of each other share one linger time.
const SERIES_GAP: Duration = Duration::from_secs(1);

/// When a series of such waits began and ended, without the time between them.
#[derive(Clone, Copy, Debug)]
pub struct Series {
    start: Time,
    end: Time,
}

/// Runs engines until no peer is left. All peers must be lingering, so that they have deadlines.
///
/// `last` is what the process's last wait has returned. `sleep` waits for an event of any engine
/// with one of the given tags. Returns the series that this wait belongs to, if it has slept.
pub fn linger<T: Copy>(
    engines: &mut [(T, &mut Engine)],
    last: Option<Series>,
    mut sleep: impl FnMut(&[T]),
) -> Option<Series> {
    let now = engines.first()?.1.reactor().now();
    let recent = last.filter(|last| now < last.end + SERIES_GAP);
    let Series { start, end } = recent.unwrap_or(Series {
        start: now,
        end: now,
    });
    for (_, engine) in &mut *engines {
        engine.count_wait(start, end - start);
    }
    let mut has_slept = false;
    loop {
        engines
            .iter_mut()
            .for_each(|(_, engine)| engine.full_turn());
        let open = engines.iter().filter(|(_, engine)| engine.has_peers());
        let tags: Vec<T> = open.clone().map(|&(tag, _)| tag).collect();
        if tags.is_empty() {
            break;
        } else if !open.clone().any(|(_, engine)| engine.reactor().has_work()) {
            sleep(&tags);
            has_slept = true;
        }
    }
    has_slept.then(|| Series {
        start: start + (now - end),
        end: engines[0].1.reactor().now(),
    })
}
