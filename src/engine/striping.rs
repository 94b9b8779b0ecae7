//! Opens and closes the further connections of a session, on the side that has dialled the first.

use std::time::Duration;

use super::connection::Connection;
use super::join::{self, Join};
use super::keys::Token;
use super::log;
use super::ramp::Ramp;
use super::resources::Resources;
use super::session::Session;
use crate::error::Errno;
use crate::net::{Event, Time, Transit};
use crate::proto::Fault;
use crate::transport::Lane;

/// The pause between two looks, during long transfers and after them.
const LOOKS: (Duration, Duration) = (Duration::from_millis(50), Duration::from_millis(500));
/// After this long without a long transfer, one connection is left.
const IDLE: Duration = Duration::from_secs(3);
const JOIN_TIMEOUT: Duration = Duration::from_secs(2);
/// The pause after a failure to join doubles from the first to the last of these.
const RETRIES: (Duration, Duration) = (Duration::from_millis(500), Duration::from_secs(2));
/// A rail that stalls the session within this time of coming up rests, twice as long each time.
const PROBATION: Duration = Duration::from_secs(5);
const RESTS: (Duration, Duration) = (Duration::from_secs(4), Duration::from_secs(256));
/// New streams get this many times the time of a join to reach their speed, within `MAX_SLOW_START`.
const SLOW_START: u32 = 4;
const MAX_SLOW_START: Duration = Duration::from_secs(2);

/// What is known about a pair of cards.
#[derive(Clone, Default)]
struct RailState {
    /// The last connection over it has been taken.
    is_up: bool,
    retry_at: Time,
    pause: Duration,
    /// When it has last come up, and how long it rests if it stalls the session soon after that.
    up_since: Time,
    rest: Duration,
    has_alerted: bool,
}

/// What it works on.
pub struct Striped<'a> {
    pub connection: &'a mut Connection,
    pub session: &'a Session,
    pub token: Token,
}

/// How far a session has got.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Offsets {
    pub written: u64,
    pub acked: u64,
    pub received: u64,
}

pub struct Striping {
    ramp: Ramp,
    rails: Vec<RailState>,
    joins: Vec<Join>,
    /// An event has come for one of those.
    has_news: bool,
    /// When a look has last found long transfers.
    busy_at: Time,
    /// Those of the last look, and what had been written when one last found long transfers.
    offsets: Offsets,
    bulk_end: u64,
    /// The streams at the last look, and since when there have been that many.
    steady: (usize, Time),
    /// The shortest time that a join has taken.
    join_time: Option<Duration>,
}

/// Deciding.
impl Striping {
    pub fn new(session: &Session) -> Box<Self> {
        Box::new(Self {
            ramp: Ramp::default(),
            rails: vec![RailState::default(); session.route().rails().into()],
            joins: Vec::new(),
            has_news: false,
            busy_at: Time::ZERO,
            offsets: Offsets::default(),
            bulk_end: 0,
            steady: (1, Time::ZERO),
            join_time: None,
        })
    }

    /// The connection has gone, and one of the rails may be the cause.
    pub fn reset(&mut self, now: Time) {
        self.drop_joins();
        self.ramp.abandon(now);
        self.rails.iter_mut().for_each(|rail| rail.is_up = false);
    }

    /// The fewest streams during long transfers, and the most.
    fn allowed(&self, session: &Session, res: &Resources) -> (usize, usize) {
        let most = usize::from(session.streams());
        let rails = self.rails.iter().filter(|rail| rail.is_up).count();
        (rails.max(res.settings.min_streams.into()).min(most), most)
    }

    /// The `connection` is about to be given up. A rail that takes connections and loses their
    /// chunks, as one with too small an MTU does, would stall the next one as well.
    pub fn blame(&mut self, connection: &Connection, session: &Session, now: Time) {
        let lanes = connection.bundle().into_iter().flat_map(|it| it.lanes());
        let is_stalled = |lane: &&Lane| matches!(lane.stream().transit(), Transit::Unanswered(_));
        for rail in lanes.filter(is_stalled).map(Lane::rail) {
            let state = &self.rails[usize::from(rail)];
            if !state.is_up || self.rails.len() == 1 || session.dialled().is_none() {
                continue;
            }
            let rest = match now < state.up_since + PROBATION {
                true => (state.rest * 2).clamp(RESTS.0, RESTS.1),
                false => Duration::ZERO,
            };
            self.fail((rail, false), Errno::TIMEDOUT.into(), session, now);
            let state = &mut self.rails[usize::from(rail)];
            (state.rest, state.retry_at) = (rest, state.retry_at.max(now + rest));
        }
    }

    pub fn drop_joins(&mut self) {
        self.joins.clear();
        self.has_news = false;
    }

    /// Returns when to look again, unless that can wait for more long transfers.
    pub fn look(
        &mut self,
        at: &mut Striped<'_>,
        offsets: Offsets,
        res: &mut Resources,
    ) -> Option<Time> {
        let now = res.reactor.now();
        let is_busy = self.is_busy(at.connection, offsets, res);
        if let (Some(rail), None) = (at.session.dialled(), at.connection.bundle()) {
            self.rails[usize::from(rail)].is_up = true;
        }
        while let Some(index) = (self.joins.iter()).position(|it| now >= it.since() + JOIN_TIMEOUT)
        {
            let join = self.joins.swap_remove(index);
            self.fail(
                (join.rail(), join.is_taken()),
                Errno::TIMEDOUT.into(),
                at.session,
                now,
            );
        }
        let (streams, (fewest, most)) = (at.connection.streams(), self.allowed(at.session, res));
        // A lane that closes may have megabytes queued, for which the others have to wait.
        let is_closing = (at.connection.bundle()).is_some_and(|it| it.lanes().len() > streams);
        if streams != self.steady.0 || is_closing || self.pending().next().is_some() {
            self.steady = (streams, now);
            self.ramp.restart();
        }
        let slow_start = (SLOW_START * self.join_time.unwrap_or_default()).min(MAX_SLOW_START);
        if is_busy {
            self.busy_at = now;
        }
        if is_busy && now + LOOKS.0 >= self.steady.1 + slow_start {
            self.ramp.look(
                (now, offsets.acked + offsets.received),
                streams,
                fewest..=most,
            );
        } else {
            self.ramp.restart();
        }
        if now >= self.busy_at + IDLE {
            self.ramp.abandon(now);
            self.drop_joins();
        }
        self.balance(at, res);
        let is_narrow = self.joins.is_empty() && at.connection.streams() == 1;
        match (is_busy, now >= self.busy_at + LOOKS.1) {
            (false, _) if is_narrow => {
                self.ramp.abandon(now);
                None
            }
            (_, true) => Some(now + LOOKS.1),
            (_, false) => Some(now + LOOKS.0),
        }
    }

    /// Whether long transfers have moved since the last look, if only out of the kernel's buffers.
    fn is_busy(&mut self, connection: &mut Connection, now: Offsets, res: &Resources) -> bool {
        let before = std::mem::replace(&mut self.offsets, now);
        if connection.take_bulk() > 0 {
            self.bulk_end = now.written;
            return true;
        }
        now != before && (before.acked < self.bulk_end || res.settings.min_streams > 1)
    }

    /// The joins that are likely to succeed.
    fn pending(&self) -> impl Iterator<Item = &Join> {
        (self.joins.iter()).filter(|join| self.rails[usize::from(join.rail())].is_up)
    }

    /// Moves towards the right number of lanes on each rail, and tries the rails that are not up.
    pub fn balance(&mut self, at: &mut Striped<'_>, res: &mut Resources) {
        let (now, (fewest, most)) = (res.reactor.now(), self.allowed(at.session, res));
        let is_idle = now >= self.busy_at + IDLE;
        let target = match is_idle {
            true => 1,
            false => self.ramp.target().clamp(fewest, most),
        };
        // A lane with an open chunk ends as soon as there is another.
        let counts = |lane: &&Lane| lane.is_live() && !lane.is_open_ended();
        let lanes = at.connection.bundle().into_iter().flat_map(|it| it.lanes());
        let mut loads = vec![0; self.rails.len()];
        for rail in (lanes.filter(counts).map(Lane::rail)).chain(self.pending().map(Join::rail)) {
            loads[usize::from(rail)] += 1;
        }
        while target > 1
            && let total = loads.iter().sum::<usize>()
            && total < target
            && (total < fewest || join::is_affordable(res))
            && let Some(rail) = self.emptiest(&loads, now)
        {
            loads[rail] += usize::from(self.dial(rail as u8, at, res));
        }
        while let Some(bundle) = at.connection.bundle_mut()
            && let Some(rail) = (0..loads.len()).max_by_key(|&rail| loads[rail])
            && (loads.iter().sum::<usize>() > target
                || (self.emptiest(&loads, now)).is_some_and(|other| loads[other] + 1 < loads[rail]))
            && let Some(index) = (bundle.lanes().iter())
                .rposition(|lane| counts(&lane) && usize::from(lane.rail()) == rail)
            && bundle.retire(index)
        {
            loads[rail] -= 1;
        }
        if let Some(bundle) = at.connection.bundle_mut().filter(|_| target == 1) {
            bundle.settle();
        }
        for rail in 0..self.rails.len() as u8 {
            let state = &self.rails[usize::from(rail)];
            let is_due = !state.is_up && now >= state.retry_at && !is_idle && fewest < most;
            if is_due && self.joins.iter().all(|join| join.rail() != rail) {
                self.dial(rail, at, res);
            }
        }
    }

    /// The rail with the fewest lanes, of those that may get another.
    fn emptiest(&self, loads: &[usize], now: Time) -> Option<usize> {
        let is_open = |&rail: &usize| self.rails[rail].is_up && now >= self.rails[rail].retry_at;
        (0..loads.len()).filter(is_open).min_by_key(|&it| loads[it])
    }
}

/// Joining.
impl Striping {
    /// Returns whether a join has begun. An event says when it can go on.
    fn dial(&mut self, rail: u8, at: &Striped<'_>, res: &mut Resources) -> bool {
        match Join::start(at.session, rail, at.token, res) {
            Ok(join) => {
                self.joins.push(join);
                return true;
            }
            // The lack of descriptors, memory or ports says nothing about the rail.
            Err(fault) => self.fail(
                (rail, !fault.is_silence()),
                fault,
                at.session,
                res.reactor.now(),
            ),
        }
        false
    }

    /// A join has failed, although the `rail` perhaps `works`.
    fn fail(&mut self, (rail, works): (u8, bool), fault: Fault, session: &Session, now: Time) {
        let (is_alone, (from, to)) = (self.rails.len() == 1, session.route().ends(rail));
        let state = &mut self.rails[usize::from(rail)];
        state.pause = (state.pause * 2).clamp(RETRIES.0, RETRIES.1);
        (state.retry_at, state.is_up) = (now + state.pause, state.is_up && (works || is_alone));
        match from.filter(|_| !works && !is_alone && !state.has_alerted) {
            Some(from) => log::rail_down(from.ip(), to, fault),
            None => return tracing::info!("going on without a further stream to {to}: {fault}"),
        }
        state.has_alerted = true;
    }

    pub fn note(&mut self, event: &Event) {
        self.has_news |= self.joins.iter().any(|join| join.is_for(event));
    }

    #[inline(always)]
    pub fn has_news(&self) -> bool {
        self.has_news
    }

    /// Takes the joins as far as they can go, and returns those that are done.
    pub fn advance(&mut self, session: &Session, res: &Resources) -> Vec<Lane> {
        let (mut lanes, now) = (Vec::new(), res.reactor.now());
        self.has_news = false;
        for mut join in std::mem::take(&mut self.joins) {
            match join.advance(session, res) {
                Ok(false) => self.joins.push(join),
                Ok(true) => {
                    let state = &mut self.rails[usize::from(join.rail())];
                    if !state.is_up {
                        state.up_since = now;
                    }
                    (state.is_up, state.pause) = (true, Duration::ZERO);
                    let time = now - join.since();
                    self.join_time = Some(self.join_time.map_or(time, |best| best.min(time)));
                    lanes.extend(join.into_lane());
                }
                Err(fault) => self.fail((join.rail(), join.is_taken()), fault, session, now),
            }
        }
        lanes
    }
}
